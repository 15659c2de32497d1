#include "ops/convolution.h"

#include <utility>

#include "ir/error.h"
#include "ops/movement.h"
#include "ops/padding.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

using Geometry = prims::ConvolutionGeometry;

std::string refusal(Value x, Value weight) {
  return concat("cannot convolve ", to_string(x.type()), " with ", to_string(weight.type()), ": ");
}

int64_t spatial_rank(Value x, Value weight) {
  if (weight.rank() < 3) fail(refusal(x, weight), "the weight has no spatial axis");
  return weight.rank() - 2;
}

void validate(Value x, Value weight, const Geometry& geometry, int64_t groups) {
  require_same_dtype(x, weight, "convolve");
  if (x.rank() != weight.rank()) fail(refusal(x, weight), "their ranks differ");
  size_t rank = spatial_rank(x, weight);
  if (geometry.strides.size() != rank || geometry.dilations.size() != rank ||
      geometry.low.size() != rank || geometry.high.size() != rank) {
    fail(refusal(x, weight), "strides, dilations and padding need an entry for each spatial axis");
  }
  require_positive({groups}, "number of groups");
  require_positive(geometry.strides, "stride");
  require_positive(geometry.dilations, "dilation");
}

// How far the last tap is from the first.
Expr reach(Value weight, const Geometry& geometry, int64_t i) {
  return (weight.size(2 + i) - 1) * geometry.dilations[i];
}

Geometry symmetric(Value x, Value weight, const Ints& stride, const Ints& padding,
                   const Ints& dilation) {
  int64_t rank = spatial_rank(x, weight);
  Exprs amounts = to_exprs(per_axis(padding, rank, "the padding"));
  return {per_axis(stride, rank, "the stride"), per_axis(dilation, rank, "the dilation"), amounts,
          amounts};
}

// PyTorch also takes one sample without a batch axis.
template <auto function>
Value batched(Value x, Value weight, OptionalValue bias, const Geometry& geometry, int64_t groups) {
  if (x.rank() != weight.rank() - 1) return function(x, weight, bias, geometry, groups);
  return squeeze(function(unsqueeze(x, 0), weight, bias, geometry, groups), {0});
}

Value conv(Value x, Value weight, OptionalValue bias, const Ints& stride, const Ints& padding,
           const Ints& dilation, int64_t groups) {
  return batched<convolve>(x, weight, bias, symmetric(x, weight, stride, padding, dilation),
                           groups);
}
#define CONV(n)                                                            \
  "conv" #n "d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[" #n \
  "] stride=1, "                                                           \
  "SymInt[" #n "] padding=0, SymInt[" #n "] dilation=1, SymInt groups=1)"
ATEN_OP(conv, CONV(1), CONV(2), CONV(3));

// "same" puts the odd element of padding at the end.
Value conv_padding(Value x, Value weight, OptionalValue bias, const Ints& stride,
                   const std::string& padding, const Ints& dilation, int64_t groups) {
  Geometry geometry = symmetric(x, weight, stride, {0}, dilation);
  if (padding != "same" && padding != "valid") {
    fail("expected the padding 'same' or 'valid', but got '", padding, "'");
  }
  for (int64_t i = 0; padding == "same" && i < spatial_rank(x, weight); ++i) {
    if (geometry.strides[i] != 1) fail("the padding 'same' needs a stride of 1");
    geometry.low[i] = floor_div(reach(weight, geometry, i), 2);
    geometry.high[i] = reach(weight, geometry, i) - geometry.low[i];
  }
  return batched<convolve>(x, weight, bias, geometry, groups);
}
#define CONV_PADDING(n)                                                            \
  "conv" #n "d.padding(Tensor input, Tensor weight, Tensor? bias=None, SymInt[" #n \
  "] stride=1, "                                                                   \
  "str padding='valid', SymInt[" #n "] dilation=1, SymInt groups=1)"
ATEN_OP(conv_padding, CONV_PADDING(1), CONV_PADDING(2), CONV_PADDING(3),
        "_convolution_mode(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, "
        "str padding, SymInt[] dilation, SymInt groups)");

// The input is [time, N, C], and the weight [taps, C, O].
Value conv_tbc(Value x, Value weight, Value bias, int64_t padding) {
  if (x.rank() != 3 || weight.rank() != 3) fail(refusal(x, weight), "each needs three axes");
  return permute(
      conv(permute(x, {1, 2, 0}), permute(weight, {2, 1, 0}), bias, {1}, {padding}, {1}, 1),
      {2, 0, 1});
}
ATEN_OP(conv_tbc, "conv_tbc(Tensor self, Tensor weight, Tensor bias, int pad=0)");

Value conv_transpose(Value x, Value weight, OptionalValue bias, const Ints& stride,
                     const Ints& padding, const Ints& output_padding, int64_t groups,
                     const Ints& dilation) {
  Geometry geometry = symmetric(x, weight, stride, padding, dilation);
  Ints extra = per_axis(output_padding, spatial_rank(x, weight), "the output padding");
  for (size_t i = 0; i < extra.size(); ++i) geometry.high[i] = geometry.high[i] - extra[i];
  return batched<convolve_transposed>(x, weight, bias, geometry, groups);
}
#define CONV_TRANSPOSE(n)                                                                \
  "(Tensor input, Tensor weight, Tensor? bias=None, SymInt[" #n "] stride=1, SymInt[" #n \
  "] "                                                                                   \
  "padding=0, SymInt[" #n "] output_padding=0, SymInt groups=1, SymInt[" #n "] dilation=1)"
ATEN_OP(conv_transpose, "conv_transpose1d" CONV_TRANSPOSE(1),
        "conv_transpose2d.input" CONV_TRANSPOSE(2), "conv_transpose3d.input" CONV_TRANSPOSE(3));

Value convolution(Value x, Value weight, OptionalValue bias, const Ints& stride,
                  const Ints& padding, const Ints& dilation, bool transposed,
                  const Ints& output_padding, int64_t groups) {
  if (!transposed) return conv(x, weight, bias, stride, padding, dilation, groups);
  return conv_transpose(x, weight, bias, stride, padding, output_padding, groups, dilation);
}
#define CONVOLUTION(output_padding)                                                 \
  "(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding, " \
  "SymInt[] dilation, bool transposed, " output_padding " output_padding, SymInt groups"
#define CUDNN_FLAGS ", bool benchmark, bool deterministic, bool cudnn_enabled"
ATEN_OP(convolution, "convolution" CONVOLUTION("SymInt[]") ")",
        "_convolution" CONVOLUTION("SymInt[]") CUDNN_FLAGS ", bool allow_tf32)",
        "_convolution.deprecated" CONVOLUTION("int[]") CUDNN_FLAGS ")");

// In a transposed convolution, output `stride * q + p` sums pixel `q - j` times tap `stride * j +
// p`. So each phase p is a plain convolution, and phases with equally many taps are the output
// channels of one. Here the geometry's `low` is the first q, and `high` is how many lie beyond the
// image.
//
// The image is channels last. The weight is [groups, C / groups, O / groups, taps..., phases...].
// Gives [N, q, p, q, p..., groups, O / groups].
Value convolve_alike_phases(Value image, Value weight, const Geometry& geometry) {
  const int64_t rank = image.rank() - 2;
  Geometry plain = {Ints(rank, 1), geometry.dilations, Exprs(rank), geometry.high};
  Shape shape = {image.size(0)};
  Ints order = {0};
  for (int64_t i = 0; i < rank; ++i) {
    plain.low[i] = (weight.size(3 + i) - 1) * geometry.dilations[i] - geometry.low[i];
    shape.push_back(image.size(1 + i) + geometry.high[i] - geometry.low[i]);
    order.insert(order.end(), {1 + i, rank + 2 + i});
  }
  order.insert(order.end(), {rank + 1, 2 * rank + 2});
  const Value taps = movedim(flip(weight, axis_range(3, rank + 3)), {1, 2}, {rank + 1, -1});
  shape = join(join(shape, {taps.size(0)}), sizes_between(taps, rank + 2, taps.rank()));
  const Value sums = taps.type().element_count() == 0
                         ? prims::full(image.graph(), {compute_type(image.dtype()), shape}, 0.0)
                         : prims::convolution(image, flatten(taps, rank + 2), plain);
  return permute(prims::reshape(sums, shape), order);
}

// Splits the taps into phases, from this spatial axis on. The first phases may have one tap more.
Value convolve_phases(Value image, Value weight, const Geometry& geometry, int64_t i) {
  if (i == image.rank() - 2) return convolve_alike_phases(image, weight, geometry);
  const int64_t stride = geometry.strides[i];
  const Expr taps = weight.size(3 + i);
  const Expr longer = mod(taps, stride);
  Values parts;
  for (const auto& [first, count] :
       {std::pair(Expr(0), longer), std::pair(longer, stride - longer)}) {
    if (count == 0) continue;
    const Value phases =
        first == taps
            ? prims::full(image.graph(),
                          {weight.dtype(), join(with_size(weight.shape(), 3 + i, 0), {count})}, 0.0)
            : unfold(narrow(weight, 3 + i, first, taps - first), 3 + i, count, stride);
    parts.push_back(convolve_phases(image, phases, geometry, i + 1));
  }
  return prims::cat(parts, 2 + 2 * i);
}

}  // namespace

Value convolve(Value x, Value weight, OptionalValue bias, const Geometry& geometry,
               int64_t groups) {
  validate(x, weight, geometry, groups);
  Graph& graph = x.graph();
  Expr channels = weight.size(1) * groups;
  agree(graph, x.size(1), channels, [&] {
    return concat(refusal(x, weight), "expected ", to_string(channels), " input channels");
  });
  for (int64_t i = 0; i < spatial_rank(x, weight); ++i) {
    require(graph, is_at_most(0, min(geometry.low[i], geometry.high[i])),
            [&] { return refusal(x, weight) + "the padding is negative"; });
    Expr padded = geometry.low[i] + x.size(2 + i) + geometry.high[i];
    require(graph, is_less(reach(weight, geometry, i), padded),
            [&] { return refusal(x, weight) + "the kernel is larger than the padded input"; });
  }
  Value taps = unflatten(weight, 0, {groups, floor_div(weight.size(0), groups)});
  Value sums = prims::convolution(movedim(restate_axis(x, 1, channels), {1}, {-1}),
                                  movedim(taps, {2, 1}, {-2, -1}), geometry);
  if (bias) sums = sums + conform(to(*bias, sums.dtype()), {sums.size(-1)}, "a bias");
  return movedim(to(sums, x.dtype()), {-1}, {1});
}

Value convolve_transposed(Value x, Value weight, OptionalValue bias, const Geometry& geometry,
                          int64_t groups) {
  validate(x, weight, geometry, groups);
  agree(x.graph(), x.size(1), weight.size(0), [&] {
    return concat(refusal(x, weight), "expected ", to_string(weight.size(0)), " input channels");
  });
  const int64_t rank = spatial_rank(x, weight);
  Geometry phased = {geometry.strides, geometry.dilations, Exprs(rank), Exprs(rank)};
  const Value grouped = unflatten(weight, 0, {groups, floor_div(weight.size(0), groups)});
  Value image = movedim(restate_axis(x, 1, grouped.size(1) * groups), {1}, {-1});
  Exprs starts(rank + 2);
  Shape shape = with_size(image.shape(), rank + 1, weight.size(1) * groups);
  for (int64_t i = 0; i < rank; ++i) {
    int64_t& stride = phased.strides[i];
    const Expr end =
        (x.size(2 + i) - 1) * stride + reach(weight, geometry, i) + 1 - geometry.high[i];
    shape[1 + i] = end - geometry.low[i];
    require(x.graph(), is_less(0, shape[1 + i]),
            [&] { return refusal(x, weight) + "the padding leaves no output"; });
    // The phases of a dilated kernel start at different places, so zeros go between the pixels.
    if (geometry.dilations[i] != 1 || !weight.size(2 + i).is_constant()) {
      image = spread(image, 1 + i, std::exchange(stride, 1));
    }
    const Expr fewest_taps = max(floor_div(weight.size(2 + i), stride), 1);
    phased.low[i] =
        min(floor_div(geometry.low[i], stride), (fewest_taps - 1) * phased.dilations[i]);
    phased.high[i] = max(ceil_div(end, stride) - image.size(1 + i), 0);
    starts[1 + i] = geometry.low[i] - phased.low[i] * stride;
  }

  Value sums = convolve_phases(image, grouped, phased, 0);
  Shape interleaved = shape;
  for (int64_t i = 0; i < rank; ++i) interleaved[1 + i] = sums.size(1 + 2 * i) * phased.strides[i];
  sums = prims::slice(prims::reshape(sums, interleaved), starts, Ints(rank + 2, 1), shape);
  if (bias) sums = sums + conform(to(*bias, sums.dtype()), {sums.size(-1)}, "a bias");
  return movedim(to(sums, x.dtype()), {-1}, {1});
}

}  // namespace tensmith::ops
