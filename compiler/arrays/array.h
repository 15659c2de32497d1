// A tensor that owns its elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/tensmith_model.h"

namespace tensmith {

class Array {
 public:
  // The elements are left unset.
  Array(int32_t dtype, std::vector<int64_t> sizes, bool column_major = false);

  std::span<std::byte> bytes() const { return {data_.get(), data_.get_deleter().bytes}; }
  TensmithTensor view() const;

 private:
  struct Release {
    size_t bytes;
    void operator()(std::byte* data) const;
  };

  int32_t dtype_;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> strides_;  // empty for row-major
  std::unique_ptr<std::byte, Release> data_;
};

// -1 when the count overflows.
int64_t count_bytes(int32_t dtype, std::span<const int64_t> sizes);

inline std::span<const int64_t> sizes_of(const TensmithTensor& tensor) {
  return {tensor.sizes, static_cast<size_t>(tensor.rank)};
}

// Such as "f32[2, 384]".
std::string describe_type(int32_t dtype, std::span<const int64_t> sizes);

}  // namespace tensmith
