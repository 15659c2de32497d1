#include "passes/simplify/index_formulas.h"

#include <algorithm>
#include <limits>

#include "ir/error.h"
#include "ir/known_values.h"
#include "passes/analysis/axes.h"
#include "passes/analysis/view_index.h"

namespace tensmith {
namespace {

constexpr int kMaxDepth = 24;
constexpr int kMaxTerms = 48;
// Formulas never wrap around as tensors do, so they stay where a product of two still fits.
constexpr int64_t kMaxMagnitude = int64_t{1} << 31;

bool is_modest(int64_t value) { return -kMaxMagnitude <= value && value <= kMaxMagnitude; }

bool fits(const Expr& expr, int& terms_left) {
  if (expr.is_constant()) return is_modest(expr.constant());
  if (--terms_left < 0) return false;
  if (expr.kind() == Expr::Kind::symbol) return true;
  return std::ranges::all_of(expr.operands(),
                             [&](const Expr& operand) { return fits(operand, terms_left); });
}

bool is_modest(const Expr& expr) {
  int terms_left = kMaxTerms;
  const Bounds bounds = expr.bounds();
  return fits(expr, terms_left) && (bounds.low == Bounds{}.low || is_modest(bounds.low)) &&
         (bounds.high == Bounds{}.high || is_modest(bounds.high));
}

// The formula `first + sum of position * step`, if every element obeys it.
std::optional<Expr> fit_affine(const Shape& shape, absl::FunctionRef<Expr(int64_t)> element_at) {
  const int64_t count = product(shape).constant();
  if (count == 0 || !is_modest(element_at(0))) return std::nullopt;
  const Expr first = element_at(0);
  const Ints sizes = to_ints(shape);
  const Ints strides = to_ints(row_major_strides(shape));
  const Exprs positions = IndexFormulas::positions(shape);

  Expr formula = first;
  Ints steps(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    const Expr next = element_at(strides[axis]);
    if (!is_modest(next) || !(next - first).is_constant()) return std::nullopt;
    steps[axis] = (next - first).constant();
    formula = formula + positions[axis] * steps[axis];
  }
  for (int64_t flat = 0; flat < count; ++flat) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset += flat / strides[axis] % sizes[axis] * steps[axis];
    }
    if (element_at(flat) != first + offset) return std::nullopt;
  }
  return formula;
}

// The index into a view's operand of the view's element at `index`.
std::optional<Exprs> source_index(const Node& view, Exprs index) {
  const Shape& from = view.operands[0].shape();
  const Shape& to = view.types[0].shape;
  if (view.prim == Prim::broadcast) return index;
  if (view.prim == Prim::transpose) return permute(index, inverse(view.attributes.ints("axes")));
  if (view.prim == Prim::slice) {
    for (size_t axis = 0; axis < index.size(); ++axis) {
      index[axis] = view.attributes.exprs("starts")[axis] +
                    index[axis] * view.attributes.exprs("steps")[axis];
      if (!is_modest(index[axis])) return std::nullopt;
    }
    return index;
  }
  const auto groups = view.prim == Prim::reshape ? axis_groups(from, to) : std::nullopt;
  if (!groups) return std::nullopt;
  Exprs source(from.size());
  for (const AxisGroup& group : *groups) {
    Expr flat = 0;
    for (const int64_t axis : group.to) flat = flat * to[axis] + index[axis];
    for (size_t i = group.from.size() - 1; i > 0; --i) {
      source[group.from[i]] = mod(flat, from[group.from[i]]);
      flat = floor_div(flat, from[group.from[i]]);
    }
    source[group.from[0]] = flat;
  }
  return source;
}

Expr less(const Expr& a, const Expr& b) {
  if (provably_less_equal(b, a)) return 0;
  return provably_less_equal(a + 1, b) ? Expr(1) : is_less(a, b);
}

Expr equal(const Expr& a, const Expr& b) {
  return provably_different(a, b) ? Expr(0) : is_equal(a, b);
}

std::optional<Expr> apply(Prim prim, const Exprs& x, bool logical) {
  switch (prim) {
    case Prim::neg:
      return -x[0];
    case Prim::add:
      return x[0] + x[1];
    case Prim::sub:
      return x[0] - x[1];
    case Prim::mul:
      return x[0] * x[1];
    case Prim::maximum:
      return max(x[0], x[1]);
    case Prim::minimum:
      return min(x[0], x[1]);
    case Prim::eq:
      return equal(x[0], x[1]);
    case Prim::ne:
      return 1 - equal(x[0], x[1]);
    case Prim::lt:
      return less(x[0], x[1]);
    case Prim::le:
      return 1 - less(x[1], x[0]);
    case Prim::where:
      return select(x[0], x[1], x[2]);
    default:
      break;
  }
  if (!logical) return std::nullopt;
  if (prim == Prim::bitwise_not) return 1 - x[0];
  if (prim == Prim::bitwise_and) return min(x[0], x[1]);
  if (prim == Prim::bitwise_or) return max(x[0], x[1]);
  return std::nullopt;
}

// Expressions refuse to overflow, where the primitives wrap.
std::optional<Expr> unless_overflow(absl::FunctionRef<std::optional<Expr>()> formula) {
  try {
    return formula();
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::user) throw;
    return std::nullopt;
  }
}

}  // namespace

std::optional<Expr> IndexFormulas::of(Value value) {
  return unless_overflow([&] { return lookup(value, 0); });
}

std::optional<Expr> IndexFormulas::of(Prim prim, const Values& operands) {
  return unless_overflow([&] { return combine(prim, operands, 0); });
}

Exprs IndexFormulas::positions(const Shape& shape) { return counters_over(shape, "#"); }

std::optional<Expr> IndexFormulas::lookup(Value value, int depth) {
  if (value.dtype() != DType::i64 && value.dtype() != DType::boolean) return std::nullopt;
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  if (depth > kMaxDepth || std::ranges::count(value.shape(), Expr(0)) != 0) return std::nullopt;
  std::optional<Expr> formula = derive(value, depth + 1);
  if (formula && !is_modest(*formula)) formula.reset();
  return known_[value] = formula;
}

std::optional<Expr> IndexFormulas::derive(Value value, int depth) {
  const Node& node = *value.node;
  if (node.prim == Prim::iota) return positions(value.shape())[0];
  if (node.prim == Prim::literal) {
    const TensorData& data = node.attributes.data("data");
    return fit_affine(value.shape(),
                      [&](int64_t i) { return Expr(std::get<int64_t>(data.at(i))); });
  }
  if (const auto elements = symbolic_values(value)) {
    return fit_affine(value.shape(), [&](int64_t i) { return (*elements)[i]; });
  }
  if (has_trait(node.prim, trait::view)) {
    if (!lookup(node.operands[0], depth)) return std::nullopt;
    const auto index = source_index(node, positions(value.shape()));
    return index ? element(node.operands[0], *index, depth) : std::nullopt;
  }
  if (node.prim == Prim::convert) {
    const auto source = lookup(node.operands[0], depth);
    return source && value.dtype() == DType::boolean ? 1 - equal(*source, 0) : source;
  }
  if (has_trait(node.prim, trait::elementwise)) return combine(node.prim, node.operands, depth);
  return std::nullopt;
}

std::optional<Expr> IndexFormulas::combine(Prim prim, const Values& operands, int depth) {
  Exprs formulas;
  for (const Value operand : operands) {
    const auto formula = lookup(operand, depth);
    if (!formula) return std::nullopt;
    formulas.push_back(*formula);
  }
  return apply(prim, formulas, operands[0].dtype() == DType::boolean);
}

// The index is ignored on the value's axes of size 1.
std::optional<Expr> IndexFormulas::element(Value value, const Exprs& index, int depth) {
  const auto formula = lookup(value, depth);
  if (!formula) return std::nullopt;
  const Exprs own = positions(value.shape());
  Substitution replacements;
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis].kind() == Expr::Kind::symbol) replacements[own[axis]] = index[axis];
  }
  return substitute(*formula, replacements);
}

}  // namespace tensmith
