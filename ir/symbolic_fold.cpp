#include "ir/symbolic_fold.h"

#include <algorithm>
#include <cstdlib>

#include "ir/element.h"
#include "ir/error.h"
#include "ir/known_values.h"
#include "ir/strided_view.h"

namespace tensmith {
namespace {

// Expressions treat a symbol without bounds as one that never wraps. That is sound for sizes,
// unless they meet numbers like ONNX's INT64_MAX for "to the end".
constexpr int64_t kHugeNumber = int64_t{1} << 48;

// Keeps the size of an expression from growing with the depth of the graph.
constexpr int kMaxExprParts = 2048;

// Leaves the node to be computed at run time.
struct Unknown {};

bool fits_budget(const Expr& expr, int& budget) {
  if (--budget < 0) return false;
  return std::ranges::all_of(expr.operands(),
                             [&](const Expr& part) { return fits_budget(part, budget); });
}

bool is_huge(const Expr& expr) {
  return expr.bounds().low > kHugeNumber || expr.bounds().high < -kHugeNumber;
}

bool lies_within(const Expr& expr, Bounds range) {
  return expr.bounds().low >= range.low && expr.bounds().high <= range.high;
}

int64_t constant_of(const Expr& expr) {
  if (!expr.is_constant()) throw Unknown{};
  return expr.constant();
}

// At most one of a number's positive and negative parts is nonzero, and a divisor of 0 gives 0.
Expr truncating_div(const Expr& a, const Expr& b) {
  auto by = [&](const Expr& divisor) {
    return floor_div(max(a, 0), divisor) - floor_div(max(-a, 0), divisor);
  };
  return by(max(b, 0)) - by(max(-b, 0));
}

Expr truncating_mod(const Expr& a, const Expr& b) {
  Expr divisor = max(b, -b);
  return mod(max(a, 0), divisor) - mod(max(-a, 0), divisor);
}

Expr arithmetic(Prim prim, const Expr& a, const Expr& b) {
  if (!(a.is_constant() && b.is_constant()) && (is_huge(a) || is_huge(b))) throw Unknown{};
  switch (prim) {
    case Prim::add:
      return a + b;
    case Prim::sub:
      return a - b;
    case Prim::mul:
      return a * b;
    case Prim::div:
      return truncating_div(a, b);
    case Prim::fmod:
      return truncating_mod(a, b);
    default:
      throw Unknown{};
  }
}

Expr binary(Prim prim, bool boolean, const Expr& a, const Expr& b) {
  switch (prim) {
    case Prim::maximum:
      return max(a, b);
    case Prim::minimum:
      return min(a, b);
    case Prim::bitwise_and:
      return boolean ? min(a, b) : constant_of(a) & constant_of(b);
    case Prim::bitwise_or:
      return boolean ? max(a, b) : constant_of(a) | constant_of(b);
    case Prim::bitwise_xor:
      return boolean ? 1 - is_equal(a, b) : constant_of(a) ^ constant_of(b);
    case Prim::eq:
      return is_equal(a, b);
    case Prim::ne:
      return 1 - is_equal(a, b);
    case Prim::lt:
      return is_less(a, b);
    case Prim::le:
      return 1 - is_less(b, a);
    default:
      return arithmetic(prim, a, b);
  }
}

const Exprs& elements_of(Value value) {
  const std::optional<Exprs>& elements = value.node->known.elements;
  if (!elements) bug("an operand has no symbolic values");
  return *elements;
}

Expr elementwise(const Node& node, int64_t position) {
  auto operand = [&](int i) -> const Expr& { return elements_of(node.operands[i])[position]; };
  bool boolean = node.types[0].dtype == DType::boolean;
  const Expr& x = operand(0);
  switch (node.prim) {
    case Prim::convert:
      return boolean ? 1 - is_equal(x, 0) : x;
    case Prim::bitcast:
      throw Unknown{};
    case Prim::neg:
      return -x;
    case Prim::abs:
      return max(x, -x);
    case Prim::bitwise_not:
      return (boolean ? 1 : -1) - x;
    case Prim::where:
      if (x.is_constant()) return operand(x == 0 ? 2 : 1);
      if (boolean) return max(min(x, operand(1)), min(1 - x, operand(2)));
      if (is_huge(operand(1)) || is_huge(operand(2))) throw Unknown{};
      return select(x, operand(1), operand(2));
    default:
      return binary(node.prim, boolean, x, operand(1));
  }
}

Exprs concatenate(const Node& node, int64_t count) {
  const Shape& shape = node.types[0].shape;
  int64_t rows = product(std::span(shape).first(node.attributes.integer("axis"))).constant();
  Exprs result;
  for (int64_t row = 0; row < rows && count > 0; ++row) {
    for (Value part : node.operands) {
      const Exprs& elements = elements_of(part);
      int64_t length = std::ssize(elements) / rows;
      result.insert(result.end(), elements.begin() + (row * length),
                    elements.begin() + ((row + 1) * length));
    }
  }
  return result;
}

Expr gathered(const Node& node, int64_t at) {
  Value x = node.operands[0];
  int64_t position = 0;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    int64_t index = constant_of(elements_of(node.operands[axis + 1])[at]);
    int64_t size = x.size(axis).constant();
    if (index < 0 || index >= size) throw Unknown{};
    position = (position * size) + index;
  }
  return elements_of(x)[position];
}

Exprs reduce(const Node& node, int64_t count) {
  const Prim step = combiner_of(node.prim);
  const Exprs& elements = elements_of(node.operands[0]);
  if (elements.empty() && step != Prim::add && step != Prim::mul) throw Unknown{};
  Exprs result(count, step == Prim::mul ? 1 : 0);
  std::vector<bool> started(count);
  auto next = elements.begin();
  reduction_targets(to_ints(node.operands[0].shape()), node.attributes.ints("axes"))
      .for_each_position([&](int64_t target) {
        result[target] = started[target] ? binary(step, false, result[target], *next) : *next;
        started[target] = true;
        ++next;
      });
  return result;
}

Exprs compute(const Node& node, const std::optional<Element>& splat, int64_t count) {
  Exprs result;
  auto each = [&](auto element) {
    for (int64_t i = 0; i < count; ++i) result.push_back(element(i));
    return result;
  };
  if (splat) return each([&](int64_t) { return std::get<int64_t>(*splat); });
  if (node.prim == Prim::sizes) return node.attributes.exprs("values");
  if (node.prim == Prim::iota) return each([](int64_t i) { return i; });
  if (node.prim == Prim::literal) {
    return each([&](int64_t i) { return std::get<int64_t>(node.attributes.data("data").at(i)); });
  }
  if (node.prim == Prim::cat) return concatenate(node, count);
  if (node.prim == Prim::gather) return each([&](int64_t i) { return gathered(node, i); });
  if (has_trait(node.prim, trait::reduction)) return reduce(node, count);
  if (has_trait(node.prim, trait::view)) {
    strided_view(node, constant_of).for_each_position([&](int64_t position) {
      result.push_back(elements_of(node.operands[0])[position]);
    });
    return result;
  }
  return each([&](int64_t i) { return elementwise(node, i); });
}

bool computes_numbers(Prim prim) {
  return has_trait(prim, trait::elementwise) || has_trait(prim, trait::reduction);
}

bool is_computable(const Node& node) {
  if (node.prim == Prim::sizes || node.prim == Prim::iota || node.prim == Prim::literal) {
    return true;
  }
  bool has_rule = computes_numbers(node.prim) || has_trait(node.prim, trait::view) ||
                  node.prim == Prim::cat || node.prim == Prim::gather;
  return has_rule && std::ranges::all_of(node.operands, [](Value operand) {
           return operand.node->known.elements.has_value();
         });
}

// What must hold for no element to wrap. Exporters pass sizes through i32, so that is worth a
// check; a `sizes` node of i32 has had its check, and one of booleans holds conditions.
Expr no_wrap_condition(const Node& node, const Exprs& elements) {
  DType dtype = node.types[0].dtype;
  Bounds range = range_of(dtype);
  Expr condition = 1;
  for (const Expr& element : elements) {
    if (dtype == DType::boolean || lies_within(element, range)) continue;
    if (dtype != DType::i32) throw Unknown{};
    if (!computes_numbers(node.prim)) continue;
    condition =
        min(condition, min(is_less(range.low - 1, element), is_less(element, range.high + 1)));
  }
  if (condition == 0) throw Unknown{};
  return condition;
}

std::optional<Element> direct_splat(const Node& node) {
  if (node.prim == Prim::constant) return node.attributes.element("value");
  if (has_trait(node.prim, trait::view)) return splat_value(node.operands[0]);
  if (node.prim == Prim::literal && node.attributes.data("data").element_count() == 1) {
    return node.attributes.data("data").at(0);
  }
  return std::nullopt;
}

}  // namespace

Folded fold_symbolically(const Node& node) {
  if (node.types.size() != 1 || is_complex(node.types[0].dtype)) return {};
  Folded folded{.known = {.splat = direct_splat(node)}};
  const Type& type = node.types[0];
  if (is_float(type.dtype) || !type.is_static()) return folded;
  int64_t count = type.element_count().constant();
  if (count > kMaxSymbolicElements || !(folded.known.splat || is_computable(node))) return folded;

  Exprs elements;
  try {
    elements = compute(node, folded.known.splat, count);
    for (const Expr& element : elements) {
      int budget = kMaxExprParts;
      if (computes_numbers(node.prim) && !fits_budget(element, budget)) return folded;
    }
    folded.condition = no_wrap_condition(node, elements);
  } catch (const Unknown&) {
    return folded;
  } catch (const Error& error) {
    // Expressions refuse to overflow, where the primitives wrap.
    if (error.kind() == Error::Kind::internal) throw;
    return folded;
  }
  if (count > 0 && elements[0].is_constant() &&
      std::ranges::count(elements, elements[0]) == count) {
    folded.known.splat = elements[0].constant();
  }
  folded.known.elements = std::move(elements);
  return folded;
}

}  // namespace tensmith
