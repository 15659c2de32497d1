// The transpose of each linear primitive. A complex number counts as a pair of reals, so the
// transpose of a multiplication is one by the conjugate.
#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/complex.h"
#include "ops/derivatives.h"
#include "ops/ops.h"
#include "passes/autodiff/dependence.h"
#include "passes/autodiff/rules.h"

namespace tensmith::autodiff {
namespace {

using namespace ops;
using prims::Combine;
using Geometry = prims::ConvolutionGeometry;

// Windows that overlap more than this are summed by a reduction, not term by term.
constexpr int64_t kMaxShiftedTerms = 4;

// So many channels leave most of a vector empty.
constexpr int64_t kNarrowChannels = 7;

Value zero_of(Value x) { return prims::constant(x.graph(), x.dtype(), 0.0); }

// Puts the axis at `start` in an axis of zeros of that size, which it may overhang.
Value place(Value x, int64_t axis, const Expr& start, const Expr& size) {
  const Exprs none(x.rank(), 0);
  const Expr rest = max(size - start - x.size(axis), 0);
  x = prims::pad(x, zero_of(x), with_size(none, axis, start), with_size(none, axis, rest));
  return restate_axis(x, axis, size);
}

Value transpose_slice(Value cotangent, const Attributes& attributes, const Shape& shape) {
  const Ints steps = attributes.ints("steps");
  for (int64_t axis = 0; axis < cotangent.rank(); ++axis) {
    Expr start = attributes.exprs("starts")[axis];
    if (steps[axis] < 0) {
      start = start + (cotangent.size(axis) - 1) * steps[axis];
      cotangent = flip(cotangent, {axis});
    }
    const int64_t step = cotangent.size(axis) == 1 ? 1 : std::abs(steps[axis]);
    // Only an empty slice can start before the axis.
    cotangent = place(spread(cotangent, axis, step), axis, max(start, 0), shape[axis]);
  }
  return cotangent;
}

// Adds the windows along one axis, whose own axis is the last, back to where they came from. Tap
// `stride * j + p` of window q belongs at `stride * (q + j) + p`, so no element is scattered.
Value overlap_and_add(Value x, int64_t axis, int64_t stride, int64_t dilation, const Expr& size) {
  const int64_t last = x.rank() - 1;
  const Expr count = x.size(axis);
  const Expr terms = ceil_div((x.size(last) - 1) * dilation + 1, stride);
  x = place(spread(x, last, dilation), last, 0, terms * stride);
  // [..., terms, count, stride, ...]
  x = movedim(unflatten(x, last, {terms, stride}), {last, last + 1}, {axis, axis + 2});
  if (terms.is_constant() && terms.constant() <= kMaxShiftedTerms) {
    OptionalValue total;
    for (int64_t j = 0; j < terms.constant(); ++j) {
      const Value term = flatten(select(x, axis, j), axis, axis + 1);
      total = plus(total, place(term, axis, j * stride, size));
    }
    return only({total});
  }
  // Read with rows that are one shorter, each row is shifted one further than the last.
  const Expr length = count + terms;
  x = flatten(place(x, axis + 1, 0, length + 1), axis, axis + 1);
  x = unflatten(restate_axis(x, axis, terms * length), axis, {terms, length});
  return place(flatten(sum(x, {axis}), axis, axis + 1), axis, 0, size);
}

Value transpose_window(Value cotangent, const Attributes& attributes, const Shape& shape) {
  const Ints axes = attributes.ints("axes");
  for (size_t i = axes.size(); i-- > 0;) {
    cotangent = overlap_and_add(cotangent, axes[i], attributes.ints("strides")[i],
                                attributes.ints("dilations")[i], shape[axes[i]]);
  }
  return cotangent;
}

Value transpose_pad(Value cotangent, const Application& at, size_t operand) {
  const Value x = at.operands[0];
  const Exprs& low = at.attributes.exprs("low");
  if (operand == 0) return prims::slice(cotangent, low, Ints(x.rank(), 1), x.shape());
  const Value inside =
      prims::pad(full_like(x, true, DType::boolean), zeros(x.graph(), {}, DType::boolean), low,
                 at.attributes.exprs("high"));
  return sum(where(inside, 0, cotangent));
}

// Of several updates that replace one element, only the last has any effect.
Value transpose_scatter(Value cotangent, const Application& at, size_t operand) {
  const Value updates = at.operands[1];
  const Values indices = part(at.operands, 2);
  if (at.attributes.text("combine") == "add") {
    return operand == 0 ? cotangent : prims::gather(cotangent, indices);
  }
  if (operand == 0) {
    return prims::scatter(cotangent, full_like(updates, 0), indices, Combine::replace);
  }
  const Value order =
      prims::reshape(prims::iota(updates.graph(), updates.type().element_count()), updates.shape());
  const Value last =
      prims::scatter(full_like(cotangent, 0, DType::i64), order, indices, Combine::replace);
  return where(eq(prims::gather(last, indices), order), prims::gather(cotangent, indices), 0);
}

Value flipped(Value matrix) { return ops::transpose(matrix, -2, -1); }

// Whether a matrix lies in memory column by column, as a linear layer's weight does.
bool is_flipped(Value matrix) {
  return matrix.node->prim == Prim::transpose &&
         matrix.node->attributes.ints("axes").back() == matrix.rank() - 2;
}

// The gradient is computed in the order in which the operand is stored.
Value transpose_matmul(Value cotangent, const Values& operands, size_t operand) {
  cotangent = to(cotangent, operands[0].dtype());
  const Value left = operand == 0 ? cotangent : adjoint(operands[0]);
  const Value right = operand == 0 ? adjoint(operands[1]) : cotangent;
  if (!is_flipped(operands[operand])) return prims::matmul(left, right);
  return flipped(prims::matmul(flipped(right), flipped(left)));
}

Geometry geometry_of(const Attributes& attributes) {
  return {attributes.ints("strides"), attributes.ints("dilations"), attributes.exprs("low"),
          attributes.exprs("high")};
}

// How much of a padded axis so many windows span.
Expr covered(const Expr& windows, const Expr& taps, const Geometry& geometry, int64_t i) {
  return (windows - 1) * geometry.strides[i] + (taps - 1) * geometry.dilations[i] + 1;
}

Value image_gradient(Value cotangent, const Shape& shape, Value weight, Geometry geometry);

// Along an axis that is both strided and dilated, every `period`-th tap reads one phase of the
// image, as a convolution of stride 1 would.
Value image_gradient_by_taps(Value cotangent, const Shape& shape, Value weight, Geometry geometry,
                             int64_t i) {
  const int64_t axis = 1 + i;
  const int64_t taps = weight.size(axis).constant();
  const int64_t stride = std::exchange(geometry.strides[i], 1);
  const int64_t dilation = geometry.dilations[i];
  const int64_t period = stride / std::gcd(stride, dilation);
  const Expr low = std::exchange(geometry.low[i], 0);
  geometry.dilations[i] = dilation * period / stride;
  OptionalValue total;
  for (int64_t first = 0; first < std::min(period, taps); ++first) {
    const Value some = slice(weight, axis, first, {}, period);
    const Expr size = cotangent.size(axis) + (some.size(axis) - 1) * geometry.dilations[i];
    const Value phase = image_gradient(cotangent, with_size(shape, axis, size), some, geometry);
    total =
        plus(total, place(spread(phase, axis, stride), axis, first * dilation, low + shape[axis]));
  }
  return prims::slice_axis(only({total}), axis, low, shape[axis]);
}

// A transposed convolution, which multiplies no zeros between the pixels.
Value image_gradient(Value cotangent, const Shape& shape, Value weight, Geometry geometry) {
  for (int64_t i = 0; i + 2 < cotangent.rank(); ++i) {
    if (geometry.strides[i] > 1 && geometry.dilations[i] > 1 && weight.size(1 + i).is_constant()) {
      return image_gradient_by_taps(cotangent, shape, weight, geometry, i);
    }
    geometry.high[i] = covered(cotangent.size(1 + i), weight.size(1 + i), geometry, i) -
                       geometry.low[i] - shape[1 + i];
  }
  if (!weight.size(0).is_constant()) {
    fail("cannot differentiate a convolution whose number of groups is not fixed");
  }
  const Value taps = flatten(movedim(weight, {-1, -2}, {1, 2}), 0, 1);
  const Value image = convolve_transposed(movedim(cotangent, {-1}, {1}), taps, {}, geometry,
                                          weight.size(0).constant());
  return restate(movedim(image, {1}, {-1}), shape);
}

// With few input channels, the output channels fill the vectors better. So the padded image is
// convolved with the cotangent, its channels standing for the batch and the batch for the channels.
Value narrow_weight_gradient(Value cotangent, Value padded, const Shape& taps,
                             const Geometry& geometry) {
  const int64_t rank = std::ssize(taps);
  for (int64_t i = 0; i < rank; ++i) {
    padded = restate_axis(padded, 1 + i, covered(cotangent.size(1 + i), taps[i], geometry, i));
  }
  const Value sums =
      prims::convolution(ops::transpose(padded, 0, -1), unsqueeze(movedim(cotangent, {0}, {-2}), 0),
                         {geometry.dilations, geometry.strides, Exprs(rank), Exprs(rank)});
  const Shape shape = join(join({padded.size(-1)}, taps), {cotangent.size(-1)});
  return unsqueeze(movedim(restate(sums, shape), {0}, {-2}), 0);
}

// A product whose depth is all output pixels. The image's windows are its second operand, which is
// copied into panels a block at a time, and so never stored whole.
Value weight_gradient(Value cotangent, Value x, Value weight, const Geometry& geometry) {
  const int64_t rank = x.rank() - 2;
  const Expr groups = weight.size(0);
  const Expr inputs = weight.size(-2);
  const Expr outputs = weight.size(-1);
  const Shape pixels = sizes_between(cotangent, 0, rank + 1);
  const Shape taps = sizes_between(weight, 1, rank + 1);
  x = prims::pad(x, zero_of(x), join(join({0}, geometry.low), {0}),
                 join(join({0}, geometry.high), {0}));
  if (groups == 1 && provably_less_equal(inputs, kNarrowChannels) &&
      provably_less_equal(inputs + 1, outputs)) {
    return narrow_weight_gradient(cotangent, x, taps, geometry);
  }
  x = prims::window(x, axis_range(1, rank + 1), taps, geometry.strides, geometry.dilations);
  // [pixels..., taps..., groups, inputs]
  x = unflatten(movedim(x, {rank + 1}, {-1}), -1, {groups, inputs});
  if (inputs == 1 && groups != 1) {
    // Depthwise: vectors run across the groups.
    const Shape spread_over_taps = join(join(pixels, Shape(rank, 1)), {groups, outputs});
    const Value terms = widen(x) * widen(prims::reshape(cotangent, spread_over_taps));
    return unsqueeze(movedim(sum(terms, axis_range(0, rank + 1)), {-2}, {0}), -2);
  }
  const Expr depth = product(pixels);
  const Value patches =
      prims::reshape(movedim(x, {-2}, {0}), {groups, depth, product(taps) * inputs});
  const Value rows = permute(prims::reshape(cotangent, {depth, groups, outputs}), {1, 2, 0});
  const Value sums = prims::matmul(rows, patches);
  return movedim(prims::reshape(sums, join(join({groups, outputs}, taps), {inputs})), {1}, {-1});
}

Value transpose_operand(Prim prim, const Application& at, Value cotangent, size_t operand) {
  const Value x = at.operands[operand];
  switch (prim) {
    case Prim::convert:
    case Prim::add:
    case Prim::clone:
      return cotangent;
    case Prim::barrier:
      return barrier(cotangent);
    case Prim::neg:
      return -cotangent;
    case Prim::sub:
      return operand == 0 ? cotangent : -cotangent;
    case Prim::mul:
      return cotangent * conj(at.operands[1 - operand]);
    case Prim::div:
      return cotangent / conj(at.operands[1]);
    case Prim::real:
      return complex(cotangent, full_like(cotangent, 0));
    case Prim::imag:
      return complex(full_like(cotangent, 0), cotangent);
    case Prim::complex:
      return operand == 0 ? real(cotangent) : imag(cotangent);
    case Prim::where:
      return operand == 1 ? where(at.operands[0], cotangent, 0)
                          : where(at.operands[0], 0, cotangent);
    case Prim::reshape:
      return prims::reshape(cotangent, x.shape());
    case Prim::transpose:
      return movedim(cotangent, axis_range(0, x.rank()), at.attributes.ints("axes"));
    case Prim::broadcast:
      return sum_to_shape(cotangent, x.shape());
    case Prim::slice:
      return transpose_slice(cotangent, at.attributes, x.shape());
    case Prim::window:
      return transpose_window(cotangent, at.attributes, x.shape());
    case Prim::pad:
      return transpose_pad(cotangent, at, operand);
    case Prim::gather:
      cotangent = widen(cotangent);
      return prims::scatter(full_like(x, 0, cotangent.dtype()), cotangent, part(at.operands, 1),
                            Combine::add);
    case Prim::scatter:
      return transpose_scatter(cotangent, at, operand);
    case Prim::sum:
      return prims::broadcast(cotangent, x.shape());
    case Prim::cumsum: {
      const int64_t axis = at.attributes.integer("axis");
      return flip(prims::cumsum(flip(cotangent, {axis}), axis), {axis});
    }
    case Prim::matmul:
      return transpose_matmul(cotangent, at.operands, operand);
    case Prim::convolution:
      return operand == 0 ? image_gradient(to(cotangent, x.dtype()), x.shape(),
                                           conj(at.operands[1]), geometry_of(at.attributes))
                          : weight_gradient(to(cotangent, x.dtype()), conj(at.operands[0]), x,
                                            geometry_of(at.attributes));
    default:
      bug(name_of(prim), " has no transpose");
  }
}

Tangents transpose_cat(const Application& at, Value cotangent, const Wanted& wanted) {
  const int64_t axis = at.attributes.integer("axis");
  Tangents parts(wanted.size());
  Expr start = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Expr size = at.operands[i].size(axis);
    if (wanted[i]) parts[i] = prims::slice_axis(cotangent, axis, start, size);
    start = start + size;
  }
  return parts;
}

}  // namespace

bool is_linear_in(Prim prim, const Wanted& operands) {
  return prim == Prim::div ? !operands[1] : has_trait(prim, trait::linear);
}

Tangents transpose_rule(Prim prim, const Application& at, Value cotangent, const Wanted& wanted) {
  require_derivative(prim, at);
  if (prim == Prim::cat) return transpose_cat(at, cotangent, wanted);
  Tangents cotangents(wanted.size());
  if (cotangent.type().element_count() == 0) return cotangents;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Value x = at.operands[i];
    if (!wanted[i] || x.type().element_count() == 0) continue;
    cotangents[i] = to(transpose_operand(prim, at, cotangent, i), x.dtype());
  }
  return cotangents;
}

}  // namespace tensmith::autodiff
