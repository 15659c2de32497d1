#include "passes/fold_constants.h"

#include <algorithm>
#include <cstring>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/graph_queries.h"
#include "ir/interpreter.h"
#include "ir/known_values.h"
#include "ir/limits.h"
#include "ir/rewrite.h"

namespace tensmith {
namespace {

// Bounds the interpreter's time for one node.
constexpr int64_t kMaxElements = int64_t{1} << 14;
// Bounds the chain of unfolded nodes between an operand and its literal.
constexpr int kMaxDepth = 6;

bool is_small(const Type& type) {
  return type.is_static() && type.element_count().constant() <= kMaxElements;
}

bool is_uniform(const TensorData& data) {
  const int64_t width = bit_width(data.dtype) / 8;
  return data.element_count() > 0 &&
         std::memcmp(data.bytes.get(), data.bytes.get() + width, data.byte_size() - width) == 0;
}

// Whether the value is stored contents, or a node that folding would have made larger.
bool is_known(Value value, int depth = 0) {
  const Node& node = *value.node;
  if (depth > kMaxDepth || !is_small(value.type()) || has_symbols(node.attributes)) return false;
  if (has_trait(node.prim, trait::view) || node.prim == Prim::convert) {
    return is_known(node.operands[0], depth + 1);
  }
  return has_trait(node.prim, trait::source) && node.prim != Prim::arguments &&
         node.prim != Prim::parameter && node.prim != Prim::random_state;
}

// Copies a known value into `scratch`, and adds the size of the literals behind it to `bytes`.
Value copy_known(Graph& scratch, Value value, int64_t& bytes) {
  const Node& node = *value.node;
  if (node.prim == Prim::literal || node.prim == Prim::sizes) {
    bytes += value.type().byte_size().constant();
  }
  Values operands;
  if (!node.operands.empty()) operands.push_back(copy_known(scratch, node.operands[0], bytes));
  return scratch.emit(node.prim, operands, node.attributes)[0];
}

std::optional<TensorData> compute(Graph& scratch, Value result) {
  scratch.add_output({.name = "result"}, result);
  try {
    return interpret(scratch, {})[0];
  } catch (const Error& error) {
    // Such as an index out of range. The node may be in a branch that never runs.
    if (error.kind() != Error::Kind::user) throw;
    return std::nullopt;
  }
}

// Elementwise nodes of splats fold at any size, symbolic sizes included.
std::optional<Value> fold_splats(Graph& graph, Prim prim, const Values& operands,
                                 const Attributes& attributes) {
  if (!std::ranges::all_of(operands, [](Value x) { return splat_value(x).has_value(); })) {
    return std::nullopt;
  }
  Graph scratch;
  Values scalars;
  for (const Value x : operands) {
    if (const auto value = splat_value(x)) {
      scalars.push_back(prims::constant(scratch, x.dtype(), *value));
    }
  }
  const auto data = compute(scratch, scratch.emit(prim, scalars, attributes)[0]);
  if (!data) return std::nullopt;
  return prims::full(graph, {data->dtype, operands[0].shape()}, data->at(0));
}

}  // namespace

std::optional<Value> fold_literal(Graph& graph, const TensorData& data) {
  if (is_complex(data.dtype) || !is_uniform(data)) return std::nullopt;
  return prims::full(graph, data.type(), data.at(0));
}

std::optional<Value> fold(Graph& graph, Prim prim, const Values& operands,
                          const Attributes& attributes, int64_t& folded) {
  if (prim == Prim::literal) return fold_literal(graph, attributes.data("data"));
  if (operands.empty() || prim == Prim::broadcast || prim == Prim::unpack ||
      has_trait(prim, trait::opaque) || has_trait(prim, trait::effect)) {
    return std::nullopt;
  }
  if (has_trait(prim, trait::elementwise)) {
    if (const auto splat = fold_splats(graph, prim, operands, attributes)) return splat;
  }
  if (has_symbols(attributes) ||
      !std::ranges::all_of(operands, [](Value x) { return is_known(x); })) {
    return std::nullopt;
  }
  // A view of a splat is already in its final form.
  if (has_trait(prim, trait::view) && splat_value(operands[0])) return std::nullopt;

  Graph scratch;
  Values copies;
  int64_t source_bytes = 0;
  for (const Value x : operands) copies.push_back(copy_known(scratch, x, source_bytes));
  const Value result = scratch.emit(prim, copies, attributes)[0];
  if (!is_small(result.type())) return std::nullopt;
  // A result that would grow may still be a splat, which is worth finding out where it is cheap.
  const bool grows = result.type().byte_size().constant() > source_bytes;
  const int64_t elements = result.type().element_count().constant();
  if (elements > kMaxSymbolicElements) {
    if (grows || folded > limits::kFoldedElements) return std::nullopt;
    folded += elements;
  }

  const auto data = compute(scratch, result);
  if (!data) return std::nullopt;
  if (is_uniform(*data)) return prims::full(graph, data->type(), data->at(0));
  if (grows) return std::nullopt;
  return prims::literal(graph, *data);
}

std::optional<Values> fold_control(Graph& graph, const Node& node, const Values& operands,
                                   const std::vector<Region>& regions) {
  if (node.prim != Prim::cond) return std::nullopt;
  const auto predicate = splat_value(operands[0]);
  if (!predicate) return std::nullopt;
  return inline_region(graph, regions[std::get<int64_t>(*predicate) != 0 ? 0 : 1], {});
}

Graph fold_constants(const Graph& graph) {
  int64_t elements = 0;
  return rewrite(graph,
                 [&](Graph& target, const Node& node, const Values& operands,
                     const std::vector<Region>& regions) -> std::optional<Values> {
                   if (!regions.empty()) return fold_control(target, node, operands, regions);
                   const auto folded = fold(target, node.prim, operands, node.attributes, elements);
                   if (!folded) return std::nullopt;
                   return Values{*folded};
                 });
}

}  // namespace tensmith
