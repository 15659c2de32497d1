// NumPy's .npy files. bfloat16 is the two-byte void type, which is how ml_dtypes saves it.
// The narrow types are all the one-byte void type, so a file cannot tell which it holds.
#pragma once

#include <filesystem>

#include "compiler/array.h"
#include "compiler/file.h"

namespace tensmith {

// Takes format versions 1 to 3, either byte order, and row-major or column-major order.
// `expected` is the dtype that the reader wants, which counts only if it is a narrow one.
Array read_npy(const std::filesystem::path& path, int64_t expected);
// The same for a file's contents. The name is for messages.
Array parse_npy(std::string_view contents, const std::string& name, int64_t expected);
bool is_npy(std::string_view contents);

// The tensor is dense, in row-major order unless it has strides, and then in column-major order.
void write_npy(const File& file, const TensmithTensor& tensor);

}  // namespace tensmith
