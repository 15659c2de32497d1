// Random matrix products and convolutions.
#include <cmath>

#include "codegen/graph_maker.h"

namespace tensmith::testing {
namespace {

// Of a typical sum. Winograd's transforms have fractions, and amplify rounding errors.
constexpr double kWinogradRoundoffs = 500;

bool may_use_winograd(const Node& convolution) {
  if (convolution.prim != Prim::convolution) return false;  // emitting it may fold it
  const Value weight = convolution.operands[1];
  return weight.dtype() == DType::f32 && weight.rank() == 5 && weight.size(0) == 1 &&
         weight.size(1) == 3 && weight.size(2) == 3 &&
         convolution.attributes.ints("strides") == Ints{1, 1};
}

}  // namespace

// A matrix, or a batch of them, that is small enough to multiply.
Tracked GraphMaker::matrix_like(const Tracked& x) {
  if (x.rank() < 2) return source({as_number(x).dtype(), random_shape(2 + below(3))});
  const Tracked number = as_number(x);
  return number.magnitude > 16 * kSmall ? small(number) : number;
}

Tracked GraphMaker::product(const Tracked& a, const Tracked& b) {
  return summed_products(prims::matmul(a.value, b.value), a, b, count({a.value.size(-1)}));
}

Tracked GraphMaker::matmul(const Tracked& given) {
  const Tracked x = matrix_like(given);
  const bool on_right = one_in(5);
  const int64_t free_axis = x.rank() - (on_right ? 2 : 1);
  const int64_t other_axis = x.rank() - (on_right ? 1 : 2);
  Shape rest = x.shape();
  rest[free_axis] = 1;
  Type type{x.dtype(), x.shape()};
  type.shape[other_axis] = x.value.size(free_axis);
  type.shape[free_axis] = 1;
  type.shape[free_axis] = random_size(std::min(room(rest), 4 * room(type.shape)));
  Tracked y;
  if (one_in(4)) {
    y = small(operand(type));
  } else {
    Type narrow = type;
    if (!one_in(3)) std::fill(narrow.shape.begin(), narrow.shape.end() - 2, 1);
    if (one_in(6)) narrow.dtype = one_of({DType::i8, DType::f16, DType::bf16});
    y = as_type(source(narrow, true), x.dtype());
    y = y.as(prims::broadcast(y.value, type.shape));
  }
  const Tracked result = on_right ? product(y, x) : product(x, y);
  return one_in(2) ? affine(result) : result;
}

// Several linear layers on one input.
Tracked GraphMaker::projections(const Tracked& given) {
  Tracked x = matrix_like(given);
  const Expr depth = x.value.size(-1);
  const Shape batch(x.value.shape().begin(), x.value.shape().end() - 1);
  x = x.as(prims::reshape(x.value, {tensmith::product(batch), depth}));
  const Expr columns = random_size(std::min(room(batch), room({depth})));
  Shape shape = batch;
  shape.push_back(columns);
  const auto project = [&] {
    const Tracked y = affine(product(x, stored({x.dtype(), {depth, columns}})));
    return y.as(prims::reshape(y.value, shape));
  };
  Tracked result = project();
  do {
    result = apply(one_of({Prim::sub, Prim::maximum}), result, project());
  } while (one_in(3));
  return result;
}

Tracked GraphMaker::attention(const Tracked& given) {
  const Tracked query = small(matrix_like(as_type(given, DType::f32)));
  const int64_t last = query.rank() - 1;
  Shape rest = query.shape();
  rest[last] = 1;
  Type type{DType::f32, query.shape()};
  type.shape[last - 1] = 1;
  type.shape[last - 1] = random_size(std::min({room(rest), room(type.shape), int64_t{200}}));
  Ints axes(query.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[last - 1], axes[last]);
  const Tracked keys = small(operand(type));
  const Tracked weights = softmax(product(query, keys.as(prims::transpose(keys.value, axes))));
  return product(weights, small(operand(type)));
}

// Channels last, with a static number of them.
Tracked GraphMaker::image_like(const Tracked& given) {
  Tracked x = matrix_like(given);
  if (x.rank() == 4 && one_in(is_network_ ? 10 : 3))
    x = x.as(prims::transpose(x.value, {0, 2, 3, 1}));
  if (x.rank() >= (is_network_ ? 4 : 3) && x.rank() <= 5 && x.value.size(-1).is_constant() &&
      x.value.size(-1) != 0) {
    return x;
  }
  if (is_network_ && !one_in(4)) return image_like(source({x.dtype(), activation_shape()}));
  Shape shape = {random_size(3), one_of({1, 3, 4, 6, 8, 16, 17, 24, 32, 48, 64})};
  for (int64_t left = one_of({1, 2, 2, 2, 2, 3}); left > 0; --left) {
    const int64_t most = std::clamp<int64_t>(room(shape) >> (2 * (left - 1)), 3, 40);
    shape.insert(shape.begin() + 1, random_size(most));
  }
  return source({x.dtype(), shape});
}

Tracked GraphMaker::convolution(const Tracked& given) {
  // A wide, dense 3x3 convolution, where the limit leaves room for one.
  const bool plain = is_network_ && element_limit_ > 10'000 && one_in(2);
  const Tracked x = plain ? small(image_like(given)) : image_like(given);
  const int64_t channels = x.value.size(-1).constant();
  int64_t groups = one_of<int64_t>({1, 1, 1, channels, channels, 2 + below(3)});
  if (plain || channels % groups != 0) groups = 1;
  const int64_t usual_taps = plain ? 3 : one_of({1, 3, 3, 0, 0});
  const int64_t usual_stride = plain ? 1 : one_of({1, 1, 2, 0});
  prims::ConvolutionGeometry geometry;
  Shape weight = {groups};
  for (int64_t axis = 1; axis + 1 < x.rank(); ++axis) {
    const int64_t taps = usual_taps != 0 ? usual_taps : 1 + below(x.rank() == 5 ? 3 : 5);
    const int64_t dilation = !plain && one_in(6) ? 2 : 1;
    const int64_t reach = (taps - 1) * dilation;
    const int64_t low = one_of<int64_t>({0, reach / 2, reach / 2, reach / 2, below(3)});
    const int64_t high = one_in(5) ? below(3) : low;
    const int64_t missing = reach + 1 - low - range(x.value.size(axis)).high;
    weight.emplace_back(taps);
    geometry.strides.push_back(usual_stride != 0 ? usual_stride : 1 + below(3));
    geometry.dilations.push_back(dilation);
    geometry.low.push_back(one_in(12) ? low + mod(x.value.size(axis), 2) : Expr(low));
    geometry.high.emplace_back(std::max(high, missing));
  }
  weight.emplace_back(channels / groups);
  const int64_t terms = count(weight) / groups;
  const int64_t most = std::min(channels * room(x.shape()) / groups, 8 * room(weight));
  const int64_t outputs =
      groups == channels && groups > 1 ? one_of({1, 1, 1, 2}) : count({random_size(most)});
  weight.emplace_back(plain ? std::max(outputs, std::min<int64_t>(channels, 48)) : outputs);
  const Tracked kernel = plain ? stored({x.dtype(), weight}) : source({x.dtype(), weight}, true);
  Tracked y =
      summed_products(prims::convolution(x.value, kernel.value, geometry), x, kernel, terms);
  const bool whole = y.is_exact();
  if (may_use_winograd(*y.value.node)) {
    y.error += kWinogradRoundoffs * unit_roundoff(DType::f32) * y.magnitude / std::sqrt(terms);
  }
  if (y.rank() == 4 && one_in(4)) y = y.as(prims::transpose(y.value, {0, 3, 1, 2}));
  if (one_in(2)) y = affine(y);
  // Rounding makes such a result exact again, so that more layers can follow.
  if (!whole || y.is_exact() || y.error > 0.25 || (y.error < 0.01 && one_in(3))) return y;
  return {prims::apply(Prim::round, {y.value}), y.magnitude};
}

}  // namespace tensmith::testing
