// The little of the CUDA driver that the tools use themselves, to measure a model without copies.
#pragma once

#include <span>
#include <vector>

#include "runtime/cuda/driver.h"

namespace tensmith::tools {

// The first GPU. Make one only while a model has an instance there: that has opened the driver.
class Gpu {
 public:
  Gpu();
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  // The memory lasts as long as this object.
  void* allocate(size_t bytes);
  void upload(void* to, std::span<const std::byte> from) const;
  void wait() const;

 private:
  void* driver_;
  runtime::cuda::CUdevice device_ = 0;
  std::vector<runtime::cuda::CUdeviceptr> blocks_;
};

}  // namespace tensmith::tools
