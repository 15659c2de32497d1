// What a call on a GPU needs beyond one on the CPU: a stream, and memory that Python code
// allocates.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <exception>

#include "python/released_gil.h"
#include "runtime/tensmith_model.h"

namespace tensmith::python {

// Serves one call. Create and destroy it with the GIL.
class GpuCall {
 public:
  // `memory` is a tensmith._gpu.memory.GpuMemory, which keeps what it allocates.
  explicit GpuCall(nanobind::handle memory);
  GpuCall(const GpuCall&) = delete;
  GpuCall& operator=(const GpuCall&) = delete;

  int32_t index() const { return index_; }

  // Needs the GIL.
  void* allocate(size_t bytes) const;

  // An output that the library fills in, on this GPU.
  TensmithTensor wanted_output() const;

  // Gives the context the stream and an allocator, which takes the GIL back while it runs.
  void join(TensmithContext& context, ReleasedGil& released);

  // Throws what Python raised in that allocator.
  void rethrow() const {
    if (raised_) std::rethrow_exception(raised_);
  }

  // An output that the library has filled in, as the framework's array. Needs the GIL.
  nanobind::object adopt(const TensmithTensor& output) const;

 private:
  void* allocate_without_gil(size_t bytes) noexcept;

  nanobind::handle memory_;
  int32_t index_;
  void* stream_;
  TensmithAllocator allocator_;
  ReleasedGil* released_ = nullptr;
  std::exception_ptr raised_;
};

// For an address that Python holds as an integer.
inline void* as_pointer(nanobind::handle address) {
  return reinterpret_cast<void*>(nanobind::cast<uintptr_t>(address));  // NOLINT(*-int-to-ptr)
}

}  // namespace tensmith::python
