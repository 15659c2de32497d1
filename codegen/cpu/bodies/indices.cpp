#include "codegen/cpu/bodies/indices.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

#include <algorithm>

#include "ir/error.h"
#include "ir/kernel.h"
#include "ir/lists.h"

namespace tensmith::cpu {

namespace arith = mlir::arith;

Expr Indices::counter_for(Val value, const Expr& extent) {
  const Expr counter = Expr::counter(concat("#", next_++), extent);
  if (!counter.is_constant()) bind(counter, value);
  return counter;
}

Expr Indices::counter_for(const Expr& value, const Expr& extent) {
  if (value.is_constant() || value.kind() == Expr::Kind::symbol) return value;
  return counter_for(value_of(value), extent);
}

Exprs Indices::point_at(const Expr& position, const Shape& shape) {
  Exprs point = unflatten(position, shape);
  for (size_t axis = 0; axis < point.size(); ++axis)
    point[axis] = counter_for(point[axis], shape[axis]);
  return point;
}

Expr Indices::lane(int64_t lanes) {
  const Expr counter = Expr::counter("#lane", lanes);
  bind(counter, b_.lane_numbers(lanes));
  return counter;
}

Val Indices::value_of(const Expr& expr) {
  if (expr.is_constant()) return b_.integer(expr.constant());
  if (const auto found = values_.find(expr); found != values_.end()) return found->second;
  const Val value = compute(expr);
  values_.emplace(expr, value);
  return value;
}

bool Indices::varies(const Expr& expr) const {
  return std::ranges::any_of(symbols_of(expr), [&](const Expr& symbol) {
    const auto found = values_.find(symbol);
    return found != values_.end() && found->second.lanes() != 0;
  });
}

Val Indices::holds(const Exprs& guard) {
  Vals terms;
  for (const Expr& term : guard) {
    if (!provably_less_equal(0, term)) terms.push_back(value_of(term));
  }
  if (terms.empty()) return {};
  std::ranges::stable_sort(terms, {}, &Builder::depth_of);
  Val signs = terms[0];
  for (const Val& term : std::span(terms).subspan(1)) {
    signs = b_.hoist({signs, term}, [&] { return signs | term; });
  }
  return b_.hoist({signs}, [&] { return signs.bits(0) <= signs; });
}

Val Indices::compute(const Expr& expr) {
  switch (expr.kind()) {
    case Expr::Kind::add:
    case Expr::Kind::mul:
    case Expr::Kind::min:
    case Expr::Kind::max:
      return accumulate(expr);
    case Expr::Kind::floor_div:
    case Expr::Kind::mod:
      return divide(expr);
    default:
      bug("the symbol ", to_string(expr), " has no value in its kernel");
  }
}

// Outer loops' operands come first, so that their part is computed once.
Val Indices::accumulate(const Expr& expr) {
  Vals operands;
  for (const Expr& operand : expr.operands()) operands.push_back(value_of(operand));
  std::ranges::stable_sort(
      operands, {}, [](Val value) { return std::pair(value.lanes(), Builder::depth_of(value)); });
  Val result = operands[0];
  for (const Val& operand : std::span(operands).subspan(1)) {
    result = b_.hoist({result, operand}, [&] {
      if (expr.kind() == Expr::Kind::add) return result + operand;
      if (expr.kind() == Expr::Kind::mul) return result * operand;
      return expr.kind() == Expr::Kind::min ? binary<arith::MinSIOp>(result, operand)
                                            : binary<arith::MaxSIOp>(result, operand);
    });
  }
  return result;
}

// This is hoisted out of loops that may not run, so it must not trap, whatever the bounds say.
Val Indices::divide(const Expr& expr) {
  const Expr& numerator = expr.operands()[0];
  const Expr& divisor = expr.operands()[1];
  const bool quotient = expr.kind() == Expr::Kind::floor_div;
  const Val a = value_of(numerator);
  const Val d = value_of(divisor);
  return b_.hoist({a, d}, [&] {
    const Val zero = a.bits(0);
    const Val undefined = d == zero;
    const Val safe = select(undefined, d.bits(1), d);
    if (numerator.bounds().low >= 0 && divisor.bounds().low >= 0) {
      return quotient ? select(undefined, zero, binary<arith::DivUIOp>(a, safe))
                      : binary<arith::RemUIOp>(a, safe);
    }
    const Val negates = d == d.bits(-1);
    const Val by = select(negates, d.bits(1), safe);
    const Val remainder = binary<arith::RemSIOp>(a, by);
    const Val rounded_up = (remainder != zero) & ((remainder ^ by) < zero);
    if (!quotient) return select(rounded_up, remainder + by, remainder);
    const Val floored = a / by - select(rounded_up, a.bits(1), zero);
    return select(undefined, zero, select(negates, -a, floored));
  });
}

void Indices::loop(const Expr& count, absl::FunctionRef<void(const Expr&)> body) {
  fold(count, {}, [&](const Expr& counter, const Vals&) {
    body(counter);
    return Vals();
  });
}

Vals Indices::fold(const Expr& count, const Vals& initial,
                   absl::FunctionRef<Vals(const Expr&, const Vals&)> body) {
  if (provably_less_equal(count, 0)) return initial;
  if (count == 1) return body(0, initial);
  return b_.fold(b_.integer(0), value_of(count), initial, [&](Val counter, const Vals& carried) {
    return body(counter_for(counter, count), carried);
  });
}

void Indices::loop_nest(std::span<const Expr> shape, absl::FunctionRef<void(const Exprs&)> body) {
  fold_nest(shape, {}, [&](const Exprs& position, const Vals&) {
    body(position);
    return Vals();
  });
}

Vals Indices::fold_nest(std::span<const Expr> shape, const Vals& initial,
                        absl::FunctionRef<Vals(const Exprs&, const Vals&)> body) {
  if (shape.empty()) return body({}, initial);
  return fold(shape[0], initial, [&](const Expr& at, const Vals& before) {
    return fold_nest(shape.subspan(1), before, [&](const Exprs& inner, const Vals& carried) {
      return body(joined({at}, inner), carried);
    });
  });
}

void Indices::vector_loop(const Expr& count, int64_t lanes, const Expr& extent,
                          absl::FunctionRef<void(const Span&)> body) {
  loop(floor_div(count, lanes), [&](const Expr& number) { body(span_at(number, lanes)); });
  const Expr known = mod(extent, lanes);
  const Expr rest = mod(count, lanes);
  if (known == 0 || rest == 0) return;
  b_.when(holds({rest - 1}),
          [&] { body(tail_of(count, lanes, known.is_constant() ? known : rest)); });
}

Span Indices::span_at(const Expr& vector_number, int64_t lanes) {
  return {.first = vector_number * lanes, .position = vector_number * lanes + lane(lanes)};
}

Span Indices::tail_of(const Expr& count, int64_t lanes, const Expr& rest) {
  Span span = span_at(counter_for(floor_div(count, lanes), ceil_div(count, lanes)), lanes);
  if (rest.is_constant()) {
    span.mask = b_.first_lanes(rest.constant(), lanes);
    return span;
  }
  const Val left = value_of(rest);
  span.mask = b_.hoist({left}, [&] {
    const mlir::Type narrow = b_.ops().getI32Type();
    return cast<arith::TruncIOp>(b_.lane_numbers(lanes), narrow) <
           cast<arith::TruncIOp>(left, narrow);
  });
  return span;
}

Vals Indices::fold_tail(const Expr& count, int64_t lanes, const Vals& otherwise,
                        absl::FunctionRef<Vals(const Span&)> body) {
  const Expr rest = mod(count, lanes);
  if (rest == 0) return otherwise;
  const Span span = tail_of(count, lanes, rest);
  const Val exists = holds({rest - 1});
  return exists ? b_.choose(exists, [&] { return body(span); }, otherwise) : body(span);
}

}  // namespace tensmith::cpu
