#include "frontend/onnx/operands.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "frontend/onnx/size_arithmetic.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/interpreter.h"
#include "ir/known_values.h"
#include "ops/promotion.h"
#include "ops/reductions.h"

namespace tensmith::onnx {
namespace {

// Exporters reach a size in a handful of steps. The limit keeps each question cheap.
constexpr int kMaxFoldedNodes = 64;

bool all_constant(const Exprs& exprs) { return std::ranges::all_of(exprs, &Expr::is_constant); }

bool is_small(const Type& type) {
  return type.is_static() && type.element_count().constant() <= kMaxSymbolicElements;
}

bool is_foldable(const Node& node) {
  if (node.prim == Prim::arguments || node.prim == Prim::parameter ||
      node.prim == Prim::random_state || has_trait(node.prim, trait::opaque) ||
      !node.regions.empty() || !is_small(node.types.front())) {
    return false;
  }
  return std::ranges::all_of(node.attributes.entries(), [](const Attributes::Entry& entry) {
    if (const auto* expr = std::get_if<Expr>(&entry.second)) return expr->is_constant();
    const auto* exprs = std::get_if<Exprs>(&entry.second);
    return exprs == nullptr || all_constant(*exprs);
  });
}

// The composites that have been entered, by the node of their arguments.
using Composites = absl::flat_hash_map<const Node*, const Node*>;

std::optional<TensorData> fold(Value value, int& budget, Composites& entered) {
  const Node& node = *value.node;
  if (node.prim == Prim::composite && --budget >= 0) {
    entered[node.regions[0].arguments[0].node] = &node;
    return fold(node.regions[0].results[value.index], budget, entered);
  }
  if (const auto owner = entered.find(&node); owner != entered.end()) {
    return fold(owner->second->operands[value.index], budget, entered);
  }
  if (node.prim == Prim::literal) return node.attributes.data("data");
  if (--budget < 0 || !is_foldable(node)) return std::nullopt;
  std::vector<TensorData> operands;
  for (const Value operand : node.operands) {
    std::optional<TensorData> data = fold(operand, budget, entered);
    if (!data) return std::nullopt;
    operands.push_back(*std::move(data));
  }
  return interpret(node, operands)[value.index];
}

void require_integer_list(Value value, std::string_view what) {
  if (!is_integer(value.dtype()) || value.rank() > 1) {
    fail(what, " must be a list of integers, not ", to_string(value.type()));
  }
}

template <class Number>
Value literal_of(Graph& graph, DType dtype, const std::vector<Number>& numbers) {
  const std::vector<Element> elements(numbers.begin(), numbers.end());
  return prims::literal(graph, TensorData::of(dtype, {std::ssize(elements)}, elements));
}

}  // namespace

std::optional<TensorData> constant_data(Value value) {
  if (!is_small(value.type())) return std::nullopt;
  int budget = kMaxFoldedNodes;
  Composites entered;
  return fold(value, budget, entered);
}

std::optional<Exprs> known_integers(Value value) {
  if (value.type().element_count() == 0) return Exprs{};
  if (std::optional<Exprs> values = symbolic_values(value)) return values;
  if (!is_small(value.type())) return std::nullopt;
  Exprs values;
  for (int64_t i = 0; i < value.type().element_count().constant(); ++i) {
    const std::optional<Expr> element = known_element(value, i);
    if (!element) return std::nullopt;
    values.push_back(*element);
  }
  return values;
}

std::optional<bool> known_truth(Value value) {
  require_boolean(value);
  const std::optional<Exprs> values = known_integers(value);
  if (!values || values->size() != 1 || !values->front().is_constant()) return std::nullopt;
  return values->front() != 0;
}

Value as_scalar(Value value, std::string_view what) {
  ops::require(value.graph(), is_equal(value.type().element_count(), 1), [&] {
    return concat(what, " must be a single element, not ", to_string(value.type()));
  });
  return prims::reshape(ops::restate(value, Shape(value.rank(), 1)), {});
}

Values elements_of(Value list, std::string_view what) {
  require_integer_list(list, what);
  if (!is_small(list.type())) {
    fail(what, " must be a list of up to ", kMaxSymbolicElements,
         " integers whose length is fixed, not ", to_string(list.type()));
  }
  return elements_of(list, list.type().element_count().constant(), what);
}

Values elements_of(Value list, int64_t count, std::string_view what) {
  require_integer_list(list, what);
  ops::require(list.graph(), is_equal(list.type().element_count(), count), [&] {
    return concat(what, " must be ", count, " integers, not ", to_string(list.type()));
  });
  const Value vector = ops::restate(ops::with_rank(list, 1), {count});
  Values elements;
  for (int64_t i = 0; i < count; ++i) {
    const std::optional<Expr> known =
        list.type().is_static() ? known_element(list, i) : std::nullopt;
    elements.push_back(
        known ? prims::sizes(list.graph(), DType::i64, {}, {*known})
              : ops::to(prims::reshape(prims::slice_axis(vector, 0, i, 1), {}), DType::i64));
  }
  return elements;
}

bool is_known(Value element) { return element.node->known.elements.has_value(); }

Exprs integers(Value value, std::optional<int64_t> least, std::string_view what) {
  return integers(elements_of(value, what), least, what);
}

Exprs integers(const Values& elements, std::optional<int64_t> least, std::string_view what) {
  Exprs values;
  for (const Value element : elements) {
    const Bounds bounds = least && !is_known(element) ? Bounds{.low = *least} : Bounds{};
    const Expr& value = values.emplace_back(prims::bind(element, bounds));
    if (!least) continue;
    ops::require(element.graph(), ops::is_at_most(*least, value), [&] {
      return concat(what, " holds ", to_string(value), ", which is less than ", *least);
    });
  }
  return values;
}

Expr single_integer(Value value, std::optional<int64_t> least, std::string_view what) {
  return integers(as_scalar(value, what), least, what).front();
}

std::optional<Value> run_time_list(Operation& op, size_t position, std::string_view what) {
  const std::optional<Value> list = op.optional_input(position);
  if (!list) return std::nullopt;
  require_integer_list(*list, what);
  return is_constant_list(*list) ? std::nullopt : list;
}

bool is_constant_list(Value value) {
  const std::optional<Exprs> values = known_integers(value);
  return values && all_constant(*values);
}

Ints constant_ints(Value value) {
  const std::optional<Exprs> values = known_integers(value);
  if (!values) bug(to_string(value.type()), " is not a constant");
  return to_ints(*values);
}

std::optional<Ints> axes_of(Operation& op, int input_since) {
  if (op.opset() < input_since) {
    if (op.optional_input(1)) fail("the axes are an attribute before opset ", input_since);
    return op.has("axes") ? std::optional(op.ints("axes")) : std::nullopt;
  }
  const std::optional<Value> axes = op.optional_input(1);
  return axes ? std::optional(constant_ints(*axes)) : std::nullopt;
}

Value vector_literal(Graph& graph, const Ints& numbers) {
  return literal_of(graph, DType::i64, numbers);
}

Value vector_literal(Graph& graph, const std::vector<double>& numbers) {
  return literal_of(graph, DType::f32, numbers);
}

Value float_input(Operation& op, size_t position) {
  const Value value = op.input(position);
  if (!is_float(value.dtype())) {
    fail("input ", position, " must be of a float type, not ", to_string(value.type()));
  }
  return value;
}

Value index_input(Operation& op, size_t position) {
  const Value value = op.input(position);
  if (value.dtype() != DType::i64 && value.dtype() != DType::i32) {
    fail("indices must be of type i32 or i64, not ", to_string(value.type()));
  }
  return value;
}

void require_boolean(Value value) {
  if (value.dtype() != DType::boolean) fail("expected booleans, not ", to_string(value.type()));
}

void require_rank_from(Value value, int64_t rank) {
  if (value.rank() < rank) {
    fail("expected a tensor of rank ", rank, " or more, not ", to_string(value.type()));
  }
}

Values of_one_type(Values values) {
  if (values.empty()) fail("the node has no inputs");
  for (const Value value : values) {
    if (value.dtype() == values.front().dtype()) continue;
    fail("the inputs ", to_string(values.front().type()), " and ", to_string(value.type()),
         " must have the same element type");
  }
  return values;
}

}  // namespace tensmith::onnx
