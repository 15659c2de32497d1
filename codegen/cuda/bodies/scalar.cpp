#include "codegen/cuda/bodies/scalar.h"

#include <absl/strings/str_format.h>
#include <absl/strings/substitute.h>

#include <bit>
#include <cmath>

#include "ir/error.h"

namespace tensmith::cuda {
namespace {

// A formula names its operands $0, $1 and $2. C++ picks the math function for f32 or f64.
// clang-format off
const char* common_formula(Prim prim) {
  switch (prim) {
    case Prim::maximum: return "maximum($0, $1)";
    case Prim::minimum: return "minimum($0, $1)";
    case Prim::bitwise_and: return "$0 & $1";
    case Prim::bitwise_or: return "$0 | $1";
    case Prim::bitwise_xor: return "$0 ^ $1";
    case Prim::eq: return "$0 == $1";
    case Prim::ne: return "$0 != $1";
    case Prim::lt: return "$0 < $1";
    case Prim::le: return "$0 <= $1";
    case Prim::where: return "$0 ? $1 : $2";
    default: bug("no CUDA code for ", name_of(prim), " on this type");
  }
}

const char* float_formula(Prim prim) {
  switch (prim) {
    case Prim::neg: return "-$0";
    case Prim::abs: return "fabs($0)";
    case Prim::floor: return "floor($0)";
    case Prim::ceil: return "ceil($0)";
    case Prim::round: return "rint($0)";
    case Prim::trunc: return "trunc($0)";
    case Prim::sqrt: return "sqrt($0)";
    case Prim::exp: return "exp($0)";
    case Prim::expm1: return "expm1($0)";
    case Prim::log: return "log($0)";
    case Prim::log1p: return "log1p($0)";
    case Prim::sin: return "sin($0)";
    case Prim::cos: return "cos($0)";
    case Prim::tanh: return "tanh($0)";
    case Prim::erf: return "erf($0)";
    case Prim::add: return "$0 + $1";
    case Prim::sub: return "$0 - $1";
    case Prim::mul: return "$0 * $1";
    case Prim::div: return "$0 / $1";
    case Prim::fmod: return "fmod($0, $1)";
    case Prim::pow: return "pow($0, $1)";
    default: return common_formula(prim);
  }
}

// Unsigned arithmetic wraps. NVRTC narrows it to the width of the result.
const char* integer_formula(Prim prim, DType dtype) {
  switch (prim) {
    case Prim::neg: return "-u64($0)";
    case Prim::abs: return "wrapping_abs($0)";
    case Prim::bitwise_not: return dtype == DType::boolean ? "!$0" : "~$0";
    case Prim::add: return "u64($0) + u64($1)";
    case Prim::sub: return "u64($0) - u64($1)";
    case Prim::mul: return "u64($0) * u64($1)";
    case Prim::div: return "safe_div($0, $1)";
    case Prim::fmod: return "safe_rem($0, $1)";
    case Prim::shift_left: return "shift_left($0, $1)";
    case Prim::shift_right: return "shift_right($0, $1)";
    default: return common_formula(prim);
  }
}
// clang-format on

}  // namespace

std::string cast(std::string_view type, std::string_view value) {
  return concat(type, "(", value, ")");
}

std::string convert(DType from, DType to, const std::string& value) {
  if (is_float(from) && is_integer(to)) return cast(value_type(to), cast("saturate_to_i64", value));
  if (compute_type(to) == to) return cast(value_type(to), value);
  return cast("f32", cast(storage_type(to), cast("f32", value)));
}

std::string integer_literal(int64_t value) {
  if (value == std::numeric_limits<int64_t>::min()) return "i64(1ULL << 63)";
  return value < 0 ? concat("(", value, "LL)") : concat(value, "LL");
}

std::string storage_type(DType dtype) { return to_string(dtype); }
std::string value_type(DType dtype) { return to_string(compute_type(dtype)); }

std::string literal(DType dtype, const Element& value) {
  if (!is_float(dtype)) return cast(value_type(dtype), integer_literal(std::get<int64_t>(value)));
  double real = std::get<double>(value);
  return cast(value_type(dtype),
              std::isfinite(real)
                  ? absl::StrFormat("%a", real)
                  : cast("__longlong_as_double", integer_literal(std::bit_cast<int64_t>(real))));
}

std::string elementwise(Prim prim, DType dtype, const std::vector<std::string>& operands) {
  auto operand = [&](size_t i) { return i < operands.size() ? operands[i] : ""; };
  return absl::Substitute(is_float(dtype) ? float_formula(prim) : integer_formula(prim, dtype),
                          operand(0), operand(1), operand(2));
}

}  // namespace tensmith::cuda
