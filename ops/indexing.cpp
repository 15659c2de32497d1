#include "ops/indexing.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/lists.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/scatter_reduce.h"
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

// Of several writes to one element only the last has an effect, but PyTorch gives each its
// gradient.
Value overwrite(Value x, Value updates, const Values& positions) {
  if (!is_inexact(x.dtype())) return prims::scatter(x, updates, positions, Combine::replace);
  return prims::composite("overwrite", joined({x, updates}, positions), {}, [](const Values& v) {
    return Values{prims::scatter(v[0], v[1], part(v, 2), Combine::replace)};
  })[0];
}

Tangents overwrite_gradient(const Application& at, const Tangents& cotangents,
                            const std::vector<bool>& wanted) {
  const Value dy = only(cotangents);
  const Value updates = at.operands[1];
  Values positions = part(at.operands, 2);
  for (int64_t mapped = dy.rank() - std::ssize(positions); mapped-- > 0;) {
    positions.insert(positions.begin(), prims::positions(dy.graph(), updates.shape(), mapped));
  }
  Tangents gradients(wanted.size());
  if (wanted[0])
    gradients[0] = prims::scatter(dy, full_like(updates, 0), positions, Combine::replace);
  if (wanted[1]) gradients[1] = prims::gather(dy, positions);
  return gradients;
}
DERIVATIVE("overwrite", .backward = overwrite_gradient);

// A tensor of rank 0 is updated as one of a single element.
Value update(Value x, Value updates, const Values& positions, Combine combine) {
  if (combine == Combine::add) return reduce_into(x, updates, positions, "sum", true);
  return prims::reshape(overwrite(with_rank(x, 1), to(updates, x.dtype()), positions), x.shape());
}

bool is_empty(Value x) { return x.type().element_count() == 0; }

Value scatter_with(Combine combine, Value x, int64_t dim, Value indices, const Operand& source) {
  if (is_empty(indices)) return x;
  const Values positions = scatter_positions(x, dim, indices);
  return update(x, scatter_updates(source, x.dtype(), positions[0]), positions, combine);
}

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
  Values positions = slice_positions(x, dim, indices);
  return update(x, broadcast_to(source, positions[0].shape()), positions, combine);
}
ATEN_OP([](Value x, int64_t dim, Value indices,
           Value source) { return update_slices(Combine::replace, x, dim, indices, source); },
        "index_copy(Tensor self, int dim, Tensor index, Tensor source)");
ATEN_OP(
    [](Value x, int64_t dim, Value indices, Value source, const Scalar& alpha) {
      return update_slices(
          Combine::add, x, dim, indices,
          alpha.equals(1) ? source : source * alpha.to_tensor(x.graph(), widen(x).dtype()));
    },
    "index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1)");

Value index_fill(Value x, int64_t dim, Value indices, const Operand& value) {
  if (indices.rank() > 1) fail("expected a vector of indices, but got ", to_string(indices.type()));
  const Value* tensor = value.tensor();
  if (tensor != nullptr && tensor->rank() > 0) {
    fail("expected a value of rank 0, but got ", to_string(tensor->type()));
  }
  const int64_t axis = wrap_axis(dim, x.rank());
  const Value ranked = with_rank(x, 1);
  const Value chosen = scatter(zeros(x.graph(), {ranked.size(axis)}, DType::boolean), 0,
                               wrap_indices(indices, ranked.size(axis)), true);
  return prims::reshape(masked_fill(ranked, along_axis(chosen, axis, ranked.rank()), value),
                        x.shape());
}
ATEN_OP(index_fill, "index_fill.int_Scalar(Tensor self, int dim, Tensor index, Scalar value)",
        "index_fill.int_Tensor(Tensor self, int dim, Tensor index, Tensor value)");

Value take_flat(Value x, Value indices) {
  return take_axis(flatten(x), 0, wrap_indices(indices, x.type().element_count()));
}
ATEN_OP(take_flat, "take(Tensor self, Tensor index)");

Value put_flat(Value x, Value indices, Value source, bool accumulate) {
  const Value positions = flatten(wrap_indices(indices, x.type().element_count()));
  source = conform(flatten(source), positions.shape(), "a flattened source");
  return prims::reshape(
      update(flatten(x), source, {positions}, accumulate ? Combine::add : Combine::replace),
      x.shape());
}
ATEN_OP(put_flat, "put(Tensor self, Tensor index, Tensor source, bool accumulate=False)");

Value take_along_dim(Value x, Value indices, std::optional<int64_t> dim) {
  if (!dim) return take_axis(flatten(x), 0, flatten(indices));
  if (indices.rank() != x.rank()) {
    fail("the indices ", to_string(indices.type()), " must have the rank of ", to_string(x.type()));
  }
  if (x.rank() == 0) return gather(x, *dim, wrap_indices(indices, 1));
  const int64_t axis = existing_axis(x, *dim);
  const Shape common = broadcast_shapes(x.graph(), with_size(x.shape(), axis, 1),
                                        with_size(indices.shape(), axis, 1));
  return gather(broadcast_to(x, with_size(common, axis, x.size(axis))), axis,
                broadcast_to(wrap_indices(indices, x.size(axis)),
                             with_size(common, axis, indices.size(axis))));
}
ATEN_OP(take_along_dim, "take_along_dim(Tensor self, Tensor indices, int? dim=None)");

// Where a mask is false the indices may be out of range, so all are moved into it.
Indices clamped_indices(Value x, Indices indices) {
  if (std::ssize(indices) > x.rank()) fail("too many indices for ", to_string(x.type()));
  for (int64_t axis = 0; axis < std::ssize(indices); ++axis) {
    if (OptionalValue& index = indices[axis]) {
      index = clamp(as_positions(*index), -x.size(axis), x.size(axis) - 1);
    }
  }
  return indices;
}

Value masked_index(Value x, Value mask, const Indices& indices, const Scalar& fill) {
  const Values positions = advanced_positions(x, clamped_indices(x, indices));
  if (is_empty(x)) return full_like(positions[0], fill, x.dtype());
  return masked_fill(prims::gather(x, positions), logical_not(mask), fill);
}
ATEN_OP(masked_index,
        "_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill)");
ATEN_OP(
    [](Value x, Value mask, const Indices& indices, Value values) {
      if (is_empty(x)) return x;
      return index_put(x, clamped_indices(x, indices), masked_fill(values, logical_not(mask), 0),
                       true);
    },
    "_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, "
    "Tensor values)");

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

Values coordinates_in(const Shape& shape, Value positions) {
  Values coordinates(std::max<size_t>(shape.size(), 1));
  for (size_t axis = coordinates.size() - 1; axis > 0; --axis) {
    const Value outer = trunc_divide(positions, shape[axis]);
    coordinates[axis] = positions - outer * shape[axis];
    positions = outer;
  }
  coordinates[0] = positions;
  return coordinates;
}

Values scatter_positions(Value x, int64_t dim, Value indices) {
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

Value scatter_updates(const Operand& source, DType dtype, Value positions) {
  Value updates = source.to_tensor(positions.graph(), dtype);
  for (int64_t axis = 0; axis < std::min(updates.rank(), positions.rank()); ++axis) {
    updates = narrow(updates, axis, 0, positions.size(axis));
  }
  return broadcast_to(updates, positions.shape());
}

Values slice_positions(Value x, int64_t dim, Value indices) {
  return positions_on_axis(with_rank(x, 1), wrap_axis(dim, x.rank()), flatten(indices));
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
  Value taken = prims::gather(with_rank(x, 1), scatter_positions(x, dim, indices));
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
        "index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False)",
        "_unsafe_index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False)");
ATEN_OP([](Value x, const Indices& indices, Value values, bool accumulate,
           bool /*unsafe*/) { return index_put(x, indices, values, accumulate); },
        "_index_put_impl(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, "
        "bool unsafe=False)");

}  // namespace tensmith::ops
