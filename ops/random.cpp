#include "ops/random.h"

#include <cmath>
#include <numbers>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/random_streams.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/sorting.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// On unsigned words, which PyTorch's promotion does not cover.
Value on_bits(Prim prim, Value a, Value b) { return prims::apply(prim, {a, b}); }
Value on_bits(Prim prim, Value a, uint64_t b) {
  return on_bits(prim, a, prims::full_like(a, static_cast<int64_t>(b)));
}

// Hashes one more integer into a u64 key, with the step and the finalizer of SplitMix64.
Value absorb(Value key, Value integer) {
  const auto fold = [](Value z, uint64_t bits) {
    return on_bits(Prim::bitwise_xor, z, on_bits(Prim::shift_right, z, bits));
  };
  const Value steps = on_bits(Prim::add, prims::convert(integer, DType::u64), 1);
  Value z = on_bits(Prim::add, key, on_bits(Prim::mul, steps, 0x9e3779b97f4a7c15));
  z = on_bits(Prim::mul, fold(z, 30), 0xbf58476d1ce4e5b9);
  z = on_bits(Prim::mul, fold(z, 27), 0x94d049bb133111eb);
  return fold(z, 31);
}

Words halves(Value x) {
  return {prims::convert(x, DType::u32),
          prims::convert(on_bits(Prim::shift_right, x, 32), DType::u32)};
}

Value as_one_word(const Words& words) {
  return on_bits(Prim::bitwise_or, prims::convert(words[1], DType::u64),
                 on_bits(Prim::shift_left, prims::convert(words[0], DType::u64), 32));
}

// The key names the draw, and the counter is the element's position. A stream has several
// parts, and negative numbers, which no other draw has.
Words random_words(Graph& graph, const Shape& shape, RandomStream stream = {}, int64_t part = 0) {
  require_sizes(graph, shape);
  const Value state = graph.emit(Prim::random_state, {})[0];
  const Graph::Draw draw = graph.next_draw();
  Value key = prims::constant(graph, DType::u64, int64_t{0});
  key = absorb(absorb(key, select(state, 0, 0)), select(state, 0, 1));
  const int64_t number = stream ? ~((part << 32) + *stream) : draw.number;
  key = absorb(key, prims::constant(graph, DType::i64, number));
  for (const Value iteration : draw.iterations) key = absorb(key, iteration);

  const Expr count = product(shape);
  Words counter = halves(prims::reshape(prims::iota(graph, count), shape));
  if (count.bounds().high <= int64_t{1} << 32)
    counter[1] = prims::full_like(counter[0], int64_t{0});
  const auto [low, high] = halves(key);
  return threefry({broadcast_to(low, shape), broadcast_to(high, shape)}, counter);
}

// A multiple of 2^-bits in [0, 1), in the compute type.
Value fraction(Value word, int bits, DType dtype) {
  const Value top = on_bits(Prim::shift_right, word, bit_width(word.dtype()) - bits);
  const Value integer = prims::convert(top, bits < 32 ? DType::i32 : DType::i64);
  return to(integer, compute_type(dtype)) * std::ldexp(1.0, -bits);
}

DType random_float_type(OptionalDType dtype) {
  if (dtype && !is_float(*dtype)) fail("cannot draw random floats of type ", to_string(*dtype));
  return dtype.value_or(default_float);
}

// As many bits as the type's significand holds, so that nothing rounds up to 1.
Value unit_floats(const Words& words, DType dtype) {
  if (dtype == DType::f64) return fraction(as_one_word(words), 53, dtype);
  if (dtype == DType::f32) return fraction(words[0], 24, dtype);
  return to(fraction(words[0], dtype == DType::f16 ? 11 : 8, dtype), dtype);
}

// Integers

// The largest integer up to which the type holds them all.
int64_t largest_exact_integer(DType dtype) {
  if (is_complex(dtype)) fail("cannot draw integers of type ", to_string(dtype));
  if (is_float(dtype)) return static_cast<int64_t>(2 / float_epsilon(dtype));
  return highest(dtype == DType::u64 ? DType::i64 : dtype).integer().constant();
}

// From `low` to `last` inclusive, as the remainder of 64 bits: the bias is below the range over
// 2^64.
Value random_integers(Graph& graph, const Expr& low, const Expr& last, const Shape& shape,
                      DType dtype) {
  const int64_t largest = largest_exact_integer(dtype);
  if (!is_float(dtype) && dtype != DType::i64) {
    require(graph, min(is_at_most(lowest(dtype).integer(), low), is_at_most(last, largest)), [&] {
      return concat("the integers from ", to_string(low), " to ", to_string(last), " do not fit ",
                    to_string(dtype));
    });
  }
  const auto as_bits = [&](const Expr& x) {
    return prims::convert(full(graph, shape, x, DType::i64), DType::u64);
  };
  const Value bits = as_one_word(random_words(graph, shape));
  const Value count = on_bits(Prim::add, on_bits(Prim::sub, as_bits(last), as_bits(low)), 1);
  const Value offset = prims::apply(
      Prim::where, {on_bits(Prim::eq, count, 0), bits, on_bits(Prim::fmod, bits, count)});
  return to(prims::convert(offset, DType::i64) + low, dtype);
}

Value randint(Graph& graph, const Expr& low, const Expr& high, const Shape& shape,
              OptionalDType dtype) {
  const bool constants = low.is_constant() && high.is_constant();  // whose difference may overflow
  require(graph, constants ? Expr(low.constant() < high.constant()) : is_less(low, high), [&] {
    return concat("cannot draw integers from ", to_string(low), " to below ", to_string(high));
  });
  return random_integers(graph, low, high - 1, shape, dtype.value_or(DType::i64));
}
#define INTEGER_OPTIONS \
  "ScalarType? dtype=long, Layout? layout=None, Device? device=None, bool? pin_memory=None)"
#define GENERATOR_OPTIONS                                                                       \
  "*, Generator? generator, ScalarType? dtype=None, Layout? layout=None, Device? device=None, " \
  "bool? pin_memory=None"
ATEN_OP(randint, "randint.low(SymInt low, SymInt high, SymInt[] size, *, " INTEGER_OPTIONS,
        "randint.low_generator(SymInt low, SymInt high, SymInt[] size, *, "
        "Generator? generator, " INTEGER_OPTIONS);
ATEN_OP([](Graph& graph, const Expr& high, const Shape& shape,
           OptionalDType dtype) { return randint(graph, 0, high, shape, dtype); },
        "randint(SymInt high, SymInt[] size, *, " INTEGER_OPTIONS,
        "randint.generator(SymInt high, SymInt[] size, *, Generator? generator, " INTEGER_OPTIONS);

Value randint_like(Value x, const Expr& low, const Expr& high, OptionalDType dtype) {
  return randint(x.graph(), low, high, x.shape(), dtype.value_or(x.dtype()));
}
ATEN_OP(randint_like,
        "randint_like.low_dtype(Tensor self, SymInt low, SymInt high, " TENSOR_OPTIONS MEMORY_FORMAT
        ")",
        "randint_like.low_generator_dtype(Tensor self, SymInt low, SymInt "
        "high, " GENERATOR_OPTIONS MEMORY_FORMAT ")");
ATEN_OP([](Value x, const Expr& high,
           OptionalDType dtype) { return randint_like(x, 0, high, dtype); },
        "randint_like(Tensor self, SymInt high, " TENSOR_OPTIONS MEMORY_FORMAT ")",
        "randint_like.generator(Tensor self, SymInt high, " GENERATOR_OPTIONS MEMORY_FORMAT ")");
ATEN_OP(
    [](Value x, Value high, OptionalDType dtype) {
      if (high.rank() != 0) fail("the bound of random integers cannot be ", to_string(high.type()));
      return randint_like(x, 0, prims::bind(to(high, DType::i64), {}), dtype);
    },
    "randint_like.Tensor(Tensor self, Tensor high, " TENSOR_OPTIONS MEMORY_FORMAT ")",
    "randint_like.Tensor_generator(Tensor self, Tensor high, " GENERATOR_OPTIONS MEMORY_FORMAT ")");

Value random_from(Value x, const Expr& low, const std::optional<Expr>& high) {
  if (high) return randint_like(x, low, *high, {});
  const int64_t last = largest_exact_integer(x.dtype());
  if (low.bounds().low > last) fail("cannot draw ", to_string(x.dtype()), " from ", to_string(low));
  return random_integers(x.graph(), low, last, x.shape(), x.dtype());
}
ATEN_OP(random_from, "random.from(Tensor self, int from, int? to, *, Generator? generator=None)");
ATEN_OP([](Value x, const Expr& high) { return random_from(x, 0, high); },
        "random.to(Tensor self, int to, *, Generator? generator=None)");
ATEN_OP([](Value x) { return random_from(x, 0, {}); },
        "random(Tensor self, *, Generator? generator=None)");

// The order of keys of 64 bits, which all but never tie.
Value randperm(Graph& graph, const Expr& count, OptionalDType given) {
  const DType dtype = given.value_or(DType::i64);
  if (dtype != DType::i64 && dtype != DType::u64) {
    require(graph, is_at_most(count - 1, largest_exact_integer(dtype)), [&] {
      return concat("a permutation of ", to_string(count), " does not fit ", to_string(dtype));
    });
  }
  return to(argsort(prims::convert(as_one_word(random_words(graph, {count})), DType::i64)), dtype);
}
ATEN_OP(randperm, "randperm(SymInt n, *, " INTEGER_OPTIONS,
        "randperm.generator(SymInt n, *, Generator? generator, " INTEGER_OPTIONS);

// Dropout

enum class Unit : uint8_t { element, channel };
enum class Fill : uint8_t { zero, alpha };

template <Unit unit, Fill fill>
Value drop(Value x, double probability, bool training) {
  require_probability(probability);
  if (!training || probability == 0) return x;
  require_float(x, "drop out elements of");
  if (probability == 1) return x * 0;
  Shape shape = x.shape();
  if (unit == Unit::channel) {
    if (x.rank() < 2) fail("cannot drop out channels of ", to_string(x.type()), ": it has none");
    std::fill(shape.begin() + 2, shape.end(), 1);
  }
  const Value mask = dropout_mask(x.graph(), shape, probability);
  if (fill == Fill::zero) return apply_dropout(x, mask, probability);
  // Dropped elements take SELU's lower limit, and an affine map restores the mean and variance.
  constexpr double kLimit = 1.7580993408473766;
  const double scale = 1 / std::sqrt((kLimit * kLimit * probability + 1) * (1 - probability));
  return in_float(x, [&](Value wide) {
    const Value kept = to(mask, wide.dtype());
    return wide * (kept * scale) + (kept - (1 - probability)) * (kLimit * scale);
  });
}
ATEN_OP(drop<Unit::channel, Fill::zero>, "feature_dropout(Tensor input, float p, bool train)");
ATEN_OP(drop<Unit::element, Fill::alpha>, "alpha_dropout(Tensor input, float p, bool train)");
ATEN_OP(drop<Unit::channel, Fill::alpha>,
        "feature_alpha_dropout(Tensor input, float p, bool train)");

Values native_dropout(Value x, double probability, std::optional<bool> training) {
  require_probability(probability);
  if (!training.value_or(true)) return {x, full_like(x, true, DType::boolean)};
  require_float(x, "drop out elements of");
  const Value mask = dropout_mask(x.graph(), x.shape(), probability);
  return {apply_dropout(x, mask, probability), mask};
}
ATEN_OP(native_dropout, "native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)");
// This one takes the probability of keeping an element.
ATEN_OP(
    [](Value x, double probability) {
      const Values results = native_dropout(x, 1 - probability, true);
      return Values{results[0], to(results[1], DType::u8)};
    },
    "_fused_dropout(Tensor self, float p, Generator? generator=None) -> (Tensor, Tensor)");

Value complex_draw(Value (*draw)(Graph&, const Shape&, OptionalDType), Graph& graph,
                   const Shape& shape, DType dtype) {
  const Value first = draw(graph, shape, real_type(dtype));
  return complex(first, draw(graph, shape, real_type(dtype)));
}

}  // namespace

void require_probability(double probability) {
  if (!(probability >= 0 && probability <= 1)) {
    fail("a probability must be between 0 and 1, but is ", probability);
  }
}

Words threefry(const Words& key, const Words& counter) {
  constexpr int kRounds = 13;
  constexpr std::array<uint64_t, 8> kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::array<Value, 3> keys = {
      key[0], key[1],
      on_bits(Prim::bitwise_xor, on_bits(Prim::bitwise_xor, key[0], key[1]), 0x1bd11bda)};
  Value a = on_bits(Prim::add, counter[0], keys[0]);
  Value b = on_bits(Prim::add, counter[1], keys[1]);
  for (int round = 0; round < kRounds; ++round) {
    const uint64_t rotation = kRotations[round % kRotations.size()];
    a = on_bits(Prim::add, a, b);
    b = on_bits(Prim::bitwise_or, on_bits(Prim::shift_left, b, rotation),
                on_bits(Prim::shift_right, b, 32 - rotation));
    b = on_bits(Prim::bitwise_xor, a, b);
    if (round % 4 != 3) continue;
    const uint64_t injection = (round + 1) / 4;
    a = on_bits(Prim::add, a, keys[injection % 3]);
    b = on_bits(Prim::add, b, on_bits(Prim::add, keys[(injection + 1) % 3], injection));
  }
  return {a, b};
}

Value uniform_from(RandomStream stream, Graph& graph, const Shape& shape, DType dtype) {
  return unit_floats(random_words(graph, shape, stream), random_float_type(dtype));
}

Value rand(Graph& graph, const Shape& shape, OptionalDType dtype) {
  if (dtype && is_complex(*dtype)) return complex_draw(rand, graph, shape, *dtype);
  return uniform_from({}, graph, shape, random_float_type(dtype));
}
ATEN_OP(rand, "rand(SymInt[] size, " TENSOR_OPTIONS ")",
        "rand.generator(SymInt[] size, " GENERATOR_OPTIONS ")");
ATEN_OP([](Value x,
           OptionalDType dtype) { return rand(x.graph(), x.shape(), dtype.value_or(x.dtype())); },
        "rand_like(Tensor self, " TENSOR_OPTIONS MEMORY_FORMAT ")",
        "rand_like.generator(Tensor self, " GENERATOR_OPTIONS MEMORY_FORMAT ")");

// The transform of Box and Muller.
Value normal_from(RandomStream stream, Graph& graph, const Shape& shape, DType dtype) {
  const DType wide = compute_type(random_float_type(dtype));
  const Value radius = sqrt(-2.0 * log1p(-uniform_from(stream, graph, shape, wide)));
  const Value turns = unit_floats(random_words(graph, shape, stream, 1), wide);
  return to(radius * cos(turns * (2 * std::numbers::pi)), dtype);
}

Value randn(Graph& graph, const Shape& shape, OptionalDType dtype) {
  if (dtype && is_complex(*dtype)) {
    return complex_draw(randn, graph, shape, *dtype) * (std::numbers::sqrt2 / 2);
  }
  return normal_from({}, graph, shape, random_float_type(dtype));
}
ATEN_OP(randn, "randn(SymInt[] size, " TENSOR_OPTIONS ")",
        "randn.generator(SymInt[] size, " GENERATOR_OPTIONS ")");
ATEN_OP([](Value x,
           OptionalDType dtype) { return randn(x.graph(), x.shape(), dtype.value_or(x.dtype())); },
        "randn_like(Tensor self, " TENSOR_OPTIONS MEMORY_FORMAT ")",
        "randn_like.generator(Tensor self, " GENERATOR_OPTIONS MEMORY_FORMAT ")");

// Stored, so that a backward pass reads one byte for an element.
Value dropout_mask(Graph& graph, const Shape& shape, const Operand& probability) {
  return prims::clone(rand(graph, shape) >= probability);
}

// A product, as in PyTorch: a NaN that is dropped stays a NaN.
Value apply_dropout(Value x, Value mask, const Operand& probability) {
  return in_float(x, [&](Value wide) {
    const Value scale = reciprocal(1.0 - probability.to_tensor(x.graph(), DType::f64));
    return wide * where(mask, to(scale, wide.dtype()), 0);
  });
}

Value dropout(Value x, double probability, bool training) {
  return drop<Unit::element, Fill::zero>(x, probability, training);
}
ATEN_OP(dropout, "dropout(Tensor input, float p, bool train)");

}  // namespace tensmith::ops
