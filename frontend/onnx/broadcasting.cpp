#include "frontend/onnx/broadcasting.h"

#include <algorithm>
#include <optional>

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/known_values.h"
#include "ops/views.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// These bounds mark a symbol as a chosen size, since they are all that it keeps when its region is
// copied. A size that has them by chance only stretches too, as ONNX allows any to.
constexpr Bounds kChosenBounds = {.low = 0, .high = kFar};

bool is_chosen(const Expr& size) {
  return !size.is_constant() && std::ranges::all_of(symbols_of(size), [](const Expr& symbol) {
    return symbol.bounds() == kChosenBounds;
  });
}

// Of two sizes that are equal unless one is 1.
Expr size_other_than_one(const Expr& a, const Expr& b) {
  return a == b ? a : max(a, b) * min(min(a, b), 1);
}

// A view, whose index is a remainder.
Value stretch_on_call(Value x, int64_t axis, const Expr& wanted) {
  const Expr size = x.size(axis);
  if (size == wanted) return x;
  require(x.graph(), max(is_equal(size, wanted), is_equal(size, 1)), [&] {
    return concat("cannot broadcast the size ", to_string(size), " of ", to_string(x.type()),
                  " to ", to_string(wanted));
  });
  const Shape copies = with_sizes(x, axis, axis, {floor_div(wanted, size)});
  return prims::reshape(prims::broadcast(unsqueeze(x, axis), copies),
                        with_size(x.shape(), axis, wanted));
}

}  // namespace

Expr chosen_size(Value scalar) {
  return prims::bind(scalar, symbolic_values(scalar) ? Bounds{.low = 0} : kChosenBounds);
}

Shape shape_in(Value list) {
  const Values elements = elements_of(list, "the shape");
  if (elements.size() < 2 || std::ranges::any_of(elements, is_known)) {
    return integers(list, 0, "the shape");
  }
  Shape shape;
  for (const Value element : elements) shape.push_back(chosen_size(element));
  return shape;
}

Values with_chosen_sizes_stretched(Values operands) {
  int64_t rank = 0;
  for (const Value x : operands) rank = std::max(rank, x.rank());
  for (int64_t back = 1; back <= rank; ++back) {
    std::optional<Expr> fixed;
    std::optional<Expr> chosen;
    for (const Value x : operands) {
      if (back > x.rank() || x.size(-back) == 1) continue;
      const Expr size = x.size(-back);
      if (is_chosen(size)) {
        chosen = size_other_than_one(chosen.value_or(size), size);
      } else {
        fixed = size;
      }
    }
    if (!chosen) continue;
    for (Value& x : operands) {
      if (back > x.rank() || !is_chosen(x.size(-back))) continue;
      x = stretch_on_call(x, x.rank() - back, fixed.value_or(*chosen));
    }
  }
  return operands;
}

Value expand_mutually(Value x, Shape shape) {
  for (int64_t back = 1; back <= std::min(x.rank(), std::ssize(shape)); ++back) {
    Expr& wanted = shape[shape.size() - back];
    const Expr size = x.size(-back);
    if (size == 1 || wanted == 1 || size == wanted) continue;
    // Two names for the last axis nearly always mean one size, and a remainder there is slow.
    const bool is_given = size.kind() == Expr::Kind::symbol &&
                          (back > 1 || x.rank() == 1 || wanted.is_constant() || is_chosen(wanted));
    Expr result = size;
    if (size.bounds().low <= 1 && (is_given || is_chosen(size))) {
      result = wanted.is_constant() ? wanted : size_other_than_one(size, wanted);
      x = stretch_on_call(x, x.rank() - back, result);
    }
    if (wanted.is_constant()) continue;
    require(x.graph(), max(is_equal(wanted, result), is_equal(wanted, 1)), [&] {
      return concat("cannot expand the size ", to_string(size), " to ", to_string(wanted));
    });
    wanted = result;
  }
  return broadcast_to(x, broadcast_shapes(x.graph(), x.shape(), shape));
}

}  // namespace tensmith::onnx
