#include "codegen/cuda/bodies/writer.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>

#include "codegen/cuda/bodies/scalar.h"

namespace tensmith::cuda {
namespace {

double magnitude_of(const Expr& expr) {
  const auto [low, high] = expr.bounds();
  return std::max(std::abs(static_cast<double>(low)), std::abs(static_cast<double>(high)));
}

constexpr double kNarrowLimit = 1 << 30;

bool is_narrow(const Expr& expr) { return magnitude_of(expr) <= kNarrowLimit; }

// Whether the operands fit 32 bits, and so does every partial sum or product.
bool has_narrow_steps(const Expr& expr) {
  const bool multiplies = expr.kind() == Expr::Kind::mul;
  double most = multiplies ? 1 : 0;
  for (const Expr& operand : expr.operands()) {
    const double magnitude = std::max(magnitude_of(operand), 1.0);
    most = multiplies ? most * magnitude : most + magnitude;
  }
  return most < 2 * kNarrowLimit && std::ranges::all_of(expr.operands(), is_narrow);
}

}  // namespace

const char* index_type(const Expr& expr) { return is_narrow(expr) ? "i32" : "i64"; }

void Writer::block(std::string_view head, absl::FunctionRef<void()> lines) {
  line(head, head.empty() ? "{" : " {");
  auto outer_names = names_;
  ++depth_;
  lines();
  --depth_;
  names_ = std::move(outer_names);
  line("}");
}

void Writer::only_if(const Exprs& guard, absl::FunctionRef<void()> lines) {
  const std::string test = condition(guard);
  block(test == "true" ? "" : concat("if (", test, ")"), lines);
}

void Writer::bind(const Expr& symbol, std::string_view value) {
  if (symbol.is_constant()) return;
  const std::string name = fresh(symbol.extent() ? "i" : "size");
  line("const ", index_type(symbol), " ", name, " = ", value, ";");
  names_[symbol] = name;
}

Expr Writer::let(std::string_view stem, const Expr& extent, std::string_view value) {
  const std::string name = fresh(stem);
  Expr counter = Expr::counter(name, extent);
  if (counter.is_constant()) return counter;
  line("const ", index_type(counter), " ", name, " = ", value, ";");
  names_[counter] = name;
  return counter;
}

void Writer::bind_point(std::span<const Expr> counters, const Expr& position) {
  std::vector<std::string> values;
  for (const Expr& part : unflatten(position, extents_of(counters))) values.push_back(index(part));
  for (size_t axis = 0; axis < counters.size(); ++axis) bind(counters[axis], values[axis]);
}

void Writer::loop(const Expr& extent, std::string_view first, const Expr& step, Unroll unroll,
                  absl::FunctionRef<void(const Expr&)> visit) {
  if (extent == 0) return;
  const std::string name = fresh("n");
  const Expr counter = Expr::counter(name, extent);
  if (unroll != Unroll::freely) line("#pragma unroll", unroll == Unroll::never ? " 1" : "");
  block(concat("for (", index_type(extent + step), " ", name, " = ", first, "; ", name, " < ",
               index(extent), "; ", name, " += ", index(step), ")"),
        [&] {
          const bool is_typed = is_narrow(counter) == is_narrow(extent + step);
          if (!counter.is_constant()) names_[counter] = is_typed ? name : cast("i32", name);
          visit(counter);
        });
}

std::string Writer::index(const Expr& expr) const {
  if (expr.is_constant()) {
    const int64_t value = expr.constant();
    if (!is_narrow(expr)) return integer_literal(value);
    return value < 0 ? concat("(", value, ")") : concat(value);
  }
  if (expr.kind() != Expr::Kind::symbol) return operation(expr);
  if (const auto found = names_.find(expr); found != names_.end()) return found->second;
  bug("a kernel uses ", to_string(expr), " without defining it");
}

std::string Writer::operation(const Expr& expr) const {
  const Expr::Kind kind = expr.kind();
  const bool narrow = has_narrow_steps(expr);
  const bool divides = kind == Expr::Kind::floor_div || kind == Expr::Kind::mod;
  const bool natural = divides && std::ranges::all_of(expr.operands(), [](const Expr& operand) {
                         return operand.bounds().low >= 0;
                       });
  std::string type = narrow ? "i32" : "i64";
  if (divides) type = natural ? "u" + type.substr(1) : "i64";
  std::vector<std::string> parts;
  for (const Expr& operand : expr.operands()) {
    parts.push_back(type == index_type(operand) ? index(operand) : cast(type, index(operand)));
  }
  const auto infix = [&](const char* sign) { return concat("(", absl::StrJoin(parts, sign), ")"); };
  const auto divide = [&](const char* sign, const char* suffix) {
    if (natural && expr.operands()[1].bounds().low > 0) return infix(sign);
    return concat(natural ? "natural_" : "floor_", suffix, infix(", "));
  };
  const auto fold = [&](const char* function) {
    std::string text = parts[0];
    for (size_t i = 1; i < parts.size(); ++i)
      text = concat(function, "(", text, ", ", parts[i], ")");
    return text;
  };
  std::string text;
  if (divides) {
    text = kind == Expr::Kind::mod ? divide(" % ", "mod") : divide(" / ", "div");
  } else if (kind == Expr::Kind::add || kind == Expr::Kind::mul) {
    text = infix(kind == Expr::Kind::add ? " + " : " * ");
  } else {
    text = fold(kind == Expr::Kind::min ? "minimum" : "maximum");
  }
  return type == index_type(expr) ? text : cast(index_type(expr), text);
}

std::string Writer::condition(const Exprs& guard) const {
  std::vector<std::string> parts;
  for (const Expr& part : guard) {
    if (part.bounds().low < 0) parts.push_back(index(part) + " >= 0");
  }
  return parts.empty() ? "true" : absl::StrJoin(parts, " && ");
}

}  // namespace tensmith::cuda
