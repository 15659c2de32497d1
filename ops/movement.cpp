#include "ops/movement.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// Of tensors that already agree in type and in all other sizes.
Value join_parts(const Values& tensors, int64_t axis) {
  Values parts = tensors;
  std::erase_if(parts, [&](Value part) { return part.size(axis) == 0; });
  if (parts.empty()) return tensors[0];
  return parts.size() == 1 ? parts[0] : prims::cat(parts, axis);
}

Value replace_range(Value x, Value source, int64_t axis, const SliceRange& range) {
  Expr end = range.start + range.length;
  Value joined = join_parts({prims::slice_axis(x, axis, 0, range.start), source,
                             prims::slice_axis(x, axis, end, x.size(axis) - end)},
                            axis);
  return restate(joined, x.shape());
}

Values all_positions(Graph& graph, const Shape& shape) {
  Values positions;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    positions.push_back(prims::positions(graph, shape, axis));
  }
  return positions;
}

// Stretches a new axis beside `axis`, before it or after it, and merges the two.
Value repeat_axis(Value x, int64_t axis, int64_t new_axis, const Expr& repeats) {
  if (repeats == 1) return x;
  require_sizes(x.graph(), {repeats});
  x = unsqueeze(x, new_axis);
  return flatten(prims::broadcast(x, with_size(x.shape(), new_axis, repeats)), axis, axis + 1);
}

Value tile(Value x, const Exprs& repeats) {
  return repeat(x, join(Exprs(std::max<int64_t>(x.rank() - std::ssize(repeats), 0), 1), repeats));
}
ATEN_OP(tile, "tile(Tensor self, SymInt[] dims)");

// [..., C * r * r, H, W] to [..., C, H * r, W * r].
Value pixel_shuffle(Value x, int64_t factor) {
  require_positive({factor}, "factor");
  x = movedim(unflatten(x, -3, {-1, factor, factor}), {-4, -3}, {-3, -1});
  return flatten(flatten(x, -2), -3, -2);
}
ATEN_OP(pixel_shuffle, "pixel_shuffle(Tensor self, int upscale_factor)");

Value pixel_unshuffle(Value x, int64_t factor) {
  require_positive({factor}, "factor");
  x = unflatten(unflatten(x, -2, {-1, factor}), -1, {-1, factor});
  return flatten(movedim(x, {-3, -1}, {-4, -3}), -5, -3);
}
ATEN_OP(pixel_unshuffle, "pixel_unshuffle(Tensor self, int downscale_factor)");

Value channel_shuffle(Value x, int64_t groups) {
  require_positive({groups}, "number of groups");
  Shape grouped = {groups, floor_div(x.size(existing_axis(x, 1)), groups)};
  return flatten(transpose(unflatten(x, 1, grouped), 1, 2), 1, 2);
}
ATEN_OP(channel_shuffle, "channel_shuffle(Tensor self, SymInt groups)",
        "native_channel_shuffle(Tensor self, SymInt groups)");

}  // namespace

Value cat(const Values& tensors, int64_t dim) {
  if (tensors.empty()) fail("cannot concatenate an empty list of tensors");
  DType dtype = result_type({tensors.begin(), tensors.end()});
  // An empty vector may stand beside tensors of any rank.
  Values parts = tensors;
  std::erase_if(parts, [](Value part) { return part.shape() == Shape{0}; });
  if (parts.empty()) return to(tensors[0], dtype);

  int64_t axis = existing_axis(parts[0], dim);
  Shape shape = parts[0].shape();
  for (Value part : parts) {
    auto message = [&] {
      return concat("cannot concatenate ", to_string(parts[0].type()), " and ",
                    to_string(part.type()), " along axis ", dim, ": the other sizes differ");
    };
    if (part.rank() != std::ssize(shape)) fail(message());
    for (int64_t other = 0; other < part.rank(); ++other) {
      if (other != axis)
        shape[other] = agree(part.graph(), shape[other], part.size(other), message);
    }
  }
  for (Value& part : parts)
    part = restate(to(part, dtype), with_size(shape, axis, part.size(axis)));
  return join_parts(parts, axis);
}
ATEN_OP(cat, "cat(Tensor[] tensors, int dim=0)", "concat(Tensor[] tensors, int dim=0)",
        "concatenate(Tensor[] tensors, int dim=0)");

Value stack(const Values& tensors, int64_t dim) {
  Values parts;
  for (Value tensor : tensors) parts.push_back(unsqueeze(tensor, dim));
  return cat(parts, dim);
}
ATEN_OP(stack, "stack(Tensor[] tensors, int dim=0)", "_stack(Tensor[] tensors, int dim=0)");

Value repeat(Value x, const Exprs& repeats) {
  if (std::ssize(repeats) < x.rank()) {
    fail("cannot repeat ", to_string(x.type()), " by ", to_string(repeats),
         ": each axis needs a count");
  }
  x = with_rank(x, std::ssize(repeats));
  for (int64_t axis = 0; axis < x.rank(); ++axis) x = repeat_axis(x, axis, axis, repeats[axis]);
  return x;
}
ATEN_OP(repeat, "repeat(Tensor self, SymInt[] repeats)");

Value repeat_interleave(Value x, const Expr& repeats, std::optional<int64_t> dim) {
  if (!dim) x = flatten(x);
  int64_t axis = existing_axis(x, dim.value_or(0));
  return repeat_axis(x, axis, axis + 1, repeats);
}
ATEN_OP(
    [](Value x, const Expr& repeats, std::optional<int64_t> dim,
       const std::optional<Expr>& /*output_size*/) { return repeat_interleave(x, repeats, dim); },
    "repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, "
    "SymInt? output_size=None)");

Value flip(Value x, const Ints& dims) {
  for (int64_t axis : wrap_axes(dims, x.rank())) {
    if (x.rank() == 0 || x.size(axis).bounds().high <= 1) continue;
    x = prims::slice_axis(x, axis, x.size(axis) - 1, x.size(axis), -1);
  }
  return x;
}
ATEN_OP(flip, "flip(Tensor self, int[] dims)");

Value roll(Value x, const Exprs& shifts, const Ints& dims) {
  if (dims.empty()) return prims::reshape(roll(flatten(x), shifts, {0}), x.shape());
  if (shifts.size() != dims.size()) {
    fail("cannot roll ", dims.size(), " axes by ", shifts.size(), " shifts");
  }
  for (size_t i = 0; i < dims.size(); ++i) {
    int64_t axis = existing_axis(x, dims[i]);
    Expr size = x.size(axis);
    Expr shift = mod(shifts[i], size);
    Value tail = prims::slice_axis(x, axis, size - shift, shift);
    x = restate(join_parts({tail, prims::slice_axis(x, axis, 0, size - shift)}, axis), x.shape());
  }
  return x;
}
ATEN_OP(roll, "roll(Tensor self, SymInt[1] shifts, int[1] dims=[])");

Value diag_embed(Value x, int64_t offset, int64_t dim1, int64_t dim2) {
  const int64_t axis = existing_axis(x, -1);
  const Value zero = prims::constant(x.graph(), x.dtype(), int64_t{0});
  const Value columns =
      pad_axis(x, axis, std::max<int64_t>(offset, 0), max(-Expr(offset), 0), zero);
  const Shape square(2, columns.size(axis));
  const Value distance =
      prims::positions(x.graph(), square, 1) - prims::positions(x.graph(), square, 0);
  return movedim(where(eq(distance, offset), unsqueeze(columns, axis), zero), {-2, -1},
                 {dim1, dim2});
}

Value copy(Value x, Value source) { return broadcast_to(to(source, x.dtype()), x.shape()); }
ATEN_OP(copy, "copy(Tensor self, Tensor src, bool non_blocking=False)");

Value slice_scatter(Value x, Value source, int64_t dim, const std::optional<Expr>& start,
                    const std::optional<Expr>& end, int64_t step) {
  int64_t axis = existing_axis(x, dim);
  SliceRange range = slice_range(x.size(axis), start, end, step);
  source = conform(to(source, x.dtype()), with_size(x.shape(), axis, range.length), "a source");
  if (step == 1) return replace_range(x, source, axis, range);
  Values indices = all_positions(x.graph(), source.shape());
  indices[axis] = indices[axis] * step + range.start;
  return prims::scatter(x, source, indices, prims::Combine::replace);
}
ATEN_OP(slice_scatter,
        "slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? end=None, "
        "SymInt step=1)");

Value select_scatter(Value x, Value source, int64_t dim, const Expr& index) {
  int64_t axis = existing_axis(x, dim);
  source = conform(to(source, x.dtype()), with_sizes(x, axis, axis + 1, {}), "a source");
  return replace_range(x, unsqueeze(source, axis), axis, narrow_range(x, dim, index, 1));
}
ATEN_OP(select_scatter, "select_scatter(Tensor self, Tensor src, int dim, SymInt index)");

Value diagonal_scatter(Value x, Value source, int64_t offset, int64_t dim1, int64_t dim2) {
  source = conform(to(source, x.dtype()), diagonal(x, offset, dim1, dim2).shape(), "a source");
  Values positions = all_positions(x.graph(), source.shape());
  auto next = positions.begin();
  Values indices;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis == wrap_axis(dim1, x.rank())) {
      indices.push_back(positions.back() + std::max<int64_t>(-offset, 0));
    } else if (axis == wrap_axis(dim2, x.rank())) {
      indices.push_back(positions.back() + std::max<int64_t>(offset, 0));
    } else {
      indices.push_back(*next++);
    }
  }
  return prims::scatter(x, source, indices, prims::Combine::replace);
}
ATEN_OP(diagonal_scatter,
        "diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1)");

}  // namespace tensmith::ops
