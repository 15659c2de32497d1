#include "compiler/arrays/array.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "ir/error.h"
#include "runtime/dtypes.h"
#include "runtime/memory.h"

namespace tensmith {

Array::Array(int32_t dtype, std::vector<int64_t> sizes, bool column_major)
    : dtype_(dtype), sizes_(std::move(sizes)) {
  const int64_t bytes = count_bytes(dtype, sizes_);
  data_ = {static_cast<std::byte*>(runtime::allocate(bytes)), Release{static_cast<size_t>(bytes)}};
  if (!data_) fail("there is not enough memory for ", describe_type(dtype, sizes_));
  if (!column_major) return;
  int64_t stride = 1;
  for (const int64_t size : sizes_) {
    strides_.push_back(stride);
    stride *= size;
  }
}

void Array::Release::operator()(std::byte* data) const {
  runtime::release(data, static_cast<int64_t>(bytes));
}

TensmithTensor Array::view() const {
  return {.data = data_.get(),
          .dtype = dtype_,
          .rank = static_cast<int32_t>(sizes_.size()),
          .sizes = sizes_.data(),
          .strides = strides_.empty() ? nullptr : strides_.data()};
}

int64_t count_bytes(int32_t dtype, std::span<const int64_t> sizes) {
  int64_t bytes = runtime::element_bytes(dtype);
  for (const int64_t size : sizes) {
    if (size != 0 && __builtin_mul_overflow(bytes, size, &bytes)) return -1;
  }
  return std::ranges::count(sizes, 0) > 0 ? 0 : bytes;
}

std::string describe_type(int32_t dtype, std::span<const int64_t> sizes) {
  return concat(runtime::dtype_name(dtype), "[", absl::StrJoin(sizes, ", "), "]");
}

}  // namespace tensmith
