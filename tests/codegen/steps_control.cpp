// Random branches, loops and sizes that depend on data.
#include "codegen/graph_maker.h"

namespace tensmith::testing {
namespace {

constexpr int kMaxDepth = 2;

}  // namespace

// Like its operand, the result is exact and small; and it has the same type.
Tracked GraphMaker::successor(const Tracked& x) {
  const Type type{x.dtype(), x.shape()};
  const auto settled = [&](const Tracked& y) { return y.is_exact() ? small(y) : x; };
  switch (below(8)) {
    case 0:
      return small(exact_operand(type));
    case 1:
    case 2:
      return x.rank() == 0 ? x : settled(scatter(x));
    default:
      break;
  }
  Tracked y = grow(x, 1 + below(3));
  if (!y.is_exact()) return settled(binary(x));
  if (y.value.type().element_count() != type.element_count()) {
    Ints axes(y.rank());
    std::iota(axes.begin(), axes.end(), 0);
    y = as_type(y, DType::i32);
    if (!axes.empty()) y = reduced(Prim::sum, y, axes);
    y = y.as(prims::broadcast(prims::reshape(y.value, Shape(x.rank(), 1)), type.shape));
    y = small(as_type(y, type.dtype));
    return settled(apply(type.dtype == DType::boolean ? Prim::bitwise_xor : Prim::add, x, y));
  }
  return settled(as_type(y.as(prims::reshape(y.value, type.shape)), type.dtype));
}

Values GraphMaker::in_region(const Values& arguments, absl::FunctionRef<Values()> fill) {
  const size_t in_scope = pool_.size();
  for (Value argument : arguments) pool_.push_back({argument, kSmall});
  ++depth_;
  Values results = fill();
  --depth_;
  pool_.resize(in_scope);
  return results;
}

Tracked GraphMaker::branch(const Tracked& given) {
  if (!given.is_exact() || depth_ == kMaxDepth) return given;
  const Tracked x = small(given);
  const auto arm = [&] {
    return in_region({}, [&] { return Values{successor(x).value, successor(x).value}; });
  };
  const Values results = prims::cond(condition({}).value, arm, arm);
  pool_.push_back({results[1], kSmall});
  return {results[0], kSmall};
}

Tracked GraphMaker::loop(const Tracked& given) {
  if (!given.is_exact() || depth_ == kMaxDepth) return given;
  const Tracked x = small(given);
  const Tracked y = small(exact_operand({x.dtype(), x.shape()}));
  const Value trips = index_tensor({}, 4);
  const Values results = prims::while_loop(
      {prims::constant(graph_, DType::i64, int64_t{0}), x.value, y.value},
      [&](const Values& carried) { return prims::apply(Prim::lt, {carried[0], trips}); },
      [&](const Values& carried) {
        return in_region(carried, [&] {
          const Tracked trip{carried[0]};
          const Value next = successor({carried[1], kSmall}).value;
          const Value other = one_in(2) ? carried[2] : successor({carried[2], kSmall}).value;
          const Value count = apply(Prim::add, trip, splat(trip, 1)).value;
          return one_in(3) ? Values{count, other, next} : Values{count, next, other};
        });
      });
  pool_.push_back({results[2], kSmall});
  return {results[1], kSmall};
}

Tracked GraphMaker::scan(const Tracked& given) {
  constexpr int64_t kMaxLength = 20;
  if (!given.is_exact() || depth_ == kMaxDepth || count({given.value.size(0)}) > kMaxLength) {
    return given;
  }
  const Tracked x = small(as_number(given));
  const Shape shape = x.shape();
  const Tracked initial = small(exact_operand({x.dtype(), Shape(shape.begin() + 1, shape.end())}));
  const Values results =
      prims::scan(graph_, shape[0], {initial.value}, {x.value}, [&](const Values& arguments) {
        return in_region(arguments, [&] {
          const Tracked sum = apply(Prim::add, {arguments[0], kSmall}, {arguments[1], kSmall});
          const Tracked next = successor(small(sum));
          return Values{next.value, one_of({next.value, arguments[0], successor(next).value})};
        });
      });
  pool_.push_back({results[0], kSmall});
  return {results[one_in(3) ? 0 : 1], kSmall};
}

// Keeps as many leading positions of an axis as a mask has true elements.
Tracked GraphMaker::selection(const Tracked& x) {
  const int64_t axis = below(x.rank());
  const Expr size = x.value.size(axis);
  const Tracked total = reduced(Prim::sum, convert(condition({size}), DType::i64), {0});
  const Expr kept = prims::bind(total.value, {0, count({size})});
  return x.as(prims::slice_axis(x.value, axis, 0, kept));
}

}  // namespace tensmith::testing
