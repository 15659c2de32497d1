#include "ops/shapes.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/impossible_sizes.h"

namespace tensmith::ops {
namespace {

bool is_simpler(const Expr& a, const Expr& b) {
  if (a.is_constant() || b.is_constant()) return a.is_constant();
  // Ties go by the text, so that the choice does not depend on the order of the operands.
  std::string first = to_string(a);
  std::string second = to_string(b);
  return first.size() != second.size() ? first.size() < second.size() : first < second;
}

// Besides the constant 1, that is a size such as min(n, 1), which `x[-1:]` has.
bool stretches(const Expr& size, const Expr& other) {
  if (size == 1) return true;
  return !size.is_constant() && size.bounds().high <= 1 && other.bounds().high > 1;
}

std::string differ(const Expr& a, const Expr& b) {
  return concat(": sizes ", to_string(a), " and ", to_string(b), " differ");
}

}  // namespace

int64_t wrap_axis(int64_t axis, int64_t rank) {
  int64_t count = std::max<int64_t>(rank, 1);
  if (axis < -count || axis >= count) {
    fail("axis ", axis, " is out of range for a tensor of rank ", rank);
  }
  return axis < 0 ? axis + count : axis;
}

Ints wrap_axes(const Ints& axes, int64_t rank) {
  Ints wrapped;
  for (int64_t axis : axes) wrapped.push_back(wrap_axis(axis, rank));
  std::ranges::sort(wrapped);
  if (auto twice = std::ranges::adjacent_find(wrapped); twice != wrapped.end()) {
    fail("axis ", *twice, " is named twice");
  }
  return wrapped;
}

int64_t existing_axis(Value x, int64_t axis) {
  if (x.rank() == 0) fail("axis ", axis, " is out of range for a tensor of rank 0");
  return wrap_axis(axis, x.rank());
}

Ints axis_range(int64_t begin, int64_t end) {
  Ints axes(std::max<int64_t>(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Shape sizes_between(Value x, int64_t begin, int64_t end) {
  return {x.shape().begin() + begin, x.shape().begin() + end};
}

Shape with_size(Shape shape, int64_t axis, Expr size) {
  shape[axis] = std::move(size);
  return shape;
}

Shape with_sizes(Value x, int64_t begin, int64_t end, const Shape& sizes) {
  return join(join(sizes_between(x, 0, begin), sizes), sizes_between(x, end, x.rank()));
}

Shape join(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Ints per_axis(const Ints& values, int64_t count, std::string_view name) {
  if (std::ssize(values) == count) return values;
  if (values.size() != 1) {
    fail("expected 1 or ", count, " values for ", name, ", but got ", values.size());
  }
  Ints repeated(count, values[0]);
  return repeated;
}

void require_positive(const Ints& values, std::string_view name) {
  for (int64_t value : values) {
    if (value <= 0) fail("expected a positive ", name, ", but got ", value);
  }
}

void require(Graph& graph, const Expr& condition, Message message) {
  if (condition == 0) throw ImpossibleSizes(message());
  if (!condition.is_constant()) prims::check(graph, condition, message());
}

Expr is_at_most(const Expr& a, const Expr& b) {
  return provably_less_equal(a, b) ? Expr(1) : 1 - is_less(b, a);
}

void require_sizes(Graph& graph, const Shape& shape) {
  for (const Expr& size : shape) {
    require(graph, is_at_most(0, size),
            [&] { return concat("the shape ", to_string(shape), " has a negative size"); });
  }
}

Expr agree(Graph& graph, const Expr& a, const Expr& b, Message message) {
  if (a == b) return a;
  require(graph, provably_different(a, b) ? Expr(0) : is_equal(a, b), message);
  return is_simpler(a, b) ? a : b;
}

Values agree_on_axis(Values tensors, int64_t axis, Message message) {
  const Expr size = tensors.at(0).size(existing_axis(tensors[0], axis));
  for (Value& x : tensors) {
    const int64_t own = existing_axis(x, axis);
    agree(x.graph(), x.size(own), size, message);
    x = restate_axis(x, own, size);
  }
  return tensors;
}

// A slice keeps each index as it is, where a reshape would divide by the sizes.
Value restate(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return prims::slice(x, Exprs(shape.size(), 0), Ints(shape.size(), 1), shape);
}

Value restate_axis(Value x, int64_t axis, Expr size) {
  return restate(x, with_size(x.shape(), axis, std::move(size)));
}

void require_rank(Value x, int64_t rank, std::string_view role) {
  if (x.rank() != rank) {
    fail("expected ", role, " of rank ", rank, ", but got ", to_string(x.type()));
  }
}

Value conform(Value x, const Shape& shape, std::string_view role) {
  auto message = [&] {
    return concat("expected ", role, " of shape ", to_string(shape), ", but got ",
                  to_string(x.type()));
  };
  if (x.rank() != std::ssize(shape)) fail(message());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    agree(x.graph(), x.size(axis), shape[axis], message);
  }
  return restate(x, shape);
}

Shape broadcast_shapes(Graph& graph, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Expr& first = a[a.size() - back];
    const Expr& second = b[b.size() - back];
    Expr& size = result[result.size() - back];
    if (stretches(first, second)) {
      size = second;
    } else if (stretches(second, first)) {
      size = first;
    } else {
      size = agree(graph, first, second, [&] {
        return concat("cannot broadcast ", to_string(a), " with ", to_string(b),
                      differ(first, second));
      });
    }
  }
  return result;
}

Value align_to(Value x, const Shape& shape) {
  auto message = [&] {
    return concat("cannot broadcast ", to_string(x.type()), " to ", to_string(shape));
  };
  if (x.rank() > std::ssize(shape)) fail(message());
  Value ranked = with_rank(x, std::ssize(shape));
  Shape aligned;
  for (int64_t axis = 0; axis < ranked.rank(); ++axis) {
    Expr size = ranked.size(axis);
    aligned.push_back(stretches(size, shape[axis]) ? Expr(1) : shape[axis]);
    agree(x.graph(), size, aligned.back(), [&] { return message() + differ(size, shape[axis]); });
  }
  return restate(ranked, aligned);
}

Value broadcast_to(Value x, const Shape& shape) {
  return x.shape() == shape ? x : prims::broadcast(align_to(x, shape), shape);
}

Values broadcast_tensors(const Values& tensors) {
  Shape shape;
  for (Value tensor : tensors) shape = broadcast_shapes(tensor.graph(), shape, tensor.shape());
  Values result;
  for (Value tensor : tensors) result.push_back(broadcast_to(tensor, shape));
  return result;
}

Value with_rank(Value x, int64_t rank) {
  return x.rank() >= rank ? x : prims::reshape(x, join(Shape(rank - x.rank(), 1), x.shape()));
}

Expr quotient(const Expr& dividend, const Expr& divisor) {
  return exact_quotient(dividend, divisor).value_or(floor_div(dividend, divisor));
}

Expr size_from(Value value) { return prims::bind(prims::convert(value, DType::i64), {.low = 0}); }

Value along_axis(Value vector, int64_t axis, int64_t rank) {
  return prims::reshape(vector, with_size(Shape(rank, 1), axis, vector.type().element_count()));
}

}  // namespace tensmith::ops
