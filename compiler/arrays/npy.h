// NumPy's .npy files. bfloat16 is the two-byte void type, which is how ml_dtypes saves it.
// The narrow types are all the one-byte void type, so a file cannot tell which it holds.
#pragma once

#include <absl/functional/function_ref.h>

#include "compiler/arrays/array.h"
#include "compiler/file.h"

namespace tensmith {

// Takes format versions 1 to 3, either byte order, and row-major or column-major order.
// `expected` is the dtype that the reader wants, which counts only if it is a narrow one.
// The name is for messages.
Array parse_npy(std::string_view contents, const std::string& name, int64_t expected);
// The same for a file of `size` bytes, whose next ones `fill` supplies.
Array read_npy(uint64_t size, const std::string& name, int64_t expected,
               absl::FunctionRef<void(std::span<std::byte>)> fill);
bool is_npy(std::string_view contents);

// The tensor is dense, in row-major order unless it has strides, and then in column-major order.
void write_npy(const File& file, const TensmithTensor& tensor);

}  // namespace tensmith
