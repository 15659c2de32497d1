// The fake quantization of quantization-aware training, whose scale follows moving averages of the
// least and the greatest element.
#include <cstdlib>
#include <span>

#include "ir/error.h"
#include "ops/code_blocks.h"
#include "ops/derivatives.h"
#include "ops/fake_quantization.h"
#include "ops/hidden_writes.h"
#include "ops/ops.h"
#include "ops/quantization.h"
#include "ops/registration.h"

namespace tensmith::ops {
namespace {

// PyTorch keeps scales among the normal numbers of f16.
constexpr double kLeastObservedScale = 6.1e-5F;
constexpr double kScaleOfNoRange = 0.1F;

// From f32 vectors. The steps are f32 or f64 as in PyTorch, since a zero point often is a tie.
Scaling observed_scaling(Value low, Value high, const Bounds& levels, bool is_symmetric) {
  const auto precise = [](Value x) { return to(x, DType::f64); };
  const auto ratio = [&](Value x, int64_t count) { return to(precise(x) / count, DType::f32); };
  const int64_t steps = levels.high - levels.low;
  const Value is_centred = (low < 0) & (high > 0) & is_symmetric;
  const int64_t above = steps / 2;
  const Value step = maximum(ratio(-low, above + 1), ratio(high, above));
  low = where(is_centred, step * -(above + 1), minimum(low, 0));
  high = where(is_centred, step * above, maximum(high, 0));

  Value scale = ratio(precise(high) - precise(low), steps);
  scale = where(isinf(1 / scale), kScaleOfNoRange, scale);
  // A range that is too narrow grows to fit the least scale.
  const Value growth = where(scale < kLeastObservedScale, kLeastObservedScale / scale, 1);
  scale = maximum(scale, kLeastObservedScale);
  const Value from_low = precise(low * growth) / precise(scale);
  const Value from_high = precise(high * growth) / precise(scale);
  const Value level =
      where(abs(from_low) + std::abs(levels.low) < abs(from_high) + std::abs(levels.high),
            levels.low - from_low, levels.high - from_high);
  const Value zero = where(is_centred, static_cast<double>(levels.low + levels.high) / 2, level);
  return {scale, round(clamp(zero, levels.low, levels.high))};
}

// The arguments that all forms of the operator take.
struct Observer {
  Value x, is_observing, is_quantizing;
  Value low, high, scale, zero_point;
  double share;
  int64_t least, most, axis;
  bool is_per_channel, is_symmetric;

  static Value is_set(Value flag) { return ne(reshape(flag, {}), 0); }

  // Its tensors as they are after this call, in the order of the arguments.
  Values updated() const {
    require_float(x, "quantize");
    if (least >= most) fail("quant_min ", least, " is not below quant_max ", most);
    const Value input = to(detach(x), DType::f32);
    const Value rows = is_per_channel ? flatten(unsqueeze(movedim(input, {axis}, {0}), -1), 1)
                                      : unsqueeze(flatten(input), 0);
    const auto as_vector = [&](Value stored) {
      require(x.graph(), is_equal(stored.type().element_count(), rows.size(0)), [&] {
        return concat("an observer of ", to_string(x.type()), " holds ", to_string(stored.type()),
                      "; call the model once before exporting it, which gives that its size");
      });
      return prims::reshape(detach(stored), {rows.size(0)});
    };
    const auto average = [&](Value stored, Value present) {
      const Value old = to(as_vector(stored), DType::f32);
      const Value moved = where(isinf(old), present, old + (present - old) * share);
      return where(is_set(is_observing), moved, old);
    };
    const Value new_low = average(low, amin(rows, {1}));
    const Value new_high = average(high, amax(rows, {1}));
    const Scaling chosen =
        observed_scaling(new_low, new_high, {.low = least, .high = most}, is_symmetric);
    const auto like = [](Value stored, Value vector) {
      return prims::reshape(to(vector, stored.dtype()), stored.shape());
    };
    const auto if_quantizing = [&](Value stored, Value vector) {
      return like(stored,
                  where(is_set(is_quantizing), to(vector, stored.dtype()), as_vector(stored)));
    };
    return {like(low, new_low), like(high, new_high), if_quantizing(scale, chosen.scale),
            if_quantizing(zero_point, chosen.zero_point)};
  }

  // The output and its mask.
  Values quantized(Value scales, Value zero_points) const {
    const CodeBlocks blocks = is_per_channel ? CodeBlocks::channels(x, axis) : CodeBlocks::whole(x);
    const Values results = fake_quantize(x, blocks.spread(scales, "scales"),
                                         blocks.spread(zero_points, "zero points"), least, most);
    return {where(is_set(is_quantizing), results[0], x), results[1] | ~is_set(is_quantizing)};
  }
};

// `function` of the arguments, which come as an Observer.
template <auto function>
auto call_observer(Value x, Value is_observing, Value is_quantizing, Value low, Value high,
                   Value scale, Value zero_point, double share, int64_t least, int64_t most,
                   int64_t axis, bool is_per_channel, bool is_symmetric) {
  return function(Observer{x, is_observing, is_quantizing, low, high, scale, zero_point, share,
                           least, most, axis, is_per_channel, is_symmetric});
}

// `take_observer_writes` has updated the arguments of these two.
Values observed_with_mask(const Observer& observer) {
  return observer.quantized(observer.scale, observer.zero_point);
}
Value observed(const Observer& observer) { return observed_with_mask(observer)[0]; }

Values observed_with_updates(const Observer& observer) {
  const Values updated = observer.updated();
  const Values results = observer.quantized(updated[2], updated[3]);
  return {results[0], results[1], updated[0], updated[1], updated[2], updated[3]};
}

#define OBSERVER(tensors)                                                \
  "(Tensor self, Tensor observer_on, Tensor fake_quant_on, " tensors     \
  ", float averaging_const, int quant_min, int quant_max, int ch_axis, " \
  "bool per_row_fake_quant=False, bool symmetric_quant=False)"
#define WRITING_OBSERVER \
  OBSERVER(              \
      "Tensor(a!) running_min, Tensor(b!) running_max, Tensor(c!) scale, Tensor(d!) zero_point")
ATEN_OP(call_observer<observed>, "fused_moving_avg_obs_fake_quant" WRITING_OBSERVER);
ATEN_OP(call_observer<observed_with_mask>, "_fused_moving_avg_obs_fq_helper" WRITING_OBSERVER);
ATEN_OP(call_observer<observed_with_updates>,
        "_fused_moving_avg_obs_fq_helper_functional" OBSERVER(
            "Tensor running_min, Tensor running_max, Tensor scale, Tensor zero_point"));

std::vector<HiddenWrite> take_observer_writes(Graph& graph, const Schema& /*schema*/,
                                              Arguments& arguments) {
  constexpr size_t kFirstWritten = 3;
  constexpr size_t kFirstUpdate = 2;
  const Values results = find_operator("aten._fused_moving_avg_obs_fq_helper_functional.default")
                             ->call(graph, arguments, {});
  std::vector<HiddenWrite> writes;
  for (const Value update : std::span(results).subspan(kFirstUpdate)) {
    writes.push_back({kFirstWritten + writes.size(), update});
    arguments[writes.back().position] = {update};
  }
  return writes;
}
HIDDEN_WRITES(take_observer_writes, "aten.fused_moving_avg_obs_fake_quant.default",
              "aten._fused_moving_avg_obs_fq_helper.default");

}  // namespace
}  // namespace tensmith::ops
