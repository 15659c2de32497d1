// Fourier transforms, window functions and mel filters. ONNX keeps the parts of a complex number in
// a last axis of size 2, and a real signal has a last axis of size 1.

#include <numbers>
#include <optional>

#include "frontend/onnx/element_type.h"
#include "frontend/onnx/operands.h"
#include "frontend/onnx/run_time_axes.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/complex.h"
#include "ops/fourier.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// Without the axis of the parts. It is real only if that axis is known to be of size 1.
Value signal_of(Value parts) {
  require_rank_from(parts, 2);
  const Expr count = parts.size(-1);
  require(parts.graph(), min(is_at_most(1, count), is_at_most(count, 2)), [&] {
    return concat("the last axis of a signal must be of size 1 or 2, but it is ",
                  to_string(parts.type()));
  });
  if (count == 1) return squeeze(widen(parts), {-1});
  return view_as_complex(pad(widen(parts), {0, 2 - count}));
}

Value parts_of(Value signal, DType dtype) {
  return to(is_complex(signal.dtype()) ? view_as_real(signal) : unsqueeze(signal, -1), dtype);
}

Value spectrum_of(Value signal, int64_t axis, bool onesided) {
  if (onesided && !is_complex(signal.dtype())) {
    return real_fourier_transform(signal, axis, FourierScale::none);
  }
  const Value whole = fourier_transform(signal, axis, FourierScale::none);
  return onesided ? narrow(whole, axis, 0, floor_div(signal.size(axis), 2) + 1) : whole;
}

Value transform_along(Operation& op, Value signal, int64_t axis) {
  const bool inverse = op.flag("inverse");
  const bool onesided = op.flag("onesided");
  const Expr size = signal.size(axis);
  Expr length = inverse && onesided ? 2 * (size - 1) : size;
  if (const OptionalValue given = op.optional_input(1)) {
    length = single_integer(*given, 1, "dft_length");
  }
  if (inverse && onesided) {
    return inverse_real_fourier_transform(signal, axis, length, FourierScale::length);
  }
  Exprs amounts(2 * (signal.rank() - axis));
  amounts.back() = length - size;
  signal = pad(signal, amounts);
  return inverse ? fourier_transform(signal, axis, FourierScale::length, true)
                 : spectrum_of(signal, axis, onesided);
}

// Axes count as in the input, whose last axis holds the parts.
Value lower_dft(Operation& op) {
  const Value x = float_input(op);
  const Value signal = signal_of(x);
  const OptionalValue given = op.opset() >= 20 ? op.optional_input(2) : std::nullopt;
  if (given && run_time_list(op, 2, "the axis")) {
    const Value axis = wrap_indices(as_scalar(*given, "the axis"), x.rank());
    require_all(axis >= 0, [&] { return concat("the axis is out of range for rank ", x.rank()); });
    const Value result = transform_along(op, isolate_axis(signal, axis), 1);
    return parts_of(rejoin_axis(result, signal, axis), x.dtype());
  }
  int64_t axis = op.opset() < 20 ? op.integer("axis", 1) : -2;
  if (given) axis = constant_ints(as_scalar(*given, "the axis")).front();
  axis = existing_axis(x, axis);
  if (axis == signal.rank()) fail("cannot transform the last axis, which holds the complex parts");
  return parts_of(transform_along(op, signal, axis), x.dtype());
}
ONNX_OP(DFT, lower_dft);

// [batch, frames, length]
Value frames_of(Value signal, const Expr& length, const Expr& step) {
  require(signal.graph(), is_at_most(length, signal.size(1)), [&] {
    return concat("a frame of ", to_string(length), " does not fit the signal ",
                  to_string(signal.type()));
  });
  if (step.is_constant()) return unfold(signal, 1, length, step.constant());
  const Value starts = prims::iota(signal.graph(), floor_div(signal.size(1) - length, step) + 1);
  return take_axis(signal, 1, unsqueeze(starts * step, 1) + prims::iota(signal.graph(), length));
}

Value lower_stft(Operation& op) {
  const Value x = float_input(op);
  // PyTorch exports a real signal without the last axis.
  const Value signal = x.rank() == 2 ? widen(x) : signal_of(x);
  if (signal.rank() != 2) fail("expected a signal of rank 3, but got ", to_string(x.type()));
  const OptionalValue window = op.optional_input(2);
  Expr length = window ? window->type().element_count() : signal.size(1);
  if (const OptionalValue given = op.optional_input(3)) {
    length = single_integer(*given, 1, "frame_length");
  }
  Value frames = frames_of(signal, length, single_integer(op.input(1), 1, "frame_step"));
  if (window) frames = frames * conform(widen(of_one_type({x, *window})[1]), {length}, "a window");
  return parts_of(spectrum_of(frames, 2, op.flag("onesided", true)), x.dtype());
}
ONNX_OP(STFT, lower_stft);

// a - b cos(t) + c cos(2t), over one period.
Value cosine_window(Operation& op, double a, double b, double c) {
  const Expr size = single_integer(op.input(0), 0, "the size");
  const Value period =
      full(op.graph(), {}, op.flag("periodic", true) ? size : size - 1, DType::f64);
  const Value t = to(prims::iota(op.graph(), size), DType::f64) * (2 * std::numbers::pi) / period;
  Value window = a - b * ops::cos(t);
  if (c != 0) window = window + c * ops::cos(2 * t);
  return to(window, element_type(op.integer("output_datatype", 1)));
}
ONNX_OP(HannWindow, [](Operation& op) { return cosine_window(op, 0.5, 0.5, 0); });
ONNX_OP(HammingWindow, [](Operation& op) { return cosine_window(op, 25.0 / 46, 21.0 / 46, 0); });
ONNX_OP(BlackmanWindow, [](Operation& op) { return cosine_window(op, 0.42, 0.5, 0.08); });

// Triangles, whose corners are evenly spaced in mels and then rounded down to frequency bins.
Value lower_mel_weight_matrix(Operation& op) {
  Graph& graph = op.graph();
  const Expr bands = single_integer(op.input(0), 0, "num_mel_bins");
  const Expr length = single_integer(op.input(1), 0, "dft_length");
  const auto number = [&](size_t position, std::string_view what) {
    return to(as_scalar(op.input(position), what), DType::f64);
  };
  const auto counting = [&](const Expr& size) { return to(prims::iota(graph, size), DType::f64); };
  // The scale's factor cancels out, so the natural logarithm serves.
  constexpr double kBreakHertz = 700;
  const Value low = ops::log1p(number(3, "lower_edge_hertz") / kBreakHertz);
  const Value high = ops::log1p(number(4, "upper_edge_hertz") / kBreakHertz);
  const Value hertz =
      kBreakHertz * ops::expm1(low + counting(bands + 2) * ((high - low) / (bands + 2)));
  const Value corners = ops::floor(hertz * (length + 1) / number(2, "sample_rate"));

  const Value bins = unsqueeze(counting(floor_div(length, 2) + 1), 1);
  const Value left = narrow(corners, 0, 0, bands);
  const Value peak = narrow(corners, 0, 1, bands);
  const Value right = narrow(corners, 0, 2, bands);
  const Value slope =
      where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak));
  const Value weights = where(eq(bins, peak), 1, where((bins > left) & (bins < right), slope, 0));
  return to(weights, element_type(op.integer("output_datatype", 1)));
}
ONNX_OP(MelWeightMatrix, lower_mel_weight_matrix);

}  // namespace
}  // namespace tensmith::onnx
