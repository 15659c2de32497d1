#include "ops/fourier.h"

#include <string>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// The routine takes this many sequences at once, up to this length.
constexpr int64_t kSequencesInLanes = 8;
constexpr int64_t kLongestInLanes = 4096;
constexpr int64_t kFourierCyclesPerElement = 6;

// One transform along one axis. A real one is along the last.
struct FourierStep {
  bool real, inverse;
  FourierScale scale;
  int64_t axis;  // from the end
  Expr length;

  static FourierStep of(const Attributes& attributes) {
    return {attributes.integer("real") != 0, attributes.integer("inverse") != 0,
            static_cast<FourierScale>(attributes.integer("scale")), attributes.integer("axis"),
            attributes.expr("length")};
  }
  Attributes attributes() const {
    return {{"real", Expr(real)},
            {"inverse", Expr(inverse)},
            {"scale", Expr(static_cast<int64_t>(scale))},
            {"axis", Expr(axis)},
            {"length", length}};
  }
};

// In complex numbers. A length with a large prime factor needs four arrays of up to 2.7 times that
// length; any other needs one of its own length. The rest is for tables and for the lanes.
Expr fourier_scratch(const Expr& length) {
  int64_t rest = length.is_constant() ? length.constant() : 0;
  for (const int factor : {2, 3, 5, 7}) {
    while (rest > 1 && rest % factor == 0) rest /= factor;
  }
  return (rest == 1 ? 4 : 14) * length + 40 * min(length, kLongestInLanes) + 16384;
}

Value call_fourier_routine(Value x, const FourierStep& step) {
  const int64_t axis = x.rank() + step.axis;
  const DType pairs = complex_type(x.dtype());
  Type result = x.type();
  if (step.real) {
    result = {
        step.inverse ? real_type(pairs) : pairs,
        with_size(x.shape(), axis, step.inverse ? step.length : floor_div(step.length, 2) + 1)};
  }
  const Expr outer = product(sizes_between(x, 0, axis));
  const Expr inner = product(sizes_between(x, axis + 1, x.rank()));
  const Expr group = select(is_less(kLongestInLanes, step.length), 1, kSequencesInLanes);
  const RoutineCall call = {
      .name = "fft",
      .integers = {pairs == DType::c128, step.real, step.inverse, static_cast<int64_t>(step.scale),
                   outer, step.length, inner, group},
      .tasks = select(is_equal(inner, 1), ceil_div(outer, group), outer * ceil_div(inner, group)),
      .scratch = fourier_scratch(step.length) * (bit_width(pairs) / 8),
      .cycles = kFourierCyclesPerElement * result.element_count()};
  return prims::routine(call, {x}, {result})[0];
}

Value take_fourier_step(Value x, const FourierStep& step) {
  return prims::composite("fft", {x}, step.attributes(), [&](const Values& inner) {
    return Values{call_fourier_routine(inner[0], step)};
  })[0];
}

// The adjoint goes the other way at the same scale. In a real transform, each frequency but the
// first and the middle one stands for its mirror image too.
Tangents fourier_adjoint(const Application& at, const Tangents& cotangents,
                         const std::vector<bool>& /*wanted*/) {
  FourierStep step = FourierStep::of(at.attributes);
  step.inverse = !step.inverse;
  const Value cotangent = only(cotangents);
  if (!step.real) return {take_fourier_step(cotangent, step)};
  const Value frequency = prims::iota(cotangent.graph(), floor_div(step.length, 2) + 1);
  const Value mirrored = (frequency > 0) & (2 * frequency < step.length);
  if (step.inverse) return {take_fourier_step(cotangent * where(mirrored, 0.5, 1.0), step)};
  return {take_fourier_step(cotangent, step) * where(mirrored, 2.0, 1.0)};
}
DERIVATIVE(
    "fft",
    [](const Application& at, const Tangents& tangents) {
      return Tangents{take_fourier_step(only(tangents), FourierStep::of(at.attributes))};
    },
    fourier_adjoint);

Value fourier_input(Value x) {
  if (x.dtype() == DType::f16 || x.dtype() == DType::bf16) {
    fail("cannot take the Fourier transform of ", to_string(x.type()), ": convert it to f32");
  }
  return to(x, float_type(x.dtype()));
}

Value complex_fourier_input(Value x) { return to(fourier_input(x), complex_type(x.dtype())); }

void require_transform_length(Graph& graph, const Expr& length) {
  require(graph, is_at_most(1, length), [&] {
    return concat("invalid number of data points (", to_string(length),
                  "): a Fourier transform needs 1 or more");
  });
}

// Cuts the axis, or appends zeros.
Value with_length(Value x, int64_t axis, const Expr& length) {
  if (x.size(axis) == length) return x;
  const Expr kept = min(length, x.size(axis));
  return restate_axis(pad_axis(prims::slice_axis(x, axis, 0, kept), axis, 0, length - kept), axis,
                      length);
}

// Several axes

// The axes of a transform, and its length along each. The last of a real transform is halved.
struct FourierAxes {
  Ints dims;
  Exprs lengths;
};

enum class FourierKind : uint8_t { complex, from_real, to_real };

Value transform_axes(FourierKind kind, Value x, const FourierAxes& axes, FourierScale scale,
                     bool inverse) {
  const size_t count = axes.dims.size();
  if (count == 0 && kind != FourierKind::complex) {
    fail("a real Fourier transform needs at least one axis");
  }
  for (const Expr& length : axes.lengths) require_transform_length(x.graph(), length);
  const size_t complex_axes = kind == FourierKind::complex ? count : count - 1;
  for (size_t i = 0; i < count; ++i) {
    const bool halved = kind == FourierKind::to_real && i == complex_axes;
    x = with_length(x, axes.dims[i], halved ? floor_div(axes.lengths[i], 2) + 1 : axes.lengths[i]);
  }
  // Between a real signal and its spectrum, the other direction only conjugates the spectrum.
  const bool conjugates = kind != FourierKind::complex && inverse != (kind == FourierKind::to_real);
  if (kind == FourierKind::from_real) {
    x = real_fourier_transform(x, axes.dims.back(), scale);
    if (conjugates) x = conj(x);
  }
  x = complex_fourier_input(x);
  for (size_t i = complex_axes; i-- > 0;) x = fourier_transform(x, axes.dims[i], scale, inverse);
  if (kind != FourierKind::to_real) return x;
  return inverse_real_fourier_transform(conjugates ? conj(x) : x, axes.dims.back(),
                                        axes.lengths.back(), scale);
}

// A length of -1 is the default one. Without axes, the lengths are those of the last ones.
FourierAxes choose_axes(FourierKind kind, Value x, const std::optional<Exprs>& lengths,
                        const std::optional<Ints>& dims) {
  const int64_t count = lengths ? std::ssize(*lengths) : x.rank();
  if (!dims && count > x.rank()) {
    fail("cannot transform ", count, " axes of ", to_string(x.type()));
  }
  FourierAxes axes = {dims.value_or(axis_range(x.rank() - count, x.rank()))};
  if (lengths && lengths->size() != axes.dims.size()) {
    fail("cannot transform ", axes.dims.size(), " axes with ", count, " lengths");
  }
  wrap_axes(axes.dims, x.rank());
  for (size_t i = 0; i < axes.dims.size(); ++i) {
    const int64_t axis = axes.dims[i] = existing_axis(x, axes.dims[i]);
    const bool halved = kind == FourierKind::to_real && i + 1 == axes.dims.size();
    const Expr whole = halved ? 2 * (x.size(axis) - 1) : x.size(axis);
    axes.lengths.push_back(lengths && (*lengths)[i] != -1 ? (*lengths)[i] : whole);
  }
  return axes;
}

FourierScale scale_named(const std::optional<std::string>& norm, bool inverse) {
  const std::string name = norm.value_or("backward");
  if (name == "ortho") return FourierScale::root_of_length;
  if (name != "backward" && name != "forward") {
    fail("expected the normalization 'backward', 'forward' or 'ortho', but got '", name, "'");
  }
  return inverse == (name == "backward") ? FourierScale::length : FourierScale::none;
}

template <FourierKind kind, bool inverse>
Value fftn(Value x, const std::optional<Exprs>& lengths, const std::optional<Ints>& dims,
           const std::optional<std::string>& norm) {
  return transform_axes(kind, x, choose_axes(kind, x, lengths, dims), scale_named(norm, inverse),
                        inverse);
}

template <FourierKind kind, bool inverse>
Value fft(Value x, const std::optional<Expr>& length, int64_t dim,
          const std::optional<std::string>& norm) {
  if (length) require_transform_length(x.graph(), *length);
  return fftn<kind, inverse>(x, Exprs{length.value_or(-1)}, Ints{dim}, norm);
}

#define FFT_OF_ONE_AXIS(name) \
  "fft_" name "(Tensor self, SymInt? n=None, int dim=-1, str? norm=None)"
#define FFT_OF_SEVERAL_AXES(name)                                                       \
  "fft_" name "2(Tensor self, SymInt[1]? s=None, int[1] dim=[-2, -1], str? norm=None)", \
      "fft_" name "n(Tensor self, SymInt[1]? s=None, int[1]? dim=None, str? norm=None)"
ATEN_OP(fft<FourierKind::complex, false>, FFT_OF_ONE_AXIS("fft"));
ATEN_OP(fft<FourierKind::complex, true>, FFT_OF_ONE_AXIS("ifft"));
ATEN_OP(fft<FourierKind::from_real, false>, FFT_OF_ONE_AXIS("rfft"));
ATEN_OP(fft<FourierKind::from_real, true>, FFT_OF_ONE_AXIS("ihfft"));
ATEN_OP(fft<FourierKind::to_real, false>, FFT_OF_ONE_AXIS("hfft"));
ATEN_OP(fft<FourierKind::to_real, true>, FFT_OF_ONE_AXIS("irfft"));
ATEN_OP(fftn<FourierKind::complex, false>, FFT_OF_SEVERAL_AXES("fft"));
ATEN_OP(fftn<FourierKind::complex, true>, FFT_OF_SEVERAL_AXES("ifft"));
ATEN_OP(fftn<FourierKind::from_real, false>, FFT_OF_SEVERAL_AXES("rfft"));
ATEN_OP(fftn<FourierKind::from_real, true>, FFT_OF_SEVERAL_AXES("ihfft"));
ATEN_OP(fftn<FourierKind::to_real, false>, FFT_OF_SEVERAL_AXES("hfft"));
ATEN_OP(fftn<FourierKind::to_real, true>, FFT_OF_SEVERAL_AXES("irfft"));

FourierScale scale_numbered(int64_t normalization) {
  if (normalization < 0 || normalization > 2) {
    fail("expected a normalization from 0 to 2, but got ", normalization);
  }
  return static_cast<FourierScale>(normalization);
}

Value fft_c2c(Value x, const Ints& dims, int64_t normalization, bool forward) {
  constexpr FourierKind kKind = FourierKind::complex;
  return transform_axes(kKind, x, choose_axes(kKind, x, {}, dims), scale_numbered(normalization),
                        !forward);
}
ATEN_OP(fft_c2c, "_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward)");

Value fft_r2c(Value x, const Ints& dims, int64_t normalization, bool onesided) {
  const FourierKind kind = onesided ? FourierKind::from_real : FourierKind::complex;
  return transform_axes(kind, x, choose_axes(kind, x, {}, dims), scale_numbered(normalization),
                        false);
}
ATEN_OP(fft_r2c, "_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided)");

Value fft_c2r(Value x, const Ints& dims, int64_t normalization, const Expr& last_length) {
  FourierAxes axes = choose_axes(FourierKind::to_real, x, {}, dims);
  if (!dims.empty()) axes.lengths.back() = last_length;
  return transform_axes(FourierKind::to_real, x, axes, scale_numbered(normalization), true);
}
ATEN_OP(fft_c2r, "_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size)");

// Frequencies

template <bool inverse>
Value fftshift(Value x, const std::optional<Ints>& given) {
  const Ints dims = given.value_or(axis_range(0, x.rank()));
  if (dims.empty()) fail("cannot shift the frequencies of no axis");
  Exprs shifts;
  for (const int64_t dim : dims) {
    shifts.push_back(floor_div(x.size(existing_axis(x, dim)) + (inverse ? 1 : 0), 2));
  }
  return roll(x, shifts, dims);
}
ATEN_OP(fftshift<false>, "fft_fftshift(Tensor self, int[1]? dim=None)");
ATEN_OP(fftshift<true>, "fft_ifftshift(Tensor self, int[1]? dim=None)");

template <bool onesided>
Value fftfreq(Graph& graph, const Expr& length, double spacing, OptionalDType given) {
  const DType dtype = given.value_or(default_float);
  if (!is_inexact(dtype)) fail("cannot give frequencies as ", to_string(dtype));
  require_sizes(graph, {length});
  Value cycles = prims::iota(graph, onesided ? floor_div(length, 2) + 1 : length);
  if (!onesided) cycles = where(2 * cycles < length, cycles, cycles - length);
  return to(to(cycles, DType::f64) / (full(graph, {}, length, DType::f64) * spacing), dtype);
}
ATEN_OP(fftfreq<false>, "fft_fftfreq(int n, float d=1., " TENSOR_OPTIONS ")");
ATEN_OP(fftfreq<true>, "fft_rfftfreq(int n, float d=1., " TENSOR_OPTIONS ")");

}  // namespace

Value fourier_transform(Value x, int64_t dim, FourierScale scale, bool inverse) {
  const int64_t axis = existing_axis(x, dim);
  require_transform_length(x.graph(), x.size(axis));
  // A few neighbouring columns would leave most lanes empty.
  const Expr inner = product(sizes_between(x, axis + 1, x.rank()));
  if (inner != 1 && inner.bounds().high < kSequencesInLanes / 2) {
    return transpose(fourier_transform(transpose(x, axis, -1), -1, scale, inverse), axis, -1);
  }
  return take_fourier_step(complex_fourier_input(x),
                           {false, inverse, scale, axis - x.rank(), x.size(axis)});
}

Value real_fourier_transform(Value x, int64_t dim, FourierScale scale) {
  require_real(x, "take the real Fourier transform of");
  const Value rows = fourier_input(transpose(x, existing_axis(x, dim), -1));
  require_transform_length(x.graph(), rows.size(-1));
  return transpose(take_fourier_step(rows, {true, false, scale, -1, rows.size(-1)}), dim, -1);
}

Value inverse_real_fourier_transform(Value x, int64_t dim, const Expr& length, FourierScale scale) {
  require_transform_length(x.graph(), length);
  const Value kept = with_length(x, existing_axis(x, dim), floor_div(length, 2) + 1);
  const Value rows = complex_fourier_input(transpose(kept, dim, -1));
  return transpose(take_fourier_step(rows, {true, true, scale, -1, length}), dim, -1);
}

}  // namespace tensmith::ops
