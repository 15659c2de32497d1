#include "frontend/onnx/operands.h"

#include <algorithm>
#include <utility>
#include <vector>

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
      node.prim == Prim::random_state || !node.regions.empty() || !is_small(node.types.front())) {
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

void require_short_list(Value value, std::string_view what) {
  if (!is_integer(value.dtype()) || value.rank() > 1 || !is_small(value.type())) {
    fail(what, " must be a list of up to ", kMaxSymbolicElements,
         " integers whose length is fixed, not ", to_string(value.type()));
  }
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
  const std::optional<TensorData> data = constant_data(value);
  if (!data) return std::nullopt;
  Exprs values;
  for (int64_t i = 0; i < data->element_count(); ++i) {
    values.emplace_back(std::get<int64_t>(data->at(i)));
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

Exprs integers(Value value, std::optional<int64_t> least, std::string_view what) {
  require_short_list(value, what);
  if (std::optional<Exprs> values = known_integers(value)) {
    for (const Expr& element : *values) {
      if (!least) break;
      ops::require(value.graph(), ops::is_at_most(*least, element), [&] {
        return concat(what, " holds ", to_string(element), ", which is less than ", *least);
      });
    }
    return *std::move(values);
  }
  const Bounds bounds = least ? Bounds{.low = *least} : Bounds{};
  const int64_t count = value.type().element_count().constant();
  const Value list = prims::reshape(ops::to(value, DType::i64), {count});
  Exprs values;
  for (int64_t i = 0; i < count; ++i) {
    values.push_back(prims::bind(prims::reshape(prims::slice_axis(list, 0, i, 1), {}), bounds));
  }
  return values;
}

std::optional<Value> run_time_list(Operation& op, size_t position, std::string_view what) {
  const std::optional<Value> list = op.optional_input(position);
  if (!list) return std::nullopt;
  require_short_list(*list, what);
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

int64_t checked_axis(int64_t axis, int64_t rank) {
  if (rank == 0) fail("a tensor of rank 0 has no axis ", axis);
  return ops::wrap_axis(axis, rank);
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
