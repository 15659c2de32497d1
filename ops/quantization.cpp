#include "ops/quantization.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "ir/error.h"
#include "ir/known_values.h"
#include "ops/arithmetic.h"
#include "ops/convolution.h"
#include "ops/logic.h"
#include "ops/narrow.h"
#include "ops/products.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// An f32 holds every integer up to this.
constexpr int64_t kExactInFloat = int64_t{1} << 24;
constexpr int64_t kLargestCentred = 128;  // in magnitude, of `centred_codes`

// Weights are a few steps from what the model stores, so the search is kept short.
bool comes_from_stored_tensors(Value x) {
  constexpr size_t kMaxNodes = 512;
  std::vector<const Node*> pending = {x.node};
  absl::flat_hash_set<const Node*> seen;
  while (!pending.empty()) {
    const Node& node = *pending.back();
    pending.pop_back();
    if (node.prim == Prim::arguments || node.prim == Prim::random_state || !node.regions.empty() ||
        !node.types[0].is_static() || seen.size() > kMaxNodes) {
      return false;
    }
    for (const Value operand : node.operands) {
      if (seen.insert(operand.node).second) pending.push_back(operand.node);
    }
  }
  return true;
}

// A preparation stores a result that outgrows its operands only if it is a `clone`.
Value stored_if_weight(Value x) {
  return x.rank() > 1 && comes_from_stored_tensors(x) ? prims::clone(x) : x;
}

// The largest magnitude of code - zero point.
int64_t widest_offset(Value zero_point) {
  const auto [low, high] = integer_range(zero_point.dtype());
  const std::optional<Element> known = splat_value(zero_point);
  if (!known) return high - low;
  return std::max(high - std::get<int64_t>(*known), std::get<int64_t>(*known) - low);
}

// How a sum of products is cut into parts that a float type adds up exactly.
struct ExactParts {
  DType dtype = DType::f64;
  int64_t count = 1;

  // Each of the `length` steps adds `step_bound` at most.
  static ExactParts of(const Expr& length, const Expr& step_bound) {
    if (!length.is_constant() || !provably_less_equal(step_bound, kExactInFloat) ||
        !step_bound.is_constant() || length * step_bound == 0) {
      return {};
    }
    return {DType::f32, ceil_div(length, kExactInFloat / step_bound.constant()).constant()};
  }

  // Makes two axes of one: the parts, and the steps of each, which end in zeros.
  Value split(Value x, int64_t axis) const {
    const Expr steps = ceil_div(x.size(axis), count);
    Exprs high(x.rank());
    high[wrap_axis(axis, x.rank())] = steps * count - x.size(axis);
    const Value zero = prims::constant(x.graph(), x.dtype(), 0.0);
    const Value padded = stored_if_weight(prims::pad(x, zero, Exprs(x.rank()), high));
    return unflatten(padded, axis, {count, steps});
  }
};

// Moves the codes' range to [-128, 127].
Value centred_codes(Value codes, DType dtype) {
  return codes.dtype() == DType::u8 ? to(codes, dtype) - 128 : to(codes, dtype);
}

Value matmul_in_parts(Value a, Value b, const ExactParts& parts) {
  if (parts.count == 1) return to(matmul(a, b), DType::i32);
  if (b.rank() == 2 && a.rank() > 2) {
    return prims::reshape(matmul_in_parts(flatten(a, 0, -2), b, parts),
                          with_size(a.shape(), a.rank() - 1, b.size(1)));
  }
  const Value sums = matmul(transpose(parts.split(a, -1), -3, -2), parts.split(b, -2));
  return reduce(Prim::sum, to(sums, DType::i32), {-3}, false);
}

// Each group becomes several, whose results are added.
Value convolve_in_parts(Value x, Value weight, const prims::ConvolutionGeometry& geometry,
                        int64_t groups, const ExactParts& parts) {
  if (parts.count == 1) return to(convolve(x, weight, {}, geometry, groups), DType::i32);
  require_positive({groups}, "number of groups");
  const Expr channels = weight.size(1);
  const Expr outputs = floor_div(weight.size(0), groups);
  x = movedim(conform(x, with_size(x.shape(), 1, channels * groups), "an input"), {1}, {-1});
  x = movedim(flatten(parts.split(unflatten(x, -1, {groups, channels}), -1), -3), {-1}, {1});
  weight = flatten(transpose(parts.split(unflatten(weight, 0, {groups, outputs}), 2), 1, 2), 0, 2);
  const Value sums = movedim(convolve(x, weight, {}, geometry, groups * parts.count), {1}, {-1});
  const Value apart = unflatten(to(sums, DType::i32), -1, {groups, parts.count, outputs});
  return movedim(flatten(reduce(Prim::sum, apart, {-2}, false), -2), {-1}, {1});
}

}  // namespace

Value to_codes(Value x, Value zero_point, bool saturate) {
  const DType dtype = zero_point.dtype();
  const Value zero = cast(zero_point, x.dtype());
  // Subtracting keeps the sign of -0 when the zero point is 0.
  if (is_narrow_float(dtype)) return cast(x - (0.0 - zero), dtype, {.saturate = saturate});
  const auto [low, high] = integer_range(dtype);
  const Value code = clamp(round(x) + zero, low, high);
  if (x.dtype() != DType::f32 || bit_width(dtype) > 16) return cast(code, dtype);
  // The sum ends in the bits of the integer, which is cheaper than a conversion that saturates.
  return cast(prims::bitcast(code + 0x1.8p23, DType::i32), dtype);
}

Value quantize(Value x, const Scaling& scaling) {
  return to_codes(to(x, DType::f32) / cast(scaling.scale, DType::f32), scaling.zero_point);
}

Value dequantize(Value codes, const Scaling& scaling, DType dtype, int64_t /*bits*/) {
  const DType exact = codes.dtype() == DType::i32 ? DType::i32 : DType::f32;
  const Value offset = to(cast(codes, exact) - cast(scaling.zero_point, exact), DType::f32);
  return stored_if_weight(to(offset * cast(scaling.scale, DType::f32), dtype));
}

Scaling fit_scaling(Value x) {
  x = to(x, DType::f32);
  // Row by row first, which can join the kernel that makes x.
  const auto extreme = [&](Prim prim) {
    return reduce(prim, x.rank() > 1 ? reduce(prim, x, {-1}, false) : x, {}, false);
  };
  const Value low = minimum(extreme(Prim::amin), 0);
  const Value high = maximum(extreme(Prim::amax), 0);
  const Value scale = where(eq(low, high), 1, (high - low) / 255);
  return {scale, to_codes(-low / scale, prims::constant(x.graph(), DType::u8, int64_t{0}))};
}

// With centred codes, a part is four times as long as with the zero points subtracted. Then
// sum (a - p)(b - q) = sum ab - p sum b - q (sum a - depth p).
Value integer_matmul(Value a, Value a_zero, Value b, Value b_zero) {
  const Expr depth = agree(a.graph(), a.size(-1), b.size(-2), [&] {
    return concat("cannot multiply ", to_string(a.type()), " by ", to_string(b.type()),
                  ": inner sizes ", to_string(a.size(-1)), " and ", to_string(b.size(-2)),
                  " differ");
  });
  const ExactParts parts = provably_less_equal(depth, kExactInFloat / kLargestCentred)
                               ? ExactParts::of(depth, kLargestCentred * kLargestCentred)
                               : ExactParts{};
  a = stored_if_weight(centred_codes(restate_axis(a, a.rank() - 1, depth), parts.dtype));
  b = stored_if_weight(centred_codes(restate_axis(b, b.rank() - 2, depth), parts.dtype));
  const Value p = centred_codes(a_zero, DType::i32);
  const Value q = centred_codes(b_zero, DType::i32);
  const Value row_sums = to(reduce(Prim::sum, a, {-1}, true), DType::i32);
  const Value column_sums = to(reduce(Prim::sum, b, {-2}, true), DType::i32);
  return matmul_in_parts(a, b, parts) - p * column_sums - q * (row_sums - p * depth);
}

// Here sum (x - p) w = sum xw - p sum w, once x is padded with p.
Value integer_convolve(Value x, Value x_zero, Value weight, Value weight_zero,
                       const prims::ConvolutionGeometry& geometry, int64_t groups) {
  const Expr taps = product(sizes_between(weight, 2, weight.rank()));
  const ExactParts parts =
      ExactParts::of(weight.size(1), taps * kLargestCentred * widest_offset(weight_zero));
  weight = stored_if_weight(to(weight, parts.dtype) - to(weight_zero, parts.dtype));
  x = prims::pad(centred_codes(x, parts.dtype), centred_codes(x_zero, parts.dtype),
                 join({0, 0}, geometry.low), join({0, 0}, geometry.high));
  const Exprs none(geometry.low.size());
  const Value sums = convolve_in_parts(
      x, weight, {geometry.strides, geometry.dilations, none, none}, groups, parts);
  const Value totals =
      reduce(Prim::sum, to(weight, DType::i32), axis_range(1, weight.rank()), false);
  return sums - along_axis(centred_codes(x_zero, DType::i32) * totals, 1, sums.rank());
}

}  // namespace tensmith::ops
