#include "ops/indexing.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

using Indices = std::vector<OptionalValue>;
using prims::Combine;

Value as_positions(Value indices) {
  if (!is_integer(indices.dtype())) {
    fail("expected indices of an integer type, but got ", to_string(indices.type()));
  }
  return to(indices, DType::i64);
}

bool is_mask(Value index) { return index.dtype() == DType::boolean || index.dtype() == DType::u8; }

// For each axis of x, the position of every selected element. The indices, one of which at least is
// present, are broadcast. Their axes stand where they do if they are adjacent, and first otherwise.
Values select_positions(Value x, Indices indices) {
  Graph& graph = x.graph();
  indices.resize(x.rank());
  Shape common;
  Shape shape;
  Ints indexed;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (const OptionalValue& index = indices[axis]) {
      common = broadcast_shapes(graph, common, index->shape());
      indexed.push_back(axis);
    } else {
      shape.push_back(x.size(axis));
    }
  }
  int64_t place = indexed.back() - indexed.front() < std::ssize(indexed) ? indexed.front() : 0;
  Shape trailing(shape.size() - place, 1);
  shape.insert(shape.begin() + place, common.begin(), common.end());

  Values positions;
  int64_t whole_axes = 0;
  for (const OptionalValue& index : indices) {
    if (index) {
      positions.push_back(
          broadcast_to(prims::reshape(*index, join(index->shape(), trailing)), shape));
    } else {
      int64_t axis = whole_axes < place ? whole_axes : whole_axes + std::ssize(common);
      positions.push_back(prims::positions(graph, shape, axis));
      ++whole_axes;
    }
  }
  return positions;
}

Values positions_on_axis(Value x, int64_t axis, Value indices) {
  Indices list(axis + 1);
  list[axis] = as_positions(indices);
  return select_positions(x, list);
}

// For gather and scatter: the other axes of the indices lie over those of x.
Values overlaid_positions(Value x, int64_t dim, Value indices) {
  int64_t axis = wrap_axis(dim, x.rank());
  x = with_rank(x, 1);
  indices = with_rank(as_positions(indices), 1);
  auto message = [&] {
    return concat("the indices ", to_string(indices.type()), " do not fit ", to_string(x.type()),
                  " outside axis ", dim);
  };
  if (indices.rank() != x.rank()) fail(message());
  Values positions;
  for (int64_t other = 0; other < x.rank(); ++other) {
    if (other != axis) require(x.graph(), is_at_most(indices.size(other), x.size(other)), message);
    positions.push_back(other == axis ? indices
                                      : prims::positions(x.graph(), indices.shape(), other));
  }
  return positions;
}

// A tensor of rank 0 is updated as one of a single element.
Value update(Value x, Value updates, const Values& positions, Combine combine) {
  DType dtype = combine == Combine::add ? widen(x).dtype() : x.dtype();
  if (combine == Combine::add && dtype == DType::boolean) dtype = DType::i64;
  Value result = prims::scatter(with_rank(to(x, dtype), 1), to(updates, dtype), positions, combine);
  return prims::reshape(to(result, x.dtype()), x.shape());
}

bool is_empty(Value x) { return x.type().element_count() == 0; }

Value scatter_with(Combine combine, Value x, int64_t dim, Value indices, const Operand& source) {
  if (is_empty(indices)) return x;
  Values positions = overlaid_positions(x, dim, indices);
  const Shape& shape = positions[0].shape();
  Value updates = source.to_tensor(x.graph(), x.dtype());
  for (int64_t axis = 0; axis < std::min(updates.rank(), std::ssize(shape)); ++axis) {
    updates = narrow(updates, axis, 0, shape[axis]);
  }
  return update(x, broadcast_to(updates, shape), positions, combine);
}

// The positions of the true elements, a vector for each axis. The false ones all write to one
// spare slot at the end.
Values true_positions(Value x) {
  Graph& graph = x.graph();
  Value flags = flatten(to(x, DType::boolean));
  Expr count = prims::bind(sum(flags), {.low = 0, .high = flags.size(0).bounds().high});
  Value slots = where(flags, cumsum(flags, 0) - 1, count);
  Value flat = prims::scatter(zeros(graph, {count + 1}, DType::i64),
                              prims::iota(graph, flags.size(0)), {slots}, Combine::replace);
  flat = prims::slice_axis(flat, 0, 0, count);

  Values positions(std::max<int64_t>(x.rank(), 1));
  for (int64_t axis = x.rank() - 1; axis > 0; --axis) {
    positions[axis] = fmod(flat, x.size(axis));
    flat = trunc_divide(flat, x.size(axis));
  }
  positions[0] = flat;
  return positions;
}
ATEN_OP(true_positions, "nonzero_numpy(Tensor self) -> Tensor[]",
        "where(Tensor condition) -> Tensor[]");

Shape masked_sizes(Value x, int64_t axis, Value mask) {
  if (mask.rank() == 0) fail("a mask of rank 0 is not supported as an index");
  if (axis + mask.rank() > x.rank()) fail("too many indices for ", to_string(x.type()));
  return sizes_between(x, axis, axis + mask.rank());
}

Values advanced_positions(Value x, const Indices& indices) {
  if (std::ranges::none_of(indices, &OptionalValue::has_value)) fail("expected an index tensor");
  Indices integers;
  for (const OptionalValue& index : indices) {
    int64_t axis = std::ssize(integers);
    if (axis >= x.rank()) fail("too many indices for ", to_string(x.type()));
    if (!index) {
      integers.emplace_back();
    } else if (is_mask(*index)) {
      Values positions = true_positions(conform(*index, masked_sizes(x, axis, *index), "a mask"));
      integers.insert(integers.end(), positions.begin(), positions.end());
    } else {
      integers.emplace_back(wrap_indices(*index, x.size(axis)));
    }
  }
  return select_positions(x, integers);
}

// With one mask and one value, no size depends on the data.
OptionalValue fill_by_mask(Value x, const Indices& indices, Value value) {
  auto present = [](const OptionalValue& index) { return index.has_value(); };
  if (std::ranges::count_if(indices, present) != 1 || value.type().element_count() != 1) return {};
  int64_t axis = std::ranges::find_if(indices, present) - indices.begin();
  Value mask = indices[axis].value_or(x);
  if (!is_mask(mask)) return {};
  if (mask.rank() > 0) mask = conform(mask, masked_sizes(x, axis, mask), "a mask");
  mask = reshape(mask, join(mask.shape(), Shape(x.rank() - axis - mask.rank(), 1)));
  return masked_fill(x, mask, reshape(value, {}));
}

Value update_slices(Combine combine, Value x, int64_t dim, Value indices, Value source) {
  Values positions = positions_on_axis(with_rank(x, 1), wrap_axis(dim, x.rank()), flatten(indices));
  return update(x, broadcast_to(source, positions[0].shape()), positions, combine);
}
ATEN_OP([](Value x, int64_t dim, Value indices,
           Value source) { return update_slices(Combine::replace, x, dim, indices, source); },
        "index_copy(Tensor self, int dim, Tensor index, Tensor source)");
ATEN_OP(
    [](Value x, int64_t dim, Value indices, Value source, const Scalar& alpha) {
      return update_slices(Combine::add, x, dim, indices,
                           alpha.equals(1) ? source : source * alpha);
    },
    "index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1)");

// The options shape only the gradient.
Value embedding_with_options(Value weight, Value indices, const Expr& padding, bool by_frequency) {
  Value rows = embedding(weight, indices);
  const Shape per_row = join(indices.shape(), Shape(weight.rank() - 1, 1));
  if (by_frequency) {
    Value counts =
        prims::scatter(zeros(weight.graph(), {weight.size(0)}, DType::i64),
                       full_like(indices, 1, DType::i64), {as_positions(indices)}, Combine::add);
    Value frequency = prims::reshape(embedding(counts, indices), per_row);
    rows = with_derivative_of(to(rows / frequency, rows.dtype()), rows);
  }
  return padding == -1 ? rows : detach_where(prims::reshape(eq(indices, padding), per_row), rows);
}

Value one_hot(Value x, const Expr& classes) {
  if (classes == -1) fail("one_hot needs the number of classes: give num_classes");
  return embedding(eye(x.graph(), classes, classes, DType::i64), x);
}
ATEN_OP(one_hot, "one_hot(Tensor self, int num_classes=-1)");

}  // namespace

Value wrap_indices(Value indices, const Expr& size) {
  indices = as_positions(indices);
  return where(indices < 0, indices + size, indices);
}

Value take_axis(Value x, int64_t dim, Value indices) {
  return prims::gather(x, positions_on_axis(x, existing_axis(x, dim), indices));
}

Value embedding(Value weight, Value indices) { return take_axis(weight, 0, indices); }
ATEN_OP(embedding_with_options,
        "embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, "
        "bool scale_grad_by_freq=False, bool sparse=False)");

Value index_select(Value x, int64_t dim, Value indices) {
  if (indices.rank() > 1) fail("expected a vector of indices, but got ", to_string(indices.type()));
  Value taken = take_axis(with_rank(x, 1), dim, with_rank(indices, 1));
  return x.rank() == 0 ? reshape(taken, {}) : taken;
}
ATEN_OP(index_select, "index_select(Tensor self, int dim, Tensor index)");

Value gather(Value x, int64_t dim, Value indices) {
  if (is_empty(indices)) return full_like(indices, 0, x.dtype());
  Value taken = prims::gather(with_rank(x, 1), overlaid_positions(x, dim, indices));
  return prims::reshape(taken, indices.shape());
}
ATEN_OP(gather, "gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False)");

Value scatter(Value x, int64_t dim, Value indices, const Operand& source) {
  return scatter_with(Combine::replace, x, dim, indices, source);
}
ATEN_OP(scatter, "scatter.src(Tensor self, int dim, Tensor index, Tensor src)",
        "scatter.value(Tensor self, int dim, Tensor index, Scalar value)");

Value scatter_add(Value x, int64_t dim, Value indices, Value source) {
  return scatter_with(Combine::add, x, dim, indices, source);
}
ATEN_OP(scatter_add, "scatter_add(Tensor self, int dim, Tensor index, Tensor src)");

Value index(Value x, const Indices& indices) {
  return prims::gather(x, advanced_positions(x, indices));
}
ATEN_OP(index, "index.Tensor(Tensor self, Tensor?[] indices)",
        "_unsafe_index.Tensor(Tensor self, Tensor?[] indices)");

Value index_put(Value x, const Indices& indices, Value values, bool accumulate) {
  if (!accumulate && std::ssize(indices) <= std::max<int64_t>(x.rank(), 1)) {
    if (OptionalValue filled = fill_by_mask(x, indices, values)) return *filled;
  }
  Values positions = advanced_positions(x, indices);
  while (values.rank() > positions[0].rank() && values.size(0) == 1) values = squeeze(values, {0});
  return update(x, broadcast_to(to(values, x.dtype()), positions[0].shape()), positions,
                accumulate ? Combine::add : Combine::replace);
}
ATEN_OP(index_put,
        "index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False)");

Value nonzero(Value x) { return narrow(stack(true_positions(x), 1), 1, 0, x.rank()); }
ATEN_OP(nonzero, "nonzero(Tensor self)", "argwhere(Tensor self)");

Value masked_select(Value x, Value mask) {
  Values both = broadcast_tensors({x, mask});
  return prims::gather(flatten(both[0]), true_positions(flatten(both[1])));
}
ATEN_OP(masked_select, "masked_select(Tensor self, Tensor mask)");

}  // namespace tensmith::ops
