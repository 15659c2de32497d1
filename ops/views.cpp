#include "ops/views.h"

#include <algorithm>
#include <utility>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/derivatives.h"
#include "ops/parts.h"
#include "ops/registration.h"
#include "ops/shapes.h"

namespace tensmith::ops {
namespace {

Expr missing_size(const Shape& from, const Shape& known) {
  if (product(known) == 0) fail("cannot infer the size -1 beside a size of 0");
  return quotient(product(from), product(known));
}

// Sizes that hold as many elements as `from`, with the one -1 resolved.
Shape resolve_sizes(Graph& graph, const Shape& from, const Shape& wanted) {
  auto message = [&] {
    return concat("cannot reshape ", to_string(from), " to ", to_string(wanted),
                  ": the numbers of elements differ");
  };
  Shape known = wanted;
  if (std::erase(known, Expr(-1)) > 1)
    fail("the shape ", to_string(wanted), " has more than one -1");
  require_sizes(graph, known);
  Shape sizes = wanted;
  if (known.size() < wanted.size())
    std::ranges::replace(sizes, Expr(-1), missing_size(from, known));
  agree(graph, product(from), product(sizes), message);
  return sizes;
}

// A bound counted from the start, and not yet clamped to the size.
Expr from_start(const Expr& bound, const Expr& size) {
  // Python's open ends arrive as the extreme integers, with which sums would overflow.
  constexpr int64_t open_end = int64_t{1} << 62;
  if (bound.bounds().low >= open_end) return size;
  if (bound.bounds().high <= -open_end) return 0;
  if (provably_less_equal(0, bound)) return bound;
  return tensmith::select(is_less(bound, 0), max(bound + size, 0), bound);
}

Expr wrap_position(const Expr& position, const Expr& size) {
  return provably_less_equal(0, position) ? position : position + is_less(position, 0) * size;
}

Value identity(Value x) { return x; }
ATEN_OP(detach, "detach(Tensor(a) self) -> Tensor(a)", "detach_copy(Tensor self)");
ATEN_OP(identity, "alias(Tensor(a) self) -> Tensor(a)", "lift_fresh(Tensor(a) self) -> Tensor(a)",
        "positive(Tensor(a) self) -> Tensor(a)",
        "contiguous(Tensor(a) self, *, MemoryFormat memory_format=contiguous_format) -> Tensor(a)",
        "clone(Tensor self, *" MEMORY_FORMAT ")", "lift_fresh_copy(Tensor self)",
        "lift(Tensor self)", "alias_copy(Tensor self)", "_lazy_clone(Tensor self)");

Value reverse_axes(Value x) {
  Ints axes = axis_range(0, x.rank());
  std::ranges::reverse(axes);
  return permute(x, axes);
}
ATEN_OP(reverse_axes, "numpy_T(Tensor(a) self) -> Tensor(a)");

Value transpose_matrix(Value x) {
  if (x.rank() > 2) fail("t() needs at most 2 axes, but got ", to_string(x.type()));
  return reverse_axes(x);
}
ATEN_OP(transpose_matrix, "t(Tensor(a) self) -> Tensor(a)", "t_copy(Tensor self)");

Value reshape_from_tensor(Value x, Value sizes) {
  Shape shape;
  for (Value size : unbind(sizes, 0))
    shape.push_back(prims::bind(prims::convert(size, DType::i64), {.low = 0}));
  return reshape(x, shape);
}
ATEN_OP(reshape_from_tensor, "_reshape_from_tensor(Tensor self, Tensor shape)");

Values meshgrid(Values vectors, const std::string& indexing) {
  if (indexing != "ij" && indexing != "xy") {
    fail("expected the indexing 'ij' or 'xy', but got '", indexing, "'");
  }
  int64_t rank = std::ssize(vectors);
  for (int64_t i = 0; i < rank; ++i) {
    bool swapped = indexing == "xy" && rank > 1 && i < 2;
    vectors[i] = along_axis(vectors[i], swapped ? 1 - i : i, rank);
  }
  return broadcast_tensors(vectors);
}
ATEN_OP(meshgrid, "meshgrid.indexing(Tensor[] tensors, *, str indexing) -> Tensor[]");
ATEN_OP([](const Values& vectors) { return meshgrid(vectors, "ij"); },
        "meshgrid(Tensor[] tensors) -> Tensor[]");
ATEN_OP(broadcast_tensors, "broadcast_tensors(Tensor[] tensors) -> Tensor[]");

// `count` pieces of the size, the last of which takes what is left.
Values pieces(Value x, int64_t axis, const Expr& size, int64_t count) {
  require_few_parts(count);
  Exprs sizes(count, size);
  sizes.back() = x.size(axis) - size * (count - 1);
  return split_with_sizes(x, sizes, axis);
}

}  // namespace

Value reshape(Value x, const Shape& shape) {
  return prims::reshape(x, resolve_sizes(x.graph(), x.shape(), shape));
}
ATEN_OP(reshape, "reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)",
        "view(Tensor(a) self, SymInt[] size) -> Tensor(a)",
        "_unsafe_view(Tensor self, SymInt[] size)", "view_copy(Tensor self, SymInt[] size)",
        "_reshape_copy(Tensor self, SymInt[] size)");
ATEN_OP([](Value x, const Shape& shape, const Exprs& /*strides*/) { return reshape(x, shape); },
        "_reshape_alias(Tensor(a) self, SymInt[] size, SymInt[] stride) -> Tensor(a)",
        "_reshape_alias_copy(Tensor self, SymInt[] size, SymInt[] stride)");
ATEN_OP([](Value x, Value other) { return reshape(x, other.shape()); },
        "view_as(Tensor(a) self, Tensor other) -> Tensor(a)",
        "reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)");

Value resize_storage(Value x, const Shape& shape) {
  require_sizes(x.graph(), shape);
  const Expr count = product(shape);
  x = flatten(x);
  x = prims::pad(x, prims::constant(x.graph(), x.dtype(), int64_t{0}), {0},
                 {max(count - x.size(0), 0)});
  return prims::reshape(prims::slice_axis(x, 0, 0, count), shape);
}
ATEN_OP(resize_storage, "resize(Tensor self, SymInt[] size, *" MEMORY_FORMAT ")");
ATEN_OP([](Value x, Value other) { return resize_storage(x, other.shape()); },
        "resize_as(Tensor self, Tensor the_template, *" MEMORY_FORMAT ")");

Value flatten(Value x, int64_t start_dim, int64_t end_dim) {
  int64_t begin = wrap_axis(start_dim, x.rank());
  int64_t end = wrap_axis(end_dim, x.rank()) + 1;
  if (begin >= end) fail("cannot flatten from axis ", start_dim, " back to axis ", end_dim);
  x = with_rank(x, 1);
  return prims::reshape(x, with_sizes(x, begin, end, {product(sizes_between(x, begin, end))}));
}
ATEN_OP(flatten,
        "flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)");
ATEN_OP([](Value x) { return flatten(x); }, "ravel(Tensor(a) self) -> Tensor(a)");

Value unflatten(Value x, int64_t dim, const Shape& sizes) {
  int64_t axis = existing_axis(x, dim);
  return prims::reshape(
      x, with_sizes(x, axis, axis + 1, resolve_sizes(x.graph(), {x.size(axis)}, sizes)));
}
ATEN_OP(unflatten, "unflatten.int(Tensor(a) self, int dim, SymInt[] sizes) -> Tensor(a)");

// The rank is static, so a symbolic size is checked to be 1 on every call or on none.
Value squeeze(Value x, const Ints& dims) {
  Ints axes = wrap_axes(dims, x.rank());
  Shape kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    Expr size = x.size(axis);
    bool named = std::ranges::binary_search(axes, axis);
    bool dropped = named && size != 0 && size.bounds().high <= 1;
    if (!dropped) kept.push_back(size);
    if (!named) continue;
    require(x.graph(), dropped ? is_equal(size, 1) : 1 - is_equal(size, 1), [&] {
      return concat("cannot squeeze axis ", axis, " of ", to_string(x.type()),
                    ": the rank is fixed ", "for a size that is ", dropped ? "1" : "not 1");
    });
  }
  return prims::reshape(x, kept);
}
ATEN_OP(squeeze, "squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)",
        "squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)",
        "squeeze_copy.dim(Tensor self, int dim)", "squeeze_copy.dims(Tensor self, int[] dim)");

Value squeeze_all(Value x) { return squeeze(x, axis_range(0, x.rank())); }
ATEN_OP(squeeze_all, "squeeze(Tensor(a) self) -> Tensor(a)", "squeeze_copy(Tensor self)");

Value unsqueeze(Value x, int64_t dim) {
  int64_t axis = wrap_axis(dim, x.rank() + 1);
  return prims::reshape(x, with_sizes(x, axis, axis, {1}));
}
ATEN_OP(unsqueeze, "unsqueeze(Tensor(a) self, int dim) -> Tensor(a)",
        "unsqueeze_copy(Tensor self, int dim)");

Value expand(Value x, const Shape& sizes) {
  Shape shape = sizes;
  for (int64_t back = 1; back <= std::min(x.rank(), std::ssize(shape)); ++back) {
    Expr& size = shape[shape.size() - back];
    if (size == -1) size = x.size(-back);
  }
  require_sizes(x.graph(), shape);
  return broadcast_to(x, shape);
}
ATEN_OP(expand, "expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)",
        "expand_copy(Tensor self, SymInt[] size, *, bool implicit=False)",
        "broadcast_to(Tensor(a) self, SymInt[] size) -> Tensor(a)");
ATEN_OP([](Value x, Value other) { return broadcast_to(x, other.shape()); },
        "expand_as(Tensor(a) self, Tensor other) -> Tensor(a)");

Value permute(Value x, const Ints& dims) {
  if (std::ssize(wrap_axes(dims, x.rank())) != x.rank()) {
    fail("cannot permute ", to_string(x.type()), " by ", dims.size(), " axes");
  }
  Ints axes;
  for (int64_t dim : dims) axes.push_back(wrap_axis(dim, x.rank()));
  return prims::transpose(x, axes);
}
ATEN_OP(permute, "permute(Tensor(a) self, int[] dims) -> Tensor(a)",
        "permute_copy(Tensor self, int[] dims)");

Value transpose(Value x, int64_t dim0, int64_t dim1) {
  int64_t first = wrap_axis(dim0, x.rank());
  int64_t second = wrap_axis(dim1, x.rank());
  if (first == second) return x;
  Ints axes = axis_range(0, x.rank());
  std::swap(axes[first], axes[second]);
  return prims::transpose(x, axes);
}
ATEN_OP(transpose, "transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)",
        "transpose_copy.int(Tensor self, int dim0, int dim1)",
        "swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)",
        "swapdims(Tensor(a) self, int dim0, int dim1) -> Tensor(a)");
ATEN_OP([](Value x) { return x.rank() == 0 ? x : transpose(x, -2, -1); },
        "mT(Tensor(a) self) -> Tensor(a)");

Value movedim(Value x, const Ints& sources, const Ints& destinations) {
  Ints moved = wrap_axes(sources, x.rank());
  if (moved.size() != wrap_axes(destinations, x.rank()).size()) {
    fail("cannot move ", sources.size(), " axes to ", destinations.size(), " places");
  }
  if (x.rank() == 0) return x;
  Ints axes(x.rank(), -1);
  for (size_t i = 0; i < sources.size(); ++i) {
    axes[wrap_axis(destinations[i], x.rank())] = wrap_axis(sources[i], x.rank());
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::binary_search(moved, axis)) *std::ranges::find(axes, -1) = axis;
  }
  return prims::transpose(x, axes);
}
ATEN_OP(movedim, "movedim.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
        "movedim.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
        "moveaxis.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
        "moveaxis.int(Tensor(a) self, int source, int destination) -> Tensor(a)");

SliceRange slice_range(const Expr& size, const std::optional<Expr>& start,
                       const std::optional<Expr>& end, int64_t step) {
  require_positive({step}, "step");
  Expr first = from_start(start.value_or(0), size);
  Expr last = min(from_start(end.value_or(size), size), size);
  return {min(first, size), ceil_div(max(last - first, 0), step)};
}

Value slice(Value x, int64_t dim, const std::optional<Expr>& start, const std::optional<Expr>& end,
            int64_t step) {
  int64_t axis = existing_axis(x, dim);
  SliceRange range = slice_range(x.size(axis), start, end, step);
  return prims::slice_axis(x, axis, range.start, range.length, step);
}
ATEN_OP(slice,
        "slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, "
        "SymInt step=1) -> Tensor(a)",
        "slice_copy.Tensor(Tensor self, int dim=0, SymInt? start=None, SymInt? end=None, SymInt "
        "step=1)");

SliceRange narrow_range(Value x, int64_t dim, const Expr& start, const Expr& length) {
  Expr size = x.size(existing_axis(x, dim));
  Expr first = wrap_position(start, size);
  Expr fits = min(is_at_most(0, min(first, length)), is_at_most(first + length, size));
  require(x.graph(), fits, [&] {
    std::string what = length == 1
                           ? concat("index ", to_string(start))
                           : concat("a length of ", to_string(length), " from ", to_string(start));
    return concat(what, " is out of range for axis ", dim, " of ", to_string(x.type()));
  });
  return {first, length};
}

Value narrow(Value x, int64_t dim, const Expr& start, const Expr& length) {
  return prims::slice_axis(x, existing_axis(x, dim), narrow_range(x, dim, start, length).start,
                           length);
}
ATEN_OP(narrow, "narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)",
        "narrow_copy(Tensor self, int dim, SymInt start, SymInt length)");
ATEN_OP(
    [](Value x, int64_t dim, Value start, const Expr& length) {
      return narrow(x, dim, prims::bind(prims::convert(start, DType::i64), {}), length);
    },
    "narrow.Tensor(Tensor(a) self, int dim, Tensor start, SymInt length) -> Tensor(a)");

Value select(Value x, int64_t dim, const Expr& index) {
  return squeeze(narrow(x, dim, index, 1), {dim});
}
ATEN_OP(select, "select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)",
        "select_copy.int(Tensor self, int dim, SymInt index)");

// In the flattened matrix, a diagonal has a step of one more than a row.
Value diagonal(Value x, int64_t offset, int64_t dim1, int64_t dim2) {
  x = movedim(x, {dim1, dim2}, {-2, -1});
  x = slice(x, offset < 0 ? -2 : -1, offset < 0 ? -Expr(offset) : offset, {});
  Expr length = min(x.size(-2), x.size(-1));
  if (x.size(-1).is_constant()) {
    return prims::slice_axis(flatten(x, -2), x.rank() - 2, 0, length, x.size(-1).constant() + 1);
  }
  Shape shape = with_sizes(x, x.rank() - 2, x.rank(), {length});
  Values indices;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    indices.push_back(prims::positions(x.graph(), shape, std::min(axis, x.rank() - 2)));
  }
  return prims::gather(x, indices);
}
ATEN_OP(diagonal, "diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)",
        "diagonal_copy(Tensor self, int offset=0, int dim1=0, int dim2=1)",
        "linalg_diagonal(Tensor(a) A, *, int offset=0, int dim1=-2, int dim2=-1) -> Tensor(a)");

Value unfold(Value x, int64_t dim, const Expr& size, int64_t step) {
  require_positive({step}, "step");
  int64_t axis = wrap_axis(dim, x.rank());
  if (x.rank() == 0) return narrow(with_rank(x, 1), 0, 0, size);
  require(x.graph(), min(is_at_most(0, size), is_at_most(size, x.size(axis))), [&] {
    return concat("a window of ", to_string(size), " does not fit axis ", dim, " of ",
                  to_string(x.type()));
  });
  if (size != 0) return prims::window(x, {axis}, {size}, {step}, {1});
  Shape shape = with_size(x.shape(), axis, floor_div(x.size(axis), step) + 1);
  return prims::full(x.graph(), {x.dtype(), join(shape, {0})}, int64_t{0});
}
ATEN_OP(unfold, "unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)",
        "unfold_copy(Tensor self, int dimension, int size, int step)");

Values split(Value x, const Expr& size, int64_t dim) {
  int64_t axis = existing_axis(x, dim);
  if (x.size(axis) == 0 || provably_less_equal(x.size(axis), size)) return {x};
  if (size.is_constant()) require_positive({size.constant()}, "size to split by");
  Expr count = exact_quotient(x.size(axis), size).value_or(ceil_div(x.size(axis), size));
  if (!count.is_constant()) {
    fail("cannot split axis ", dim, " of ", to_string(x.type()), " by ", to_string(size),
         ": the number of pieces must be known when compiling");
  }
  return pieces(x, axis, size, count.constant());
}
ATEN_OP(split, "split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]",
        "split_copy.Tensor(Tensor self, SymInt split_size, int dim=0) -> Tensor[]",
        "unsafe_split.Tensor(Tensor self, SymInt split_size, int dim=0) -> Tensor[]");

Values split_with_sizes(Value x, const Exprs& sizes, int64_t dim) {
  int64_t axis = existing_axis(x, dim);
  require_sizes(x.graph(), sizes);
  Exprs starts = {0};
  for (const Expr& size : sizes) starts.push_back(starts.back() + size);
  agree(x.graph(), starts.back(), x.size(axis), [&] {
    return concat("cannot split axis ", dim, " of ", to_string(x.type()), " into sizes ",
                  to_string(sizes));
  });
  Values parts;
  for (size_t i = 0; i < sizes.size(); ++i) {
    parts.push_back(prims::slice_axis(x, axis, starts[i], sizes[i]));
  }
  return parts;
}
ATEN_OP(split_with_sizes,
        "split_with_sizes(Tensor(a -> *) self, SymInt[] split_sizes, int dim=0) -> Tensor(a)[]",
        "split_with_sizes_copy(Tensor self, SymInt[] split_sizes, int dim=0) -> Tensor[]",
        "unsafe_split_with_sizes(Tensor self, SymInt[] split_sizes, int dim=0) -> Tensor[]",
        "split.sizes(Tensor(a -> *) self, SymInt[] split_size, int dim=0) -> Tensor(a)[]");

// A short axis gives fewer chunks. Their number is static, so a symbolic axis must give them all.
Values chunk(Value x, int64_t chunks, int64_t dim) {
  require_positive({chunks}, "number of chunks");
  int64_t axis = existing_axis(x, dim);
  Expr total = x.size(axis);
  Expr size = ceil_div(total, chunks);
  if (total.is_constant() && total != 0) return split(x, size, dim);
  require(x.graph(), max(is_less(size * (chunks - 1), total), is_equal(total, 0)), [&] {
    return concat("axis ", dim, " of ", to_string(x.type()), " is too short for ", chunks,
                  " chunks");
  });
  return pieces(x, axis, size, chunks);
}
ATEN_OP(chunk, "chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]",
        "unsafe_chunk(Tensor self, int chunks, int dim=0) -> Tensor[]");

Values unbind(Value x, int64_t dim) {
  Expr count = x.size(existing_axis(x, dim));
  if (!count.is_constant()) {
    fail("cannot unbind axis ", dim, " of ", to_string(x.type()),
         ": its size must be known when compiling");
  }
  require_few_parts(count.constant());
  Values parts;
  for (int64_t i = 0; i < count.constant(); ++i) parts.push_back(select(x, dim, i));
  return parts;
}
ATEN_OP(unbind, "unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]",
        "unbind_copy.int(Tensor self, int dim=0) -> Tensor[]");

}  // namespace tensmith::ops
