#include "ops/convolution.h"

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
ATEN_OP(conv_padding, CONV_PADDING(1), CONV_PADDING(2), CONV_PADDING(3));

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
ATEN_OP(convolution,
        "convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding, "
        "SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups)");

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

// A plain convolution of the input, spread out by the stride, with the mirrored weight.
Value convolve_transposed(Value x, Value weight, OptionalValue bias, const Geometry& geometry,
                          int64_t groups) {
  validate(x, weight, geometry, groups);
  int64_t rank = spatial_rank(x, weight);
  Geometry plain = {Ints(rank, 1), geometry.dilations, Exprs(rank), Exprs(rank)};
  Exprs crops;
  for (int64_t i = rank - 1; i >= 0; --i) {
    x = spread(x, 2 + i, geometry.strides[i]);
    Expr low = reach(weight, geometry, i) - geometry.low[i];
    Expr high = reach(weight, geometry, i) - geometry.high[i] - (geometry.strides[i] - 1);
    plain.low[i] = max(low, 0);
    plain.high[i] = max(high, 0);
    crops.insert(crops.end(), {min(low, 0), min(high, 0)});
  }
  Value grouped = unflatten(weight, 0, {groups, floor_div(weight.size(0), groups)});
  Value mirrored = flip(flatten(transpose(grouped, 1, 2), 0, 1), axis_range(2, x.rank()));
  // Cropping the result is cropping the input, and cannot take more than there is.
  return pad(convolve(x, mirrored, bias, plain, groups), crops);
}

}  // namespace tensmith::ops
