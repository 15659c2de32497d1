#include "passes/quantization/use_codes.h"

#include <algorithm>

#include "ir/graph_queries.h"
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "ops/quantization.h"
#include "passes/analysis/preparable.h"
#include "passes/analysis/view_index.h"
#include "passes/builders/operand_forms.h"
#include "passes/expand_composites.h"
#include "passes/quantization/integer_products.h"
#include "passes/quantization/packed_codes.h"

namespace tensmith {
namespace {

using quantization::CodedOperand;

// A smaller matrix stays in the cache as floats, and is as likely a mask as a layer's weight.
constexpr int64_t kLeastPlainCodes = 16 << 10;

// Whether the value is a view of stored bytes that were only converted to floats.
bool is_plain_codes(Value x) {
  const Node& node = *without_views(x).node;
  if (node.prim != Prim::convert || !is_float(x.dtype()) || x.dtype() == DType::f64) return false;
  const Value bytes = node.operands[0];
  return (bytes.dtype() == DType::i8 || bytes.dtype() == DType::u8) &&
         is_stored(*without_views(bytes).node) && bytes.type().is_static() &&
         bytes.type().element_count().constant() >= kLeastPlainCodes;
}

bool multiplies_plain_codes(const Node& node) {
  return node.prim == Prim::matmul && is_plain_codes(node.operands[1]);
}

Value with_unit_scale(Value plain_codes) {
  const auto never = [](const Node&) { return false; };
  return change_before_views(plain_codes, never, [](Value converted) {
    const Value bytes = converted.node->operands[0];
    const ops::Scaling unit = {prims::constant(bytes.graph(), DType::f32, 1.0),
                               prims::constant(bytes.graph(), bytes.dtype(), int64_t{0})};
    return ops::dequantize(bytes, unit, converted.dtype());
  });
}

// The product of each matrix of a batch with the same one is a single tall product.
bool repeats_one_matrix(Value batch) {
  const Placement place(batch);
  for (int64_t axis = 0; axis < batch.rank() - 2; ++axis) {
    if (place.varies_along(axis)) return false;
  }
  return true;
}

class CodeUser {
 public:
  CodeUser(const Graph& graph, const Target& target) : preparable_(graph), target_(target) {}

  std::optional<Values> operator()(Graph& /*graph*/, const Node& node, const Values& operands,
                                   const std::vector<Region>& /*regions*/) const {
    if (std::ranges::any_of(operands, [](Value x) { return x.type().element_count() == 0; })) {
      return std::nullopt;
    }
    std::optional<Value> result;
    if (has_trait(node.prim, trait::contraction)) {
      result = multiply(node, operands[0], operands[1]);
    } else if (node.prim == Prim::gather) {
      result = gather(node, operands);
    }
    return result ? std::optional(Values{*result}) : std::nullopt;
  }

 private:
  // Takes a value of the old graph.
  bool is_stored_codes(Value x) const {
    const std::optional<CodedOperand> coded = CodedOperand::behind(x);
    return coded && coded->has_scales() && x.dtype() != DType::f64 &&
           std::ranges::all_of(coded->decoding().operands,
                               [&](Value part) { return preparable_.is_fixed(part); });
  }

  std::optional<Value> multiply(const Node& node, Value x, Value weight) const {
    if (node.prim == Prim::matmul && is_plain_codes(weight)) {
      weight = with_unit_scale(weight);
    } else if (const std::optional<CodedOperand> factor = CodedOperand::behind(weight);
               !factor || (factor->has_scales() && !is_stored_codes(node.operands[1]))) {
      // Scaled products of two activations are attention's, which runs faster fused, as floats.
      return std::nullopt;
    }
    if (node.prim == Prim::matmul && weight.rank() > 2 && repeats_one_matrix(weight)) {
      return multiply_as_rows(node, x, weight);
    }
    return multiply_codes(node.prim, node.attributes, x, weight);
  }

  std::optional<Value> multiply_as_rows(const Node& node, Value x, Value weight) const {
    const Shape matrix = {weight.size(-2), weight.size(-1)};
    const Value first = prims::slice(weight, Exprs(weight.rank()), Ints(weight.rank(), 1),
                                     ops::join(Shape(weight.rank() - 2, 1), matrix));
    const std::optional<Value> rows = multiply_codes(
        Prim::matmul, node.attributes, ops::flatten(x, 0, -2), prims::reshape(first, matrix));
    return rows ? std::optional(prims::reshape(*rows, node.types[0].shape)) : std::nullopt;
  }

  std::optional<Value> multiply_codes(Prim prim, const Attributes& attributes, Value x,
                                      Value weight) const {
    const std::optional<CodedOperand> term = CodedOperand::behind(x);
    const std::optional<CodedOperand> factor = CodedOperand::behind(weight);
    if (!factor) return std::nullopt;
    Graph& graph = x.graph();
    if (term && term->has_scales() == factor->has_scales()) {
      const Node& plain = *graph.emit(prim, {x, weight}, attributes)[0].node;
      if (const auto exact = integer_product(plain, *term, *factor, target_)) return exact;
    }
    if (prim != Prim::matmul || !factor->has_scales() || weight.rank() != 2 ||
        !weight.type().is_static() || weight.size(1) == 1) {
      return std::nullopt;
    }
    const std::optional<Value> matrix = packed_matrix(*factor, /*transposed=*/false);
    if (!matrix) return std::nullopt;
    return prims::matmul(padded_to(prims::convert(x, DType::f32), 1, matrix->size(0)), *matrix);
  }

  std::optional<Value> gather(const Node& node, Values operands) const {
    const Value table = operands[0];
    const std::optional<CodedOperand> coded = CodedOperand::behind(table);
    if (!coded || table.rank() != 2 || !table.type().is_static() ||
        !is_stored_codes(node.operands[0])) {
      return std::nullopt;
    }
    const std::optional<Value> matrix = packed_matrix(*coded, /*transposed=*/true);
    if (!matrix) return std::nullopt;
    operands[0] = prims::slice_axis(prims::transpose(*matrix, {1, 0}), 1, 0, table.size(1));
    return prims::convert(table.graph().emit(Prim::gather, operands)[0], table.dtype());
  }

  Preparable preparable_;
  const Target& target_;
};

}  // namespace

bool holds_codes(const Graph& graph) { return any_node(graph.body(), ops::is_decoding); }

bool can_use_codes(const Graph& graph) {
  return holds_codes(graph) || any_node(graph.body(), multiplies_plain_codes);
}

Graph use_codes(const Graph& graph, const Target& target) {
  // A composite's region sees only its own arguments, and would hide that they are codes or
  // weights.
  const Graph expanded = expand_composites_except(graph, ops::is_decoding);
  const CodeUser user(expanded, target);
  return rewrite(expanded, user);
}

}  // namespace tensmith
