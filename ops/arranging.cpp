// NumPy's ways to stack, split, turn and lay out tensors, each a few views and a concatenation.
#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/limits.h"
#include "ops/complex.h"
#include "ops/ops.h"
#include "ops/parts.h"
#include "ops/registration.h"

namespace tensmith::ops {
namespace {

void require_axes(Value x, int64_t least, std::string_view action) {
  if (x.rank() < least) {
    fail("cannot ", action, " ", to_string(x.type()), ": it needs at least ", least, " axes");
  }
}

template <int64_t rank>
Value at_least(Value x) {
  return rank == 3 && x.rank() < 3 ? unsqueeze(with_rank(x, 2), 2) : with_rank(x, rank);
}

template <int64_t rank>
Values each_at_least(Values tensors) {
  for (Value& x : tensors) x = at_least<rank>(x);
  return tensors;
}
ATEN_OP(at_least<1>, "atleast_1d(Tensor self)");
ATEN_OP(at_least<2>, "atleast_2d(Tensor self)");
ATEN_OP(at_least<3>, "atleast_3d(Tensor self)");
ATEN_OP(each_at_least<1>, "atleast_1d.Sequence(Tensor[] tensors) -> Tensor[]");
ATEN_OP(each_at_least<2>, "atleast_2d.Sequence(Tensor[] tensors) -> Tensor[]");
ATEN_OP(each_at_least<3>, "atleast_3d.Sequence(Tensor[] tensors) -> Tensor[]");

Value hstack(const Values& tensors) {
  return cat(each_at_least<1>(tensors), !tensors.empty() && tensors[0].rank() > 1 ? 1 : 0);
}
ATEN_OP(hstack, "hstack(Tensor[] tensors)");
ATEN_OP([](const Values& tensors) { return cat(each_at_least<2>(tensors), 0); },
        "vstack(Tensor[] tensors)", "row_stack(Tensor[] tensors)");
ATEN_OP([](const Values& tensors) { return cat(each_at_least<3>(tensors), 2); },
        "dstack(Tensor[] tensors)");

Value column_stack(Values tensors) {
  for (Value& x : tensors) {
    if (x.rank() < 2) x = unsqueeze(flatten(x), 1);
  }
  return cat(tensors, 1);
}
ATEN_OP(column_stack, "column_stack(Tensor[] tensors)");

// Each tensor is padded to whole chunks, and each chunk is flattened.
Value chunk_cat(Values tensors, int64_t dim, int64_t chunks) {
  require_positive({chunks}, "number of chunks");
  int64_t axis = 0;
  for (Value& x : tensors) {
    axis = existing_axis(x, dim);
    const Expr size = ceil_div(x.size(axis), chunks);
    x = pad_axis(x, axis, 0, size * chunks - x.size(axis));
    x = reshape(x, with_sizes(x, axis, x.rank(),
                              {chunks, size * product(sizes_between(x, axis + 1, x.rank()))}));
  }
  return cat(tensors, axis + 1);
}
ATEN_OP(chunk_cat, "_chunk_cat(Tensor[] tensors, int dim, int num_chunks)");

Values split_in_sections(Value x, int64_t sections, int64_t dim) {
  require_positive({sections}, "number of sections");
  const int64_t axis = existing_axis(x, dim);
  require_few_parts(sections);
  Values parts;
  Expr start = 0;
  for (int64_t i = 0; i < sections; ++i) {
    const Expr length = ceil_div(x.size(axis) - i, sections);
    parts.push_back(prims::slice_axis(x, axis, start, length));
    start = start + length;
  }
  return parts;
}
ATEN_OP(split_in_sections,
        "tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0) -> Tensor(a)[]");

Values split_at(Value x, const Exprs& positions, int64_t dim) {
  Values parts;
  Expr start = 0;
  for (const Expr& end : positions) parts.push_back(slice(x, dim, std::exchange(start, end), end));
  parts.push_back(slice(x, dim, start, {}));
  return parts;
}
ATEN_OP(split_at,
        "tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0) -> Tensor(a)[]");

Values split_by_tensor(Value x, Value positions, int64_t dim) {
  if (positions.dtype() != DType::i64 || positions.rank() > 1) {
    fail("expected an i64 number or vector to split by, but got ", to_string(positions.type()));
  }
  Exprs bounds;
  for (Value position : unbind(flatten(positions), 0)) bounds.push_back(prims::bind(position, {}));
  if (positions.rank() == 1) return split_at(x, bounds, dim);
  if (!bounds[0].is_constant()) fail("the number of sections must be known when compiling");
  return split_in_sections(x, bounds[0].constant(), dim);
}
ATEN_OP(split_by_tensor,
        "tensor_split.tensor_indices_or_sections(Tensor(a -> *) self, "
        "Tensor tensor_indices_or_sections, int dim=0) -> Tensor(a)[]");

// A vector's one axis counts as horizontal.
int64_t axis_to_split(Value x, int64_t axis) {
  require_axes(x, axis == 1 ? 1 : std::max<int64_t>(axis + 1, 2), "split");
  return std::min(axis, x.rank() - 1);
}

template <int64_t axis>
Values split_evenly(Value x, int64_t sections) {
  require_positive({sections}, "number of sections");
  const int64_t dim = axis_to_split(x, axis);
  require(x.graph(), is_equal(mod(x.size(dim), sections), 0), [&] {
    return concat("axis ", dim, " of ", to_string(x.type()), " is not divisible by ", sections);
  });
  return split_in_sections(x, sections, dim);
}

template <int64_t axis>
Values split_axis_at(Value x, const Exprs& positions) {
  return split_at(x, positions, axis_to_split(x, axis));
}
ATEN_OP(split_evenly<0>, "vsplit.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]");
ATEN_OP(split_evenly<1>, "hsplit.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]");
ATEN_OP(split_evenly<2>, "dsplit.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]");
ATEN_OP(split_axis_at<0>, "vsplit.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]");
ATEN_OP(split_axis_at<1>, "hsplit.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]");
ATEN_OP(split_axis_at<2>, "dsplit.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]");

template <int64_t axis>
Value flip_axis(Value x) {
  require_axes(x, axis + 1, "flip");
  return flip(x, {axis});
}
ATEN_OP(flip_axis<0>, "flipud(Tensor self)");
ATEN_OP(flip_axis<1>, "fliplr(Tensor self)");

Value rot90(Value x, int64_t quarters, const Ints& dims) {
  require_axes(x, 2, "rotate");
  if (wrap_axes(dims, x.rank()).size() != 2) fail("a rotation needs 2 axes, not ", dims.size());
  for (int64_t turn = 0; turn < (quarters & 3); ++turn) {
    x = transpose(flip(x, {dims[1]}), dims[0], dims[1]);
  }
  return x;
}
ATEN_OP(rot90, "rot90(Tensor self, int k=1, int[] dims=[0, 1])");

ATEN_OP(diag_embed, "diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1)");
ATEN_OP([](Value x, int64_t offset) { return diag_embed(flatten(x), offset); },
        "diagflat(Tensor self, int offset=0)");

Value diag(Value x, int64_t offset) {
  if (x.rank() == 1) return diag_embed(x, offset);
  if (x.rank() != 2) fail("diag needs a vector or a matrix, but got ", to_string(x.type()));
  return diagonal(x, offset, 0, 1);
}
ATEN_OP(diag, "diag(Tensor self, int diagonal=0)");

// With `wrap`, the diagonal of a tall matrix starts again after one row's gap.
Value fill_diagonal(Value x, const Scalar& value, bool wrap) {
  require_axes(x, 2, "fill the diagonal of");
  const auto along = [&](int64_t axis) { return prims::positions(x.graph(), x.shape(), axis); };
  const Value row = wrap && x.rank() == 2 ? remainder(along(0), x.size(1) + 1) : along(0);
  Value on_diagonal = eq(row, along(1));
  for (int64_t axis = 1; x.rank() > 2 && axis < x.rank(); ++axis) {
    require(x.graph(), is_equal(x.size(axis), x.size(0)),
            [&] { return concat("all axes of ", to_string(x.type()), " must be of one size"); });
    on_diagonal = on_diagonal & eq(row, along(axis));
  }
  return where(on_diagonal, full_like(x, value), x);
}
ATEN_OP(fill_diagonal, "fill_diagonal_(Tensor(a!) self, Scalar fill_value, bool wrap=False)");

Value block_diag(Graph& graph, Values blocks) {
  if (blocks.empty()) return zeros(graph, {1, 0});
  DType dtype = blocks[0].dtype();
  Expr width = 0;
  for (Value& block : blocks) {
    if (block.rank() > 2) fail("a block has at most 2 axes, but got ", to_string(block.type()));
    block = with_rank(block, 2);
    dtype = promote_types(dtype, block.dtype());
    width = width + block.size(1);
  }
  Expr before = 0;
  for (Value& block : blocks) {
    const Expr end = before + block.size(1);
    block = prims::pad(to(block, dtype), zeros(graph, {}, dtype), {0, std::exchange(before, end)},
                       {0, width - end});
  }
  return cat(blocks, 0);
}
ATEN_OP(block_diag, "block_diag(Tensor[] tensors)");

// A row for each way to choose one element of each vector.
Value all_choices(Values vectors) {
  const int64_t count = std::ssize(vectors);
  for (int64_t i = 0; i < count; ++i) {
    if (vectors[i].rank() != 1) fail("expected a vector, but got ", to_string(vectors[i].type()));
    require_same_dtype(vectors[0], vectors[i], "combine");
    vectors[i] = along_axis(vectors[i], i, count);
  }
  vectors = broadcast_tensors(vectors);
  for (Value& x : vectors) x = flatten(x);
  return stack(vectors, 1);
}
ATEN_OP(
    [](const Values& vectors) {
      const Value rows = all_choices(vectors);
      return vectors.size() == 1 ? vectors[0] : rows;
    },
    "cartesian_prod(Tensor[] tensors)");

Value combinations(Value x, int64_t count, bool with_replacement) {
  if (x.rank() != 1) fail("expected a vector, but got ", to_string(x.type()));
  if (count < 0 || count > limits::kRank) fail("cannot choose ", count, " elements");
  if (count == 0) return zeros(x.graph(), {0}, x.dtype());
  const Value choices = all_choices(Values(count, prims::iota(x.graph(), x.size(0))));
  const Value steps = slice(choices, 1, 1, {}) - slice(choices, 1, 0, -1);
  const Value ascends = all(steps >= (with_replacement ? 0 : 1), Ints{1});
  return prims::gather(x, {index_select(choices, 0, flatten(nonzero(ascends)))});
}
ATEN_OP(combinations, "combinations(Tensor self, int r=2, bool with_replacement=False)");

Value sum_to_size(Value x, const Shape& shape) {
  const int64_t extra = x.rank() - std::ssize(shape);
  const auto message = [&] {
    return concat("cannot sum ", to_string(x.type()), " to ", to_string(shape));
  };
  if (extra < 0) fail(message());
  Ints axes = axis_range(0, extra);
  for (int64_t axis = extra; axis < x.rank(); ++axis) {
    const Expr& size = shape[axis - extra];
    if (size == 1 && x.size(axis) != 1) {
      axes.push_back(axis);
    } else {
      agree(x.graph(), x.size(axis), size, message);
    }
  }
  return axes.empty() ? x : reshape(sum(x, axes, true), shape);
}
ATEN_OP(sum_to_size, "sum_to_size(Tensor self, SymInt[] size)");

// The unsigned integers that hold the same bytes, in the order of little-endian memory.
Value regroup_bytes(Value x, DType target) {
  const int64_t from = bit_width(x.dtype());
  const int64_t width = bit_width(target);
  if (from == width) return x;
  if (x.rank() == 0) fail("cannot view a tensor without axes as elements of another size");
  const int64_t ratio = std::max(from, width) / std::min(from, width);
  const Value shifts = prims::iota(x.graph(), ratio) * std::min(from, width);
  const auto shift = [&](Prim prim, Value words) {
    return prims::apply(prim, broadcast_tensors({to(words, DType::i64), shifts}));
  };
  if (from > width) return flatten(to(shift(Prim::shift_right, unsqueeze(x, -1)), target), -2);
  return to(sum(shift(Prim::shift_left, unflatten(x, -1, {-1, ratio})), {-1}, false), target);
}

DType word_type(DType dtype) {
  const int width = bit_width(dtype);
  if (width <= 16) return width == 8 ? DType::u8 : DType::u16;
  return width == 32 ? DType::u32 : DType::u64;
}

Value view_as_type(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (is_complex(x.dtype())) {
    const bool keeps_shape = bit_width(x.dtype()) == bit_width(dtype);
    const Value parts = view_as_type(flatten(view_as_real(with_rank(x, 1)), -2), dtype);
    return keeps_shape ? reshape(parts, x.shape()) : parts;
  }
  if (is_complex(dtype)) {
    const Value pairs = unflatten(view_as_type(with_rank(x, 1), real_type(dtype)), -1, {-1, 2});
    return x.rank() == 0 ? reshape(view_as_complex(pairs), {}) : view_as_complex(pairs);
  }
  const DType source = word_type(x.dtype());
  x = x.dtype() == DType::boolean ? to(x, source) : prims::bitcast(x, source);
  x = regroup_bytes(x, word_type(dtype));
  return dtype == DType::boolean ? to(x, dtype) : prims::bitcast(x, dtype);
}
ATEN_OP(view_as_type, "view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)",
        "view_copy.dtype(Tensor self, ScalarType dtype)");

}  // namespace
}  // namespace tensmith::ops
