// ONNX's numbers for element types.
#pragma once

#include <cstdint>

#include "ir/type.h"

namespace tensmith::onnx {

// An Error that names the type, if it is not supported.
DType element_type(int64_t code);

}  // namespace tensmith::onnx
