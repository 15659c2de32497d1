#include "codegen/cuda/scalar.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/substitute.h>

#include <algorithm>
#include <bit>
#include <cmath>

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

std::string cast(const std::string& type, const std::string& value) {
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

}  // namespace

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

void Writer::block(std::string_view head, absl::FunctionRef<void()> lines) {
  line(head, " {");
  ++depth_;
  lines();
  --depth_;
  line("}");
}

std::string Writer::declare(const Expr& symbol, std::string_view stem) {
  return names_[symbol] = concat(stem, next_symbol_++);
}

std::string Writer::index(const Expr& expr) const {
  std::vector<std::string> parts;
  bool natural = true;
  for (const Expr& operand : expr.operands()) {
    parts.push_back(index(operand));
    natural = natural && operand.bounds().low >= 0;
  }
  auto infix = [&](const char* sign) { return concat("(", absl::StrJoin(parts, sign), ")"); };
  auto call = [&](const char* function) { return function + infix(", "); };
  auto divide = [&](const char* sign, const char* function) {
    if (!natural || expr.operands()[1].bounds().low == 0) return call(function);
    // A GPU divides 32-bit numbers several times faster.
    bool narrow = std::ranges::all_of(expr.operands(), [](const Expr& operand) {
      return operand.bounds().high <= std::numeric_limits<uint32_t>::max();
    });
    for (std::string& part : parts) part = cast(narrow ? "u32" : "u64", part);
    return "i64" + infix(sign);
  };
  switch (expr.kind()) {
    case Expr::Kind::constant:
      return integer_literal(expr.constant());
    case Expr::Kind::symbol:
      if (auto found = names_.find(expr); found != names_.end()) return found->second;
      break;
    case Expr::Kind::add:
      return infix(" + ");
    case Expr::Kind::mul:
      return infix(" * ");
    case Expr::Kind::floor_div:
      return divide(" / ", "floor_div");
    case Expr::Kind::mod:
      return divide(" % ", "floor_mod");
    case Expr::Kind::min:
      return call("minimum");
    case Expr::Kind::max:
      return call("maximum");
  }
  bug("a kernel uses ", to_string(expr), " without defining it");
}

std::string Writer::condition(const Exprs& guard) const {
  if (guard.empty()) return "true";
  return absl::StrJoin(
      guard, " && ", [&](std::string* text, const Expr& part) { *text += index(part) + " >= 0"; });
}

std::string Writer::value(const Op& op, const Body& ops,
                          const std::vector<std::string>& operands) const {
  switch (op.kind) {
    case Op::Kind::constant:
      return literal(op.dtype, op.value);
    case Op::Kind::index:
      return index(op.index);
    case Op::Kind::compute: {
      DType operand_type = ops[op.operands.back()].dtype;
      if (op.prim == Prim::bitcast) {
        return cast(value_type(op.dtype), cast(concat("bit_cast<", storage_type(op.dtype), ">"),
                                               cast(storage_type(operand_type), operands[0])));
      }
      return op.prim == Prim::convert ? convert(operand_type, op.dtype, operands[0])
                                      : elementwise(op.prim, operand_type, operands);
    }
    case Op::Kind::load: {
      std::string loaded =
          cast(value_type(op.dtype), concat("b", op.buffer, "[", index(op.index), "]"));
      return op.guard.empty() ? loaded : concat(condition(op.guard), " ? ", loaded, " : 0");
    }
    case Op::Kind::choose:
      return concat(condition(op.guard), " ? ", operands[0], " : ", operands[1]);
    case Op::Kind::accumulator:
      return "accumulator";
    default:
      bug("a store or a lookup has no value");
  }
}

std::string Writer::body(const Body& ops) {
  std::vector<std::string> values;
  for (const Op& op : ops) {
    std::vector<std::string> operands;
    operands.reserve(op.operands.size());
    for (int operand : op.operands) operands.push_back(values[operand]);
    std::string& name = values.emplace_back();
    if (op.kind == Op::Kind::store) {
      line(op.guard.empty() ? "" : concat("if (", condition(op.guard), ") "), "b", op.buffer, "[",
           index(op.index), "] = ", cast(storage_type(op.dtype), operands[0]), ";");
    } else if (op.kind == Op::Kind::lookup) {
      std::string call = concat("lookup(", operands[0], ", ", index(op.limit), ", ",
                                condition(op.guard), ", ", op.fault, ", fault);");
      line(op.index.is_constant() ? "" : concat("const i64 ", declare(op.index, "x"), " = "), call);
    } else {
      name = concat("v", next_value_++);
      line("const ", value_type(op.dtype), " ", name, " = ", value(op, ops, operands), ";");
    }
  }
  return values.empty() ? "" : values.back();
}

}  // namespace tensmith::cuda
