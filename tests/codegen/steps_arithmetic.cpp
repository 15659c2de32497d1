// Random elementwise work and reductions.
#include <array>
#include <cmath>

#include "codegen/graph_maker.h"

namespace tensmith::testing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tracked stretch(const Tracked& x, const Tracked& like) {
  return x.as(prims::broadcast(x.value, like.shape()));
}

Tracked at_least_one(const Tracked& x) {
  return apply(Prim::add, apply(Prim::abs, x), splat(x, 1));
}

}  // namespace

Tracked GraphMaker::unary(const Tracked& x) {
  if (x.dtype() == DType::boolean) return apply(Prim::bitwise_not, x);
  if (!is_float(x.dtype())) return apply(one_of({Prim::neg, Prim::abs, Prim::bitwise_not}), x);
  if (one_in(3)) return apply(Prim::maximum, x, splat(x, 0));
  if (!x.is_exact() || one_in(2)) return apply(one_of({Prim::neg, Prim::abs}), x);
  const Value quarter = prims::apply(Prim::mul, {x.value, prims::full_like(x.value, 0.25)});
  return x.as(prims::apply(one_of({Prim::floor, Prim::ceil, Prim::round, Prim::trunc}), {quarter}));
}

Tracked GraphMaker::smooth(const Tracked& given) {
  const Tracked x = small(as_float(given));
  switch (below(6)) {
    case 0:
      return apply(one_of({Prim::exp, Prim::expm1}), apply(Prim::neg, apply(Prim::abs, x)));
    case 1:
      return apply(one_of({Prim::sqrt, Prim::log, Prim::log1p}), at_least_one(x));
    case 2:
      return apply(Prim::div, x, at_least_one(small(operand({x.dtype(), x.shape()}))));
    case 3:
      return apply(Prim::mul, x, apply(Prim::add, apply(Prim::erf, x), splat(x, 1)));
    default:
      return apply(one_of({Prim::tanh, Prim::erf, Prim::sin, Prim::cos}), x);
  }
}

Tracked GraphMaker::binary(const Tracked& x) {
  Prim prim = one_of({Prim::add, Prim::add, Prim::sub, Prim::mul, Prim::maximum, Prim::minimum});
  if (x.dtype() == DType::boolean) {
    prim = one_of(
        {Prim::bitwise_and, Prim::bitwise_or, Prim::bitwise_xor, Prim::maximum, Prim::minimum});
  } else if (is_integer(x.dtype()) && one_in(2)) {
    prim = one_of({Prim::div, Prim::fmod, Prim::bitwise_and, Prim::bitwise_or, Prim::bitwise_xor});
  }
  const Tracked y = operand({x.dtype(), x.shape()});
  return one_in(2) ? apply(prim, x, y) : apply(prim, y, x);
}

Tracked GraphMaker::choice(const Tracked& x) {
  const Tracked test = condition(x.shape());
  const Tracked y = operand({x.dtype(), x.shape()});
  return one_in(2) ? where(test, x, y) : where(test, y, x);
}

Tracked GraphMaker::cast(const Tracked& x) {
  const DType dtype = x.dtype() != DType::f32 && one_in(2) ? DType::f32 : random_dtype();
  return x.is_exact() || is_float(dtype) ? as_type(x, dtype) : x;
}

// A bias or a batch norm, and perhaps a ReLU.
Tracked GraphMaker::affine(const Tracked& given) {
  Tracked x = as_number(given);
  const int64_t axis = one_in(3) ? below(x.rank()) : x.rank() - 1;
  Type line{x.dtype(), Shape(x.rank(), 1)};
  line.shape[axis] = x.value.size(axis);
  for (Prim prim : {Prim::sub, Prim::mul, Prim::add}) {
    if (!one_in(3)) x = apply(prim, x, stretch(stored(line), x));
  }
  return one_in(2) ? apply(Prim::maximum, x, splat(x, 0)) : x;
}

Tracked GraphMaker::reduced(Prim prim, const Tracked& x, const Ints& axes) {
  Shape sizes;
  for (int64_t axis : axes) sizes.push_back(x.value.size(axis));
  const Value result = prims::reduce(prim, x.value, axes);
  if (prim == Prim::sum) return summed(result, x.magnitude, x.error, count(sizes));
  if (!is_float(x.dtype()) || prim == Prim::prod || range(tensmith::product(sizes)).low > 0) {
    return x.as(result);
  }
  // The extreme of nothing is infinite.
  return apply(prim == Prim::amax ? Prim::maximum : Prim::minimum, x.as(result),
               splat({result}, prim == Prim::amax ? -4 : 4));
}

Ints GraphMaker::reduction_axes(int64_t rank) {
  if (one_in(2)) return {rank - 1};
  Ints axes = permutation(rank);
  axes.resize(one_in(2) ? 1 : 1 + below(rank));
  return axes;
}

Tracked GraphMaker::reduction(const Tracked& given) {
  const Prim prim = one_of({Prim::sum, Prim::sum, Prim::sum, Prim::prod, Prim::amax, Prim::amin});
  Tracked x = prim == Prim::sum || prim == Prim::prod ? as_number(given) : given;
  if (prim == Prim::prod && is_float(x.dtype())) {
    if (!x.is_exact()) return x;
    x = where(apply(Prim::lt, x, splat(x, 1)), splat(x, -1), splat(x, 1));
  } else if (prim == Prim::prod) {
    x = apply(Prim::bitwise_or, x, splat(x, 1));
  }
  const Tracked result = reduced(prim, x, reduction_axes(x.rank()));
  if (one_in(2)) return result;
  Shape squeezed = result.shape();
  std::erase(squeezed, Expr(1));
  return result.as(prims::reshape(result.value, squeezed));
}

// Has the shape of a softmax, but stays exact.
Tracked GraphMaker::centered(const Tracked& given) {
  const Tracked x = as_number(given);
  const Tracked center =
      reduced(one_of({Prim::sum, Prim::amax, Prim::amin}), x, reduction_axes(x.rank()));
  pool_.push_back(center);
  return apply(Prim::sub, one_in(4) ? operand({x.dtype(), x.shape()}) : x, stretch(center, x));
}

Tracked GraphMaker::running_sum(const Tracked& given) {
  const Tracked x = as_number(given);
  const int64_t axis = below(x.rank());
  if (one_in(3)) return x.as(prims::running(Prim::cummax, x.value, axis));
  return summed(prims::cumsum(x.value, axis), x.magnitude, x.error, count({x.value.size(axis)}));
}

Tracked GraphMaker::softmax(const Tracked& given) {
  const Tracked x = small(as_type(given, given.dtype() == DType::f64 ? DType::f64 : DType::f32));
  const int64_t axis = one_in(4) ? below(x.rank()) : x.rank() - 1;
  Tracked masked = x;
  if (one_in(3)) {
    const Tracked column{prims::positions(graph_, x.shape(), axis)};
    const Tracked row{prims::positions(graph_, x.shape(), std::max<int64_t>(axis - 1, 0))};
    masked = where(apply(Prim::le, column, row), x, {prims::full_like(x.value, -kInfinity)});
  }
  const Tracked top = stretch(x.as(prims::reduce(Prim::amax, masked.value, {axis})), x);
  const Tracked powers = apply(Prim::exp, apply(Prim::sub, masked, top));
  const Tracked total = stretch(reduced(Prim::sum, powers, {axis}), x);
  // The terms are positive, so relative errors do not grow.
  const double roundoffs = 40 + std::sqrt(count({x.value.size(axis)}));
  return {apply(Prim::div, powers, total).value, 1,
          (4 * x.error) + (roundoffs * unit_roundoff(x.dtype()))};
}

Tracked GraphMaker::layer_norm(const Tracked& given) {
  const Tracked x = small(as_type(given, given.dtype() == DType::f64 ? DType::f64 : DType::f32));
  const Ints axes = reduction_axes(x.rank());
  Expr terms = 1;
  for (int64_t axis : axes) terms = terms * x.value.size(axis);
  const auto mean = [&](const Tracked& y) {
    const Tracked sum = reduced(Prim::sum, y, axes);
    const Tracked divisor = convert({size_tensor(max(terms, 1), sum.shape())}, x.dtype());
    return apply(Prim::div, sum, divisor);
  };
  const Tracked deviation = one_in(4) ? x : apply(Prim::sub, x, stretch(mean(x), x));
  const Tracked variance = mean(apply(Prim::mul, deviation, deviation));
  const Tracked spread = apply(Prim::sqrt, apply(Prim::add, variance, splat(variance, 1)));
  const double roundoffs = 40 + (2 * std::sqrt(count({terms})));
  const double magnitude = 2 * kSmall;
  return {apply(Prim::div, deviation, stretch(spread, x)).value, magnitude,
          magnitude * ((2 * x.error) + (roundoffs * unit_roundoff(x.dtype())))};
}

Tracked GraphMaker::pooling(const Tracked& given) {
  const Tracked x = as_number(given);
  const Prim prim = one_of({Prim::sum, Prim::amax});
  Ints axes = permutation(x.rank());
  axes.resize(std::min<int64_t>(x.rank(), 1 + below(2)));
  if (x.rank() == 4 && !one_in(4)) axes = one_in(2) ? Ints{1, 2} : Ints{2, 3};
  Exprs padding(x.rank());
  Shape taps;
  Ints strides;
  Ints window_axes;
  for (int64_t axis : axes) {
    const int64_t size = 1 + below(3);
    if (range(x.value.size(axis)).low > 0) padding[axis] = below(size);
    window_axes.push_back(x.rank() + std::ssize(taps));
    taps.emplace_back(size);
    strides.push_back(1 + below(2));
  }
  const bool infinite = prim == Prim::amax && is_float(x.dtype());
  const Value fill = prims::constant(graph_, x.dtype(), infinite ? -kInfinity : 0);
  const Value windows = prims::window(prims::pad(x.value, fill, padding, padding), axes, taps,
                                      strides, Ints(axes.size(), 1));
  const Tracked result = reduced(prim, x.as(windows), window_axes);
  Shape shape = result.shape();
  shape.resize(x.rank());
  return result.as(prims::reshape(result.value, shape));
}

// A run of steps that keep the shape, at times longer than one kernel may be.
Tracked GraphMaker::chain(const Tracked& given) {
  Tracked x = given;
  const auto steps = std::array{&GraphMaker::unary, &GraphMaker::binary, &GraphMaker::choice,
                                &GraphMaker::roll, &GraphMaker::centered};
  const int64_t kinds = 2 + below(4);
  for (int left = one_in(6) ? 50 : 6; left > 0; --left) {
    const Tracked next = small((this->*steps[below(kinds)])(x));
    if (next.error > 2 * x.error) continue;
    x = next;
    pool_.push_back(x);
  }
  return x;
}

}  // namespace tensmith::testing
