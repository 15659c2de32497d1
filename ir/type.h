// Element types, scalars and tensor types.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/expr.h"
#include "tensmith/dtype.h"  // IWYU pragma: export

namespace tensmith {

int bit_width(DType dtype);  // in storage; a boolean takes 8 bits, and holds 0 or 1
bool is_float(DType dtype);  // false for complex
bool is_complex(DType dtype);
bool is_inexact(DType dtype);  // float or complex
bool is_integer(DType dtype);  // false for boolean
bool is_signed(DType dtype);
bool is_narrow(DType dtype);  // a float8, or a type below a byte; none of the above holds for those
DType compute_type(DType dtype);
DType real_type(DType dtype);        // of a complex type's parts; any other type itself
DType complex_type(DType dtype);     // c128 for f64 and c128, else c64
std::string to_string(DType dtype);  // "f32", "i64", "bool"
std::optional<DType> parse_dtype(std::string_view name);

// One element: a double for the float types, and the bits of an int64 for all others.
using Element = std::variant<int64_t, double>;

using Shape = Exprs;
using Ints = std::vector<int64_t>;

struct Type {
  DType dtype = DType::f32;
  Shape shape;

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  Expr element_count() const { return product(shape); }
  Expr byte_size() const { return ceil_div(element_count() * bit_width(dtype), 8); }
  bool is_static() const;
  bool operator==(const Type&) const = default;
};

Exprs row_major_strides(const Shape& shape);
Ints to_ints(const Exprs& exprs);  // all must be constant
Exprs to_exprs(const Ints& ints);
std::string to_string(const Shape& shape);  // "[batch, 384]"
std::string to_string(const Type& type);    // "f32[batch, 384]"

}  // namespace tensmith
