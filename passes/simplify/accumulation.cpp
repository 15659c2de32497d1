// Reductions, running sums, matrix products and convolutions.

#include "ir/builder.h"
#include "passes/analysis/axes.h"
#include "passes/builders/merged_views.h"
#include "passes/simplify/rules.h"

namespace tensmith::rules {
namespace {

Simpler reduce(Context& context, Prim prim, Value x, const Ints& axes) {
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  const bool idempotent = prim == Prim::amax || prim == Prim::amin;
  if (is_empty(x.shape())) {
    if (idempotent) return std::nullopt;
    return prims::full(x.graph(), {x.dtype(), shape}, int64_t{prim == Prim::prod ? 1 : 0});
  }

  // Copies made by a broadcast matter only where they are summed or multiplied, or may be none.
  const Value source = merged::unbroadcast(x);
  Shape needed = source.shape();
  Ints remaining;
  for (const int64_t axis : axes) {
    if (!idempotent || !provably_less_equal(1, x.size(axis))) needed[axis] = x.size(axis);
    if (needed[axis] != 1) remaining.push_back(axis);
  }
  if (needed == x.shape() && remaining == axes) return std::nullopt;
  Value result = merged::broadcast(source, needed);
  if (!remaining.empty()) result = emit(context, prim, {result}, {{"axes", to_exprs(remaining)}});
  return merged::broadcast(result, shape);
}

// One matrix for the whole batch: a single tall product reads it once, and can have it packed.
Simpler matmul(Value a, Value b, const Attributes& attributes) {
  Shape shape = a.shape();
  shape.back() = b.size(-1);
  if (a.size(-1) == 0) {
    return prims::full(a.graph(), {attributes.dtype("accumulator"), shape}, int64_t{0});
  }
  const Value matrix = merged::unbroadcast(b);
  const Shape batch(matrix.shape().begin(), matrix.shape().end() - 2);
  if (batch.empty() || product(batch) != 1 || attributes.integer("panel") != 0) return std::nullopt;

  const Expr rows = product(std::span(shape).first(shape.size() - 1));
  const Value left = merged::reshape(a, {rows, a.size(-1)});
  const Value right = merged::broadcast(merged::reshape(matrix, {matrix.size(-2), matrix.size(-1)}),
                                        {b.size(-2), b.size(-1)});
  return merged::reshape(a.graph().emit(Prim::matmul, {left, right}, attributes)[0], shape);
}

// Zeros padded around the image become the convolution's own padding.
Simpler convolution(Value x, Value weight, Attributes attributes) {
  const bool transposed = x.node->prim == Prim::transpose;
  const Ints axes = transposed ? x.node->attributes.ints("axes") : identity_axes(x.rank());
  const Node& pad = transposed ? *x.node->operands[0].node : *x.node;
  if (pad.prim != Prim::pad || !is_splat_of(pad.operands[1], 0)) return std::nullopt;
  for (const char* side : {"low", "high"}) {
    const Exprs amounts = permute(pad.attributes.exprs(side), axes);
    if (amounts.front() != 0 || amounts.back() != 0) return std::nullopt;
    Exprs total = attributes.exprs(side);
    for (size_t axis = 0; axis < total.size(); ++axis)
      total[axis] = total[axis] + amounts[axis + 1];
    attributes.set(side, total);
  }
  return x.graph().emit(Prim::convolution, {merged::transpose(pad.operands[0], axes), weight},
                        attributes)[0];
}

}  // namespace

Simpler accumulation(Context& context, Prim prim, const Values& operands,
                     const Attributes& attributes) {
  const Value x = operands[0];
  if (has_trait(prim, trait::reduction)) return reduce(context, prim, x, attributes.ints("axes"));
  if (prim == Prim::matmul) return matmul(x, operands[1], attributes);
  if (prim == Prim::convolution) return convolution(x, operands[1], attributes);
  if (has_trait(prim, trait::cumulative) &&
      (x.size(attributes.integer("axis")) == 1 || is_splat_of(x, 0))) {
    return x;
  }
  return std::nullopt;
}

}  // namespace tensmith::rules
