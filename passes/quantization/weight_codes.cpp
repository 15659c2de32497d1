#include "passes/quantization/weight_codes.h"

#include <limits>

#include "ops/ops.h"
#include "ops/quantization.h"
#include "passes/builders/operand_forms.h"

namespace tensmith::quantization {
namespace {

using namespace ops;

// A group fills a cache line or a quarter of one, and its scale adds 3% or 19% to the traffic.
constexpr int64_t kInt8Group = 64;
constexpr int64_t kInt4Group = 32;
constexpr int64_t kLargestInt8 = 127;
constexpr int64_t kLargestInt4 = 15;
// A vector's worth of 4-bit ranges is tried, from a little less than a group's own to a little
// more.
constexpr int64_t kCandidates = 8;
constexpr double kLeastStretch = 0.94;
constexpr double kStretchStep = 0.015;

// Many processors multiply by a denormal a hundred times slower.
Value rounded_scale(Value scale, DType dtype) {
  return to(where(scale < double{std::numeric_limits<float>::min()}, 0, scale), dtype);
}

Value divisor_of(Value scale) { return where(eq(scale, 0), 1, to(scale, DType::f32)); }

struct Coded {
  Value codes;
  Scaling scaling;
};

Coded symmetric_codes(Value weight, const Ints& axes, DType scale_type) {
  const Value largest = reduce(Prim::amax, abs(weight), axes, true);
  const Value scale = prims::clone(rounded_scale(largest * (1.0 / kLargestInt8), scale_type));
  const Value zero = prims::constant(weight.graph(), DType::i8, int64_t{0});
  return {prims::clone(to_codes(weight / divisor_of(scale), zero)), {scale, zero}};
}

// A bf16 scale, and as an f32 the zero point that centres the codes.
Scaling int4_scaling(Value low, Value high, Value candidate) {
  const Value share = (candidate * kStretchStep + kLeastStretch) * (1.0 / kLargestInt4);
  const Value scale = rounded_scale(high * share - low * share, DType::bf16);
  const Value centre = (low * 0.5 + high * 0.5) / divisor_of(scale);
  return {scale, clamp(round(kLargestInt4 * 0.5 - centre), 0, kLargestInt4)};
}

// The candidate that gives each group the least squared error. Large weights count more: the plain
// sum would rather clip them, which costs a language model more than it gains.
Value best_candidate(Value groups, Value low, Value high) {
  const Value candidates = to(prims::iota(groups.graph(), kCandidates), DType::f32);
  const auto [scale, zero] = int4_scaling(unsqueeze(low, -1), unsqueeze(high, -1), candidates);
  const Value weights = unsqueeze(groups, -1);
  const Value steps = clamp(round(weights * (1 / divisor_of(scale))), -zero, kLargestInt4 - zero);
  const Value errors = square(steps * to(scale, DType::f32) - weights);
  const Value typical = unsqueeze(mean(square(groups), {-1}, true), -1);
  const Value totals = reduce(Prim::sum, errors * (square(weights) + typical), {-2}, true);
  return to(argmin(totals, -1), DType::f32);
}

Coded int4_codes(Value groups) {
  const Value low = minimum(reduce(Prim::amin, groups, {-1}, true), 0);
  const Value high = maximum(reduce(Prim::amax, groups, {-1}, true), 0);
  const auto [scale, zero] = int4_scaling(low, high, best_candidate(groups, low, high));
  const Value codes = clamp(round(groups / divisor_of(scale)) + zero, 0, kLargestInt4);
  const Value none = prims::constant(groups.graph(), DType::u8, int64_t{0});
  return {prims::clone(to_codes(codes, none)),
          {prims::clone(scale), prims::clone(to_codes(zero, none))}};
}

// As f32[rows, groups, length]. Zeros fill the last group, and change no range.
Value split_in_groups(Value matrix, int64_t length) {
  const Expr depth = matrix.size(1);
  const Value padded = padded_to(to(matrix, DType::f32), 1, round_up(depth, length));
  return unflatten(padded, 1, {ceil_div(depth, length), length});
}

Value dequantize_groups(const Coded& coded, const Type& type, int64_t bits) {
  const auto as_matrix = [&](Value part) {
    const Value spread = flatten(broadcast_to(part, coded.codes.shape()), 1);
    return prims::slice_axis(spread, 1, 0, type.shape[1]);
  };
  return dequantize(as_matrix(coded.codes),
                    {as_matrix(coded.scaling.scale), as_matrix(coded.scaling.zero_point)},
                    type.dtype, bits);
}

}  // namespace

Value int8_by_channel(Value weight, const Ints& axes) {
  const Coded coded = symmetric_codes(to(weight, DType::f32), axes, DType::f32);
  return dequantize(coded.codes, coded.scaling, DType::f32);
}

Value int8_in_groups(Value matrix) {
  const Coded coded = symmetric_codes(split_in_groups(matrix, kInt8Group), {-1}, DType::bf16);
  return dequantize_groups(coded, matrix.type(), 8);
}

Value int4_in_groups(Value matrix) {
  return dequantize_groups(int4_codes(split_in_groups(matrix, kInt4Group)), matrix.type(), 4);
}

}  // namespace tensmith::quantization
