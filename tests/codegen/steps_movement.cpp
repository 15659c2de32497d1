// Random views and data movement.
#include <array>

#include "codegen/graph_maker.h"

namespace tensmith::testing {

// Merges neighbouring axes, splits one, or both.
Tracked GraphMaker::reshape(const Tracked& x) {
  Shape shape = x.shape();
  if (shape.empty()) return x.as(prims::reshape(x.value, {1}));
  const int64_t axis = below(x.rank());
  while (axis + 1 < std::ssize(shape) && !one_in(3)) {
    shape[axis] = shape[axis] * shape[axis + 1];
    shape.erase(shape.begin() + axis + 1);
  }
  for (int tries = 0; tries < 6 && !one_in(6); ++tries) {
    const Expr factor = one_in(3) ? x.value.size(below(x.rank())) : Expr(1 + below(8));
    const std::optional<Expr> quotient = exact_quotient(shape[axis], factor);
    if (!quotient || factor == 0 || range(*quotient).low < 0) continue;
    shape[axis] = *quotient;
    shape.insert(shape.begin() + axis + below(2), factor);
    break;
  }
  return x.as(prims::reshape(x.value, shape));
}

Tracked GraphMaker::transpose(const Tracked& x) {
  return x.as(prims::transpose(x.value, permutation(x.rank())));
}

Tracked GraphMaker::broadcast(const Tracked& x) {
  Shape shape = x.shape();
  if (std::ranges::count(shape, Expr(1)) == 0) shape.insert(shape.begin() + below(x.rank() + 1), 1);
  const Value narrow = prims::reshape(x.value, shape);
  for (Expr& size : shape) {
    if (size == 1) size = random_size(room(shape));
  }
  return x.as(prims::broadcast(narrow, shape));
}

Tracked GraphMaker::slice(const Tracked& x) {
  Value result = x.value;
  do {
    const int64_t axis = below(x.rank());
    const Expr size = result.size(axis);
    const int64_t step = one_of({1, 1, 1, 2, 3});
    const int64_t spare = std::max<int64_t>(range(size).high, 1);
    const Expr skipped = one_in(5) ? floor_div(size, 2) : Expr(below(std::min<int64_t>(spare, 4)));
    Expr length = max(ceil_div(size - skipped, step), 0);
    if (one_in(3)) length = min(length, 1 + below(spare));
    result = one_in(4) ? prims::slice_axis(result, axis, size - 1 - skipped, length, -step)
                       : prims::slice_axis(result, axis, skipped, length, step);
  } while (one_in(3));
  return x.as(result);
}

Tracked GraphMaker::window(const Tracked& x) {
  const int64_t axis = below(x.rank());
  const int64_t dilation = 1 + below(2);
  const int64_t taps = 1 + below(std::min<int64_t>(4, 1 + (count({x.value.size(axis)}) / 3)));
  return x.as(prims::window(x.value, {axis}, {taps}, {1 + below(3)}, {dilation}));
}

Tracked GraphMaker::clone(const Tracked& x) {
  return x.as(prims::clone((x.rank() > 1 && one_in(2) ? transpose(x) : x).value));
}

Tracked GraphMaker::pad(const Tracked& x) {
  Exprs low(x.rank());
  Exprs high(x.rank());
  do {
    const int64_t axis = below(x.rank());
    low[axis] = below(4);
    high[axis] = one_in(6) ? mod(-x.value.size(axis), 4) : Expr(below(4));
  } while (one_in(2));
  const Tracked fill = operand({x.dtype(), {}});
  return either(prims::pad(x.value, fill.value, low, high), x, fill);
}

Tracked GraphMaker::cat(const Tracked& x) {
  const int64_t axis = below(x.rank());
  Values parts = {x.value};
  Tracked all = x;
  for (int64_t left = one_of({1, 1, 1, 2, 4}); left > 0; --left) {
    Type type{x.dtype(), x.shape()};
    if (one_in(2)) type.shape[axis] = random_size(count({type.shape[axis]}) + 2);
    const Tracked part = operand(type);
    parts.insert(parts.begin() + below(std::ssize(parts) + 1), part.value);
    all = either(x.value, all, part);
  }
  return all.as(prims::cat(parts, axis));
}

// Keeps the shape, so that the result can meet the operand at other positions.
Tracked GraphMaker::roll(const Tracked& x) {
  const int64_t axis = below(x.rank());
  const Expr size = x.value.size(axis);
  const Expr cut = one_in(2) ? floor_div(size, 2) : min(size, 1);
  const Value tail = prims::slice_axis(x.value, axis, cut, size - cut);
  if (one_in(3)) return x.as(prims::slice_axis(x.value, axis, size - 1, size, -1));
  if (one_in(2)) return x.as(prims::cat({tail, prims::slice_axis(x.value, axis, 0, cut)}, axis));
  Exprs high(x.rank());
  high[axis] = cut;
  const Value zero = prims::constant(graph_, x.dtype(), int64_t{0});
  return x.as(prims::pad(tail, zero, Exprs(x.rank()), high));
}

// Whole rows as in an embedding, elements along one axis, or single elements. Gives nothing if an
// indexed axis may be empty.
Values GraphMaker::indices_into(const Shape& target) {
  const int64_t rank = std::ssize(target);
  const int64_t axis = below(rank);
  const bool scattered = one_in(6);
  if (range(scattered ? tensmith::product(target) : target[axis]).low < 1) return {};
  Shape shape = target;
  shape[axis] = 1;
  shape[axis] = one_in(3) ? target[axis] : random_size(room(shape));
  Shape varying = shape;
  if (!one_in(3)) {
    varying.assign(rank, 1);
    varying[axis] = shape[axis];
  }
  Values indices;
  for (int64_t i = 0; i < rank; ++i) {
    indices.push_back(i == axis || scattered
                          ? prims::broadcast(index_tensor(varying, target[i]), shape)
                          : prims::positions(graph_, shape, i));
  }
  return indices;
}

Tracked GraphMaker::gather(const Tracked& x) {
  const Values indices = indices_into(x.shape());
  return indices.empty() ? x : x.as(prims::gather(x.value, indices));
}

Tracked GraphMaker::scatter(const Tracked& x) {
  const Values indices = indices_into(x.shape());
  if (indices.empty()) return x;
  const Tracked updates = operand({x.dtype(), indices[0].shape()});
  if (x.dtype() == DType::boolean || one_in(2)) {
    constexpr std::array kPicks = {prims::Combine::replace, prims::Combine::replace,
                                   prims::Combine::maximum, prims::Combine::minimum};
    return either(prims::scatter(x.value, updates.value, indices, kPicks.at(below(kPicks.size()))),
                  x, updates);
  }
  const Value result = prims::scatter(x.value, updates.value, indices, prims::Combine::add);
  const Tracked term = either(result, x, updates);
  return summed(result, term.magnitude, term.error, count(updates.shape()) + 1);
}

}  // namespace tensmith::testing
