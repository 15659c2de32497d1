// The CUDA C++ of types, constants and elementwise primitives.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/primitive.h"
#include "ir/type.h"

namespace tensmith::cuda {

std::string storage_type(DType dtype);
std::string value_type(DType dtype);  // in which a register holds it
inline int64_t bytes_of(DType dtype) { return bit_width(dtype) / 8; }

std::string literal(DType dtype, const Element& value);
std::string integer_literal(int64_t value);  // an i64

std::string cast(std::string_view type, std::string_view value);
std::string convert(DType from, DType to, const std::string& value);

// An elementwise primitive, other than `convert`, on operands of the given type. An operand may be
// evaluated twice, and needs parentheses unless it is a name. Cast the result to its value type.
std::string elementwise(Prim prim, DType dtype, const std::vector<std::string>& operands);

}  // namespace tensmith::cuda
