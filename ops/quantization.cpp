#include "ops/quantization.h"

#include <absl/container/flat_hash_set.h>

#include <bit>
#include <string>
#include <vector>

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

// Weights are a few steps from what the model stores, so the search is kept short.
bool comes_from_stored_tensors(Value x) {
  constexpr size_t kMaxNodes = 512;
  std::vector<const Node*> pending = {x.node};
  absl::flat_hash_set<const Node*> seen;
  while (!pending.empty()) {
    const Node& node = *pending.back();
    pending.pop_back();
    if (node.prim == Prim::arguments || node.prim == Prim::random_state ||
        (!node.regions.empty() && node.prim != Prim::composite) || !node.types[0].is_static() ||
        seen.size() > kMaxNodes) {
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

constexpr std::string_view kDecoding = "decode";

// From codes, their zero points and perhaps their scales.
Value decode(const Values& parts, int64_t bits) {
  const auto formula = [](const Values& inner) {
    const DType exact = is_float(inner[1].dtype()) ? DType::f32 : DType::i32;
    const Value offsets = to(inner[0], exact) - to(inner[1], exact);
    if (inner.size() == 2) return Values{offsets};
    return Values{to(offsets, DType::f32) * to(inner[2], DType::f32)};
  };
  return prims::composite(std::string(kDecoding), broadcast_tensors(parts), {{"bits", Expr(bits)}},
                          formula)[0];
}

// 0 unless the type is an integer of up to 8 bits.
int64_t bits_of_code(DType dtype) {
  if (is_float(dtype) || is_narrow_float(dtype) || bit_width(dtype) > 8) return 0;
  const auto [low, high] = integer_range(dtype);
  return std::bit_width(static_cast<uint64_t>(high - low));
}

}  // namespace

Value to_codes(Value x, Value zero_point, bool saturate) {
  const DType dtype = zero_point.dtype();
  const Value zero = cast(zero_point, x.dtype());
  // Subtracting keeps the sign of -0 when the zero point is 0.
  if (is_narrow_float(dtype)) return cast(x - (0.0 - zero), dtype, {.saturate = saturate});
  const auto [low, high] = integer_range(dtype);
  if (x.dtype() != DType::f32 || bit_width(dtype) > 16) {
    return cast(clamp(round(x) + zero, low, high), dtype);
  }
  // The sum rounds, and ends in the integer's bits. That is cheaper than a saturating conversion.
  const Value offset = minimum(maximum(x, low - zero), high - zero) + 0x1.8p23;
  return cast(prims::bitcast(offset, DType::i32) + cast(zero_point, DType::i32), dtype);
}

Value quantize(Value x, const Scaling& scaling) {
  return to_codes(to(x, DType::f32) / cast(scaling.scale, DType::f32), scaling.zero_point);
}

Value dequantize(Value codes, const Scaling& scaling, DType dtype, int64_t bits) {
  if (const int64_t width = bits_of_code(codes.dtype()); width != 0) {
    const bool is_half =
        scaling.scale.dtype() == DType::f16 || scaling.scale.dtype() == DType::bf16;
    const Value scale = is_half ? scaling.scale : cast(scaling.scale, DType::f32);
    const Values parts = {widen_narrow(codes), widen_narrow(scaling.zero_point), scale};
    return stored_if_weight(to(decode(parts, bits == 0 ? width : bits), dtype));
  }
  const DType exact = codes.dtype() == DType::i32 ? DType::i32 : DType::f32;
  const Value offset = to(cast(codes, exact) - cast(scaling.zero_point, exact), DType::f32);
  return stored_if_weight(to(offset * cast(scaling.scale, DType::f32), dtype));
}

bool is_decoding(const Node& node) {
  return node.prim == Prim::composite && node.attributes.text("name") == kDecoding;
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

Value integer_matmul(Value a, Value a_zero, Value b, Value b_zero) {
  return matmul(decode({a, a_zero}, 8), decode({b, b_zero}, 8));
}

Value integer_convolve(Value x, Value x_zero, Value weight, Value weight_zero,
                       const prims::ConvolutionGeometry& geometry, int64_t groups) {
  return convolve(decode({x, x_zero}, 8), decode({weight, weight_zero}, 8), {}, geometry, groups);
}

}  // namespace tensmith::ops
