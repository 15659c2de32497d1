// Draws from the named distributions, made of the uniform and normal draws of random.h. As in
// PyTorch, only a gamma sample has a derivative with respect to its parameter.
#include <cmath>
#include <limits>
#include <numbers>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/formulas.h"
#include "ops/hidden_writes.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/searching.h"
#include "ops/shapes.h"
#include "ops/sorting.h"
#include "ops/special.h"
#include "ops/transcendental.h"
#include "ops/views.h"

#define WITH_GENERATOR ", *, Generator? generator=None)"

namespace tensmith::ops {
namespace {

Value uniform_like(Value x) { return rand(x.graph(), x.shape(), compute_type(x.dtype())); }
Value normal_like(Value x) { return randn(x.graph(), x.shape(), compute_type(x.dtype())); }

// In (0, 1), and symmetric about 1/2.
Value open_uniform_like(Value x) {
  const double step = float_epsilon(compute_type(x.dtype()));
  return (floor(uniform_like(x) * (1 / step)) + 0.5) * step;
}

Value exponential_like(Value x) { return -log(open_uniform_like(x)); }

void require_above_zero(double parameter, const char* name) {
  if (!(parameter > 0)) fail("expected ", name, " > 0, but got ", parameter);
}

// Distributions with a formula. Their first argument gives only the type.

Value uniform(Value x, double low, double high) {
  require_inexact(x, "fill with uniform numbers");
  if (!(low <= high) || !std::isfinite(high - low)) {
    fail("cannot draw uniform numbers from ", low, " to ", high);
  }
  if (is_complex(x.dtype())) {
    const Value first = uniform(real(x), low, high);
    return complex(first, uniform(real(x), low, high));
  }
  const Value value = to(uniform_like(x) * (high - low) + low, x.dtype());
  return where(value < high, value, low);  // rounding may reach the upper bound
}
ATEN_OP(uniform, "uniform(Tensor self, float from=0., float to=1." WITH_GENERATOR);

Value normal_draw(Graph& graph, const Operand& mean, const Operand& deviation, const Shape& shape,
                  DType dtype) {
  if (!is_inexact(dtype)) fail("cannot draw normal numbers of type ", to_string(dtype));
  const auto negative = [] { return "the deviation of a normal distribution must be 0 or more"; };
  if (const Value* tensor = deviation.tensor()) {
    require_all(*tensor >= 0, negative);
  } else if (!(deviation.scalar()->number() >= 0)) {
    fail(negative());
  }
  return detach(to(randn(graph, shape, compute_type(dtype)) * deviation + mean, dtype));
}
ATEN_OP(
    [](const Operand& mean, const Operand& deviation) {
      Graph& graph = graph_of({mean, deviation});
      const auto shape_of = [](const Operand& x) {
        return x.tensor() ? x.tensor()->shape() : Shape();
      };
      return normal_draw(graph, mean, deviation,
                         broadcast_shapes(graph, shape_of(mean), shape_of(deviation)),
                         (mean.tensor() ? mean : deviation).tensor()->dtype());
    },
    "normal.Tensor_Tensor(Tensor mean, Tensor std" WITH_GENERATOR,
    "normal.Tensor_float(Tensor mean, float std=1." WITH_GENERATOR,
    "normal.float_Tensor(float mean, Tensor std" WITH_GENERATOR);

// A real mean is that of both parts of a complex number.
Value normal_of_shape(Graph& graph, double mean, double deviation, const Shape& shape,
                      OptionalDType given) {
  const DType dtype = given.value_or(default_float);
  return normal_draw(graph, is_complex(dtype) ? Scalar(std::complex(mean, mean)) : Scalar(mean),
                     deviation, shape, dtype);
}
ATEN_OP(normal_of_shape,
        "normal.float_float(float mean, float std, SymInt[] size, *, Generator? generator=None, "
        "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None)");
ATEN_OP(
    [](Value x, double mean, double deviation) {
      return normal_of_shape(x.graph(), mean, deviation, x.shape(), x.dtype());
    },
    "normal_functional(Tensor self, float mean=0., float std=1." WITH_GENERATOR);

Value log_normal(Value x, double mean, double deviation) {
  require_float(x, "fill with log-normal numbers");
  require_above_zero(deviation, "std");
  return to(exp(normal_like(x) * deviation + mean), x.dtype());
}
ATEN_OP(log_normal, "log_normal(Tensor self, float mean=1., float std=2." WITH_GENERATOR);

Value exponential(Value x, double rate) {
  require_float(x, "fill with exponential numbers");
  require_above_zero(rate, "lambd");
  return to(exponential_like(x) / rate, x.dtype());
}
ATEN_OP(exponential, "exponential(Tensor self, float lambd=1." WITH_GENERATOR);

Value cauchy(Value x, double median, double scale) {
  require_float(x, "fill with Cauchy numbers");
  require_above_zero(scale, "sigma");
  return to(tan((open_uniform_like(x) - 0.5) * std::numbers::pi) * scale + median, x.dtype());
}
ATEN_OP(cauchy, "cauchy(Tensor self, float median=0., float sigma=1." WITH_GENERATOR);

Value geometric(Value x, double probability) {
  require_real(x, "fill with geometric numbers");
  if (!(probability > 0 && probability < 1)) fail("expected p in (0, 1), but got ", probability);
  return to(ceil(exponential_like(to(x, DType::f64)) / -std::log1p(-probability)), x.dtype());
}
ATEN_OP(geometric, "geometric(Tensor self, float p" WITH_GENERATOR);

Value bernoulli(Value x, Value probabilities) {
  require_float(probabilities, "take probabilities from");
  require_all((probabilities >= 0) & (probabilities <= 1),
              [] { return "a probability must be between 0 and 1"; });
  const Value chances = broadcast_to(widen(probabilities), x.shape());
  return to(uniform_like(chances) < chances, x.dtype());
}
ATEN_OP(bernoulli, "bernoulli.Tensor(Tensor self, Tensor p" WITH_GENERATOR);
ATEN_OP([](Value probabilities) { return bernoulli(probabilities, probabilities); },
        "bernoulli(Tensor self" WITH_GENERATOR);
ATEN_OP(
    [](Value x, double probability) {
      require_probability(probability);
      return to(rand(x.graph(), x.shape()) < probability, x.dtype());
    },
    "bernoulli.p(Tensor self, float p" WITH_GENERATOR);

Value multinomial(Value given, const Expr& count, bool replacement) {
  Graph& graph = given.graph();
  require_float(given, "sample from");
  if (given.rank() != 1 && given.rank() != 2) {
    fail("cannot sample from ", to_string(given.type()), ": it needs one or two axes");
  }
  require(graph, min(is_at_most(1, count), replacement ? 1 : is_at_most(count, given.size(-1))),
          [&] {
            return concat("cannot draw ", to_string(count), " samples from ",
                          to_string(given.type()), replacement ? "" : " without replacement");
          });
  const Value weights = widen(detach(given));
  require_all(all((weights >= 0) & isfinite(weights)) & all(any(weights > 0, Ints{-1})), [] {
    return "cannot sample from weights that are negative, not finite, or all zero";
  });
  if (replacement && count != 1) {
    const Value bounds = cumsum(weights, -1, DType::f64);
    const Shape shape = with_size(weights.shape(), weights.rank() - 1, count);
    const Value total = slice(bounds, -1, Expr(-1), {});
    return searchsorted(bounds, (1 - rand(graph, shape, DType::f64)) * total);
  }
  // Each class gets an exponential waiting time at its own rate, and the earliest win.
  const Value speeds = weights / amax(weights, {-1}, true) / exponential_like(weights);
  return count == 1 ? argmax(speeds, -1, true) : topk(speeds, count)[1];
}
ATEN_OP(multinomial,
        "multinomial(Tensor self, SymInt num_samples, bool replacement=False" WITH_GENERATOR);

// Distributions that need a loop. They are drawn in float64.

struct Proposal {
  Value sample, accepted;
};

// Gives the elements of a tensor that a proposal is for.
using Pick = absl::FunctionRef<Value(Value)>;

// Proposes anew for the `wanted` elements that have not accepted a sample, until none is left.
Value by_rejection(Value wanted, absl::FunctionRef<Proposal(Pick)> propose) {
  const Value samples = prims::while_loop(
      {full_like(flatten(wanted), not_a_number, DType::f64), flatten(wanted)},
      [](const Values& v) { return any(v[1]); },
      [&](const Values& v) {
        const Value waiting = select(nonzero(v[1]), 1, 0);
        const Proposal proposal =
            propose([&](Value x) { return prims::gather(flatten(x), {waiting}); });
        return Values{prims::scatter(v[0], proposal.sample, {waiting}, prims::Combine::replace),
                      prims::scatter(v[1], ~proposal.accepted, {waiting}, prims::Combine::replace)};
      })[0];
  return prims::reshape(samples, wanted.shape());
}

// Counts how many probabilities a uniform number outlasts. `growth` is that from k - 1 to k.
Value by_inversion(Value wanted, Value first_probability,
                   absl::FunctionRef<Value(Value k)> growth) {
  constexpr int kCountsPerTrip = 8;
  const auto goes_on = [](const Values& v) { return (v[2] >= v[3]) & (v[3] > 0x1p-60); };
  const Value first = where(wanted, first_probability, 0);
  return prims::while_loop(
      {zeros(first.graph(), {}, DType::f64), full_like(first, 0), uniform_like(first), first},
      [&](const Values& v) { return any(goes_on(v)); },
      [&](Values v) {
        for (int i = 0; i < kCountsPerTrip; ++i) {
          v = {v[0] + 1, v[1] + goes_on(v), v[2] - v[3], v[3] * growth(v[0] + 1)};
        }
        return v;
      })[1];
}

// From this mean on, counts are drawn by Hörmann's transformed rejection with squeeze.
constexpr double kLargeMeanCount = 10;

// The hat function of that method, and the region in which it surely accepts.
struct CountHat {
  Value a, b, center, height, squeeze;
};

Proposal propose_count(const CountHat& hat, const Operand& last,
                       absl::FunctionRef<Value(Value k)> log_probability) {
  const Value u = open_uniform_like(hat.a) - 0.5;
  const Value v = open_uniform_like(hat.a);
  const Value edge = 0.5 - abs(u);
  const Value k = floor((2 * hat.a / edge + hat.b) * u + hat.center);
  const Value below = log(v * hat.height / (hat.a / (edge * edge) + hat.b)) <= log_probability(k);
  return {k, (k >= 0) & (k <= last) & (((edge >= 0.07) & (v <= hat.squeeze)) | below)};
}

Proposal propose_poisson(Value rate) {
  const Value b = 0.931 + 2.53 * sqrt(rate);
  const CountHat hat = {0.02483 * b - 0.059, b, rate + 0.43, 1.1239 + 1.1328 / (b - 3.4),
                        0.9277 - 3.6224 / (b - 2)};
  return propose_count(hat, infinity,
                       [&](Value k) { return k * log(rate) - rate - log_factorial(k); });
}

Proposal propose_binomial(Value n, Value p) {
  const Value deviation = sqrt(n * p * (1 - p));
  const Value b = 1.15 + 2.53 * deviation;
  const CountHat hat = {0.0248 * b + 0.01 * p - 0.0873, b, n * p + 0.5,
                        (2.83 + 5.1 / b) * deviation, 0.92 - 4.2 / b};
  const Value mode = floor((n + 1) * p);
  return propose_count(hat, n, [&](Value k) {
    return log_factorial(mode) + log_factorial(n - mode) - log_factorial(k) - log_factorial(n - k) +
           (k - mode) * log(p / (1 - p));
  });
}

Value poisson(Value given) {
  require_float(given, "take Poisson rates from");
  require_all(given >= 0, [] { return "the rate of a Poisson distribution must be 0 or more"; });
  const Value rate = to(detach(given), DType::f64);
  const Value small = rate < kLargeMeanCount;
  const Value few = by_inversion(small, exp(-rate), [&](Value k) { return rate * (1 / k); });
  const Value many =
      by_rejection(~small & isfinite(rate), [&](Pick pick) { return propose_poisson(pick(rate)); });
  return to(where(small, few, where(isinf(rate), rate, many)), given.dtype());
}
ATEN_OP(poisson, "poisson(Tensor self, Generator? generator=None)");

// Counts the rarer outcome.
Value binomial(Value count, Value probability) {
  require_float(count, "take counts of trials from");
  require_same_dtype(count, probability, "draw binomial numbers from");
  const Values both =
      broadcast_tensors({to(detach(count), DType::f64), to(detach(probability), DType::f64)});
  const Value n = maximum(floor(both[0]), 0);
  const Value p = maximum(minimum(both[1], 1 - both[1]), 0);
  const Value odds = p / (1 - p);
  const Value small = n * p < kLargeMeanCount;
  const Value few = by_inversion(small, exp(n * log1p(-p)),
                                 [&](Value k) { return odds * maximum(n - k + 1, 0) * (1 / k); });
  const Value many = by_rejection(~small & isfinite(n * p),
                                  [&](Pick pick) { return propose_binomial(pick(n), pick(p)); });
  const Value rare = where(small, few, many);
  return to(where(both[1] > 0.5, n - rare, rare), count.dtype());
}
ATEN_OP(binomial, "binomial(Tensor count, Tensor prob, Generator? generator=None)");

// Marsaglia and Tsang's method. A concentration below 1 is drawn as 1 more, and scaled down.
Value gamma_draw(Value given) {
  require_float(given, "take concentrations from");
  const Value concentration = to(given, DType::f64);
  const Value a = detach(concentration);
  const Value drawn = by_rejection((a >= 0) & isfinite(a), [&](Pick pick) {
    const Value d = pick(a) + (pick(a) < 1) - 1.0 / 3;
    const Value x = normal_like(d);
    const Value root = 1 + x / (3 * sqrt(d));
    const Value v = root * root * root;
    return Proposal{d * v, -exponential_like(d) < 0.5 * x * x + d * (1 - v + log(v))};
  });
  const Value scaled = where(a < 1, drawn * exp(-exponential_like(a) / a), drawn);
  const Value sample =
      maximum(where(eq(a, infinity), a, scaled), std::numeric_limits<double>::min());
  return prims::composite("gamma_sample", {concentration, sample}, {},
                          [](const Values& v) { return Values{v[1]}; })[0];
}
DERIVATIVE("gamma_sample", [](const Application& at, const Tangents& tangents) {
  return Tangents{only(tangents) * gamma_sample_slope(at.operands[0], at.results[0])};
});

// Rounds to a normal number of the type, so that a logarithm of it is finite.
Value kept_positive(Value sample, DType dtype) {
  if (dtype == DType::f64) return maximum(sample, std::numeric_limits<double>::min());
  return to(maximum(sample, dtype == DType::f16 ? 0x1p-14 : 0x1p-126), dtype);
}
ATEN_OP([](Value x) { return kept_positive(gamma_draw(x), x.dtype()); },
        "_standard_gamma(Tensor self, Generator? generator=None)");

Value sample_dirichlet(Value concentrations) {
  const Value parts = gamma_draw(concentrations);
  const double below_one = 1 - float_epsilon(concentrations.dtype()) / 2;
  return kept_positive(clamp(parts / sum(parts, {-1}, true), {}, below_one),
                       concentrations.dtype());
}
ATEN_OP(sample_dirichlet, "_sample_dirichlet(Tensor self, Generator? generator=None)");

// The leaky ReLU with random slopes

Values rrelu_and_slopes(Value x, Value noise, const Scalar& lower, const Scalar& upper,
                        bool training) {
  require_float(x, "apply rrelu to");
  const double low = lower.number(), high = upper.number();
  if (!(low <= high)) fail("the lower slope ", low, " of rrelu exceeds the upper one, ", high);
  if (!training) return {leaky_relu(x, (low + high) / 2), noise};
  const Value slopes = where(x <= 0, uniform(x, low, high), 1);
  return {x * slopes, to(conform(slopes, noise.shape(), "the input of rrelu"), noise.dtype())};
}
#define RRELU_OPTIONS                                                           \
  "Scalar lower=0.125, Scalar upper=0.33333333333333331, bool training=False, " \
  "Generator? generator=None)"
ATEN_OP(rrelu_and_slopes, "rrelu_with_noise_functional(Tensor self, Tensor noise, " RRELU_OPTIONS
                          " -> (Tensor, Tensor)");
ATEN_OP([](Value x, Value noise, const Scalar& lower, const Scalar& upper,
           bool training) { return rrelu_and_slopes(x, noise, lower, upper, training)[0]; },
        "rrelu_with_noise(Tensor self, Tensor(b!) noise, " RRELU_OPTIONS);
ATEN_OP([](Value x, const Scalar& lower, const Scalar& upper,
           bool training) { return rrelu_and_slopes(x, x, lower, upper, training)[0]; },
        "rrelu(Tensor self, " RRELU_OPTIONS);

// What is left of the call applies a slope of 1 to the result.
std::vector<HiddenWrite> take_noise_write(Graph& graph, const Schema& schema,
                                          Arguments& arguments) {
  enum Position : uint8_t { kSelf, kNoise, kLower, kUpper, kTraining };
  const Call bound(graph, schema, arguments);
  if (!bound.get<bool>(kTraining)) return {};
  const Values results =
      rrelu_and_slopes(bound.get<Value>(kSelf), bound.get<Value>(kNoise), bound.get<Scalar>(kLower),
                       bound.get<Scalar>(kUpper), true);
  arguments[kSelf] = {results[0]};
  arguments[kLower] = arguments[kUpper] = {1.0};
  arguments[kTraining] = {false};
  return {{kNoise, results[1]}};
}
HIDDEN_WRITES(take_noise_write, "aten.rrelu_with_noise.default");

}  // namespace
}  // namespace tensmith::ops
