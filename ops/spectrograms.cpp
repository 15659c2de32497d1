// Window functions, and the short-time Fourier transform with its inverse.
#include <cmath>
#include <numbers>
#include <string>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/fourier.h"
#include "ops/logic.h"
#include "ops/padding.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/special.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// `profile` of positions from -1 to 1. A periodic window leaves out the last of one more position.
Value window_from(Graph& graph, const Expr& length, bool periodic, OptionalDType given,
                  absl::FunctionRef<Value(Value)> profile) {
  const DType dtype = given.value_or(default_float);
  if (!is_float(dtype)) fail("a window needs a floating-point type, but got ", to_string(dtype));
  require_sizes(graph, {length});
  const Expr span = periodic ? length : length - 1;
  const Value positions = to(2 * prims::iota(graph, length) - span, DType::f64) / span;
  return to(where(full(graph, {}, is_equal(length, 1)), 1, profile(positions)), dtype);
}

Value hamming_window(Graph& graph, const Expr& length, bool periodic, double alpha, double beta,
                     OptionalDType dtype) {
  return window_from(graph, length, periodic, dtype,
                     [&](Value t) { return alpha + beta * cos(std::numbers::pi * t); });
}

Value hann_window(Graph& graph, const Expr& length, bool periodic, OptionalDType dtype) {
  return hamming_window(graph, length, periodic, 0.5, 0.5, dtype);
}

Value hamming_window_of(Graph& graph, const Expr& length, bool periodic, double alpha,
                        OptionalDType dtype) {
  return hamming_window(graph, length, periodic, alpha, 0.46, dtype);
}

Value plain_hamming_window(Graph& graph, const Expr& length, bool periodic, OptionalDType dtype) {
  return hamming_window_of(graph, length, periodic, 0.54, dtype);
}

Value blackman_window(Graph& graph, const Expr& length, bool periodic, OptionalDType dtype) {
  return window_from(graph, length, periodic, dtype, [](Value t) {
    return 0.42 + 0.5 * cos(std::numbers::pi * t) + 0.08 * cos(2 * std::numbers::pi * t);
  });
}

Value bartlett_window(Graph& graph, const Expr& length, bool periodic, OptionalDType dtype) {
  return window_from(graph, length, periodic, dtype, [](Value t) { return 1 - abs(t); });
}

// I0(beta sqrt(1 - t^2)) / I0(beta), in a form that does not overflow.
Value kaiser_window(Graph& graph, const Expr& length, bool periodic, double beta,
                    OptionalDType dtype) {
  return window_from(graph, length, periodic, dtype, [&](Value t) {
    const Value peak = full(graph, {}, std::abs(beta), DType::f64);
    const Value x = peak * sqrt((1 - t) * (1 + t));
    return i0e(x) / i0e(peak) * exp(x - peak);
  });
}

Value plain_kaiser_window(Graph& graph, const Expr& length, bool periodic, OptionalDType dtype) {
  return kaiser_window(graph, length, periodic, 12, dtype);
}

template <auto window>
Value periodic_window(Graph& graph, const Expr& length, OptionalDType dtype) {
  return window(graph, length, true, dtype);
}

#define WINDOW_SCHEMA(name, parameters) name "(int window_length, " parameters TENSOR_OPTIONS ")"
ATEN_OP(periodic_window<hann_window>, WINDOW_SCHEMA("hann_window", ""));
ATEN_OP(periodic_window<plain_hamming_window>, WINDOW_SCHEMA("hamming_window", ""));
ATEN_OP(periodic_window<blackman_window>, WINDOW_SCHEMA("blackman_window", ""));
ATEN_OP(periodic_window<bartlett_window>, WINDOW_SCHEMA("bartlett_window", ""));
ATEN_OP(periodic_window<plain_kaiser_window>, WINDOW_SCHEMA("kaiser_window", ""));
ATEN_OP(hann_window, WINDOW_SCHEMA("hann_window.periodic", "bool periodic, "));
ATEN_OP(plain_hamming_window, WINDOW_SCHEMA("hamming_window.periodic", "bool periodic, "));
ATEN_OP(blackman_window, WINDOW_SCHEMA("blackman_window.periodic", "bool periodic, "));
ATEN_OP(bartlett_window, WINDOW_SCHEMA("bartlett_window.periodic", "bool periodic, "));
ATEN_OP(plain_kaiser_window, WINDOW_SCHEMA("kaiser_window.periodic", "bool periodic, "));
ATEN_OP(hamming_window_of,
        WINDOW_SCHEMA("hamming_window.periodic_alpha", "bool periodic, float alpha, "));
ATEN_OP(hamming_window, WINDOW_SCHEMA("hamming_window.periodic_alpha_beta",
                                      "bool periodic, float alpha, float beta, "));
ATEN_OP(kaiser_window, WINDOW_SCHEMA("kaiser_window.beta", "bool periodic, float beta, "));

// How a signal is cut into frames.
struct Framing {
  Framing(int64_t n_fft, std::optional<int64_t> hop_length, std::optional<int64_t> win_length)
      : length(n_fft),
        hop(hop_length.value_or(n_fft / 4)),
        window_length(win_length.value_or(n_fft)) {
    if (hop <= 0) fail("expected hop_length > 0, but got ", hop);
    if (window_length <= 0 || window_length > length) {
      fail("expected 0 < win_length <= n_fft, but got ", window_length, " and ", length);
    }
  }

  // In the middle of a frame. The default is a rectangle.
  Value centered(OptionalValue window, Value signal) const {
    const int64_t margin = length - window_length;
    return pad(window ? conform(*window, {window_length}, "a window")
                      : ones(signal.graph(), {window_length}, real_type(signal.dtype())),
               {margin / 2, margin - margin / 2});
  }

  int64_t length, hop, window_length;
};

FourierScale scale_of_frames(bool normalized, FourierScale otherwise) {
  return normalized ? FourierScale::root_of_length : otherwise;
}

Value stft(Value x, int64_t n_fft, std::optional<int64_t> hop_length,
           std::optional<int64_t> win_length, OptionalValue window, bool center,
           const std::string& pad_mode, bool normalized, std::optional<bool> onesided,
           std::optional<bool> return_complex, std::optional<bool> align_to_window) {
  require_inexact(x, "take the short-time Fourier transform of");
  if (x.rank() != 1 && x.rank() != 2) {
    fail("cannot cut ", to_string(x.type()), " into frames: it needs one or two axes");
  }
  const Framing framing(n_fft, hop_length, win_length);
  const bool complex_signal = is_complex(x.dtype()) || (window && is_complex(window->dtype()));
  if (!return_complex && !complex_signal) fail("stft of a real signal needs return_complex");
  if (complex_signal && onesided.value_or(false)) {
    fail("cannot give a one-sided spectrum if the window or the input is complex");
  }
  if (center && align_to_window) fail("stft takes align_to_window only if center is False");

  if (center || align_to_window.value_or(false)) {
    const int64_t margin = (center ? n_fft : n_fft - framing.window_length) / 2;
    x = select(pad(unsqueeze(x, 0), {margin, margin}, pad_mode), 0, 0);
  }
  const Value frames = unfold(x, -1, n_fft, framing.hop) * framing.centered(window, x);
  const FourierScale scale = scale_of_frames(normalized, FourierScale::none);
  const Value spectra =
      transpose(onesided.value_or(!complex_signal) ? real_fourier_transform(frames, -1, scale)
                                                   : fourier_transform(frames, -1, scale),
                -1, -2);
  return return_complex.value_or(true) ? spectra : view_as_real(spectra);
}
#define STFT_FRAMING \
  "(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, "
#define STFT_OPTIONS                                                        \
  "bool normalized=False, bool? onesided=None, bool? return_complex=None, " \
  "bool? align_to_window=None)"
ATEN_OP(stft,
        "stft.center" STFT_FRAMING "bool center=True, str pad_mode=\"reflect\", " STFT_OPTIONS);
ATEN_OP(
    [](Value x, int64_t n_fft, std::optional<int64_t> hop_length, std::optional<int64_t> win_length,
       OptionalValue window, bool normalized, std::optional<bool> onesided,
       std::optional<bool> return_complex, std::optional<bool> align_to_window) {
      return stft(x, n_fft, hop_length, win_length, window, false, "constant", normalized, onesided,
                  return_complex, align_to_window);
    },
    "stft" STFT_FRAMING STFT_OPTIONS);

// Adds up frames [..., count, length] that start `hop` apart. Each frame is cut into pieces of that
// size, and reading padded rows as shorter ones moves the j-th pieces of all frames j places on.
Value overlap_and_add(Value frames, int64_t hop) {
  const Expr count = frames.size(-2), length = frames.size(-1);
  const Expr pieces = ceil_div(length, hop);
  const Value cut = unflatten(pad(frames, {0, pieces * hop - length}), -1, {pieces, hop});
  const Value rows = flatten(pad(transpose(cut, -2, -3), {0, 0, 0, pieces}), -3, -2);
  const Expr places = count + pieces - 1;
  const Value skewed = unflatten(narrow(rows, -2, 0, pieces * places), -2, {pieces, places});
  return narrow(flatten(sum(skewed, {-3}), -2, -1), -1, 0, length + hop * (count - 1));
}

Value istft(Value x, int64_t n_fft, std::optional<int64_t> hop_length,
            std::optional<int64_t> win_length, OptionalValue window, bool center, bool normalized,
            std::optional<bool> onesided, const std::optional<Expr>& length, bool return_complex) {
  Graph& graph = x.graph();
  if (!is_complex(x.dtype()) || (x.rank() != 2 && x.rank() != 3)) {
    fail("istft takes a complex tensor of two or three axes, but got ", to_string(x.type()));
  }
  const Framing framing(n_fft, hop_length, win_length);
  if (framing.hop > framing.window_length) {
    fail("expected hop_length <= win_length, but got ", framing.hop, " and ",
         framing.window_length);
  }
  if (return_complex ? onesided.value_or(false) : window && is_complex(window->dtype())) {
    fail("istft cannot give a complex signal from a one-sided spectrum, nor a real one through a ",
         "complex window");
  }
  require(graph, is_at_most(1, x.type().element_count()),
          [] { return "cannot invert an empty spectrogram"; });
  const Expr is_half = is_equal(x.size(-2), n_fft / 2 + 1), is_whole = is_equal(x.size(-2), n_fft);
  const bool may_be_half = !return_complex && onesided.value_or(true);
  require(graph, max(may_be_half ? is_half : 0, onesided.value_or(false) ? 0 : is_whole), [&] {
    return concat("the frequencies of ", to_string(x.type()), " do not fit n_fft = ", n_fft);
  });

  const FourierScale scale = scale_of_frames(normalized, FourierScale::length);
  const Value spectra = transpose(x, -1, -2);
  const Value frames =
      return_complex
          ? fourier_transform(restate_axis(spectra, x.rank() - 1, n_fft), -1, scale, true)
          : inverse_real_fourier_transform(spectra, -1, n_fft, scale);
  const Value weights = framing.centered(window, x);
  const Expr start = center ? n_fft / 2 : 0;
  const Expr wanted = length.value_or(n_fft + framing.hop * (x.size(-1) - 1) - 2 * start);
  require_sizes(graph, {wanted});
  const auto signal_of = [&](Value parts) {
    return slice(overlap_and_add(parts, framing.hop), -1, start, start + wanted);
  };
  const Value envelope = signal_of(broadcast_to(weights * weights, {x.size(-1), n_fft}));
  require(graph, prims::bind(~any(abs(detach(envelope)) < 1e-11), {0, 1}),
          [] { return "cannot invert the spectrogram: the windows overlap to 0 somewhere"; });
  const Value signal = signal_of(frames * weights) / envelope;
  return restate_axis(pad(signal, {0, wanted - signal.size(-1)}), signal.rank() - 1, wanted);
}
ATEN_OP(istft, "istft" STFT_FRAMING
               "bool center=True, bool normalized=False, bool? onesided=None, int? length=None, "
               "bool return_complex=False)");

}  // namespace
}  // namespace tensmith::ops
