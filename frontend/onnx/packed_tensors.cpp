#include "frontend/onnx/packed_tensors.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"
#include "ops/searching.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Value shape_row(Graph& graph, const Shape& shape) {
  return prims::sizes(graph, DType::i64, {1, std::ssize(shape)}, shape);
}

// The elements in a shape that holds exactly as many.
Value elements_as(const PackedTensors& tensors, const Shape& shape) {
  return prims::reshape(restate(tensors.elements, {product(shape)}), shape);
}

// The number of elements before a tensor.
Expr offset_of(const PackedTensors& tensors, Value position) {
  const Value numbers = prims::iota(position.graph(), tensors.shapes.size(0));
  return size_from(sum(where(numbers < position, prod(tensors.shapes, {1}), 0)));
}

// The size that all tensors must have on an axis.
Expr agreed_size(const PackedTensors& tensors, int64_t axis) {
  if (const std::optional<Expr>& shared = tensors.shared[axis]) return *shared;
  const Value sizes = select(tensors.shapes, 1, axis);
  const Value largest = maximum(reduce(Prim::amax, sizes, {0}, false), 0);
  require_all(eq(sizes, largest),
              [&] { return concat("the tensors to join differ in size on axis ", axis); });
  return size_from(largest);
}

// The part that holds each of some positions, on an axis that is cut into parts.
struct Owners {
  Value starts, lengths;
};

Owners owners_of(Value positions, Value lengths) {
  const Value ends = cumsum(lengths, 0);
  const Value parts = searchsorted(ends, positions, true);
  return {take_axis(ends - lengths, 0, parts), take_axis(lengths, 0, parts)};
}

}  // namespace

SomeSizes common_sizes(SomeSizes sizes, const SomeSizes& others) {
  if (sizes.size() != others.size()) {
    fail("a sequence that changes at run time must hold tensors of one rank, not ", sizes.size(),
         " and ", others.size());
  }
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != others[axis]) sizes[axis].reset();
  }
  return sizes;
}

PackedTensors no_tensors(Graph& graph, DType dtype, const SomeSizes& shared) {
  return {zeros(graph, {0}, dtype), zeros(graph, {0, std::ssize(shared)}, DType::i64), shared};
}

PackedTensors packed(const Sequence& sequence) {
  if (const auto* tensors = std::get_if<PackedTensors>(&sequence)) return *tensors;
  const auto& list = std::get<Values>(sequence);
  if (list.empty()) fail("the sequence is empty");
  Values rows;
  Values shapes;
  SomeSizes shared(list[0].shape().begin(), list[0].shape().end());
  for (const Value x : list) {
    shared = common_sizes(shared, {x.shape().begin(), x.shape().end()});
    rows.push_back(flatten(x));
    shapes.push_back(shape_row(x.graph(), x.shape()));
  }
  return {prims::cat(rows, 0), prims::cat(shapes, 0), shared};
}

PackedTensors appended(const PackedTensors& tensors, const PackedTensors& more) {
  const SomeSizes shared = common_sizes(tensors.shared, more.shared);
  return {prims::cat({tensors.elements, more.elements}, 0),
          prims::cat({tensors.shapes, more.shapes}, 0), shared};
}

Expr length_of(const Sequence& sequence) {
  const auto* list = std::get_if<Values>(&sequence);
  return list != nullptr ? std::ssize(*list) : std::get<PackedTensors>(sequence).shapes.size(0);
}

Value tensor_at(const PackedTensors& tensors, Value position) {
  if (std::ranges::count(tensors.shared, std::optional<Expr>()) == 0) {
    return take_axis(stacked(tensors), 0, position);
  }
  const Value sizes = take_axis(tensors.shapes, 0, position);
  Shape shape;
  for (const std::optional<Expr>& shared : tensors.shared) {
    shape.push_back(shared ? *shared : size_from(select(sizes, 0, std::ssize(shape))));
  }
  return prims::reshape(
      prims::slice_axis(tensors.elements, 0, offset_of(tensors, position), product(shape)), shape);
}

PackedTensors tensors_before(const PackedTensors& tensors, Value position) {
  return {prims::slice_axis(tensors.elements, 0, 0, offset_of(tensors, position)),
          prims::slice_axis(tensors.shapes, 0, 0, size_from(position)), tensors.shared};
}

PackedTensors tensors_from(const PackedTensors& tensors, Value position) {
  return {slice(tensors.elements, 0, offset_of(tensors, position), {}),
          slice(tensors.shapes, 0, size_from(position), {}), tensors.shared};
}

Value stacked(const PackedTensors& tensors) {
  Shape shape = {tensors.shapes.size(0)};
  for (int64_t axis = 0; axis < std::ssize(tensors.shared); ++axis) {
    shape.push_back(agreed_size(tensors, axis));
  }
  return elements_as(tensors, shape);
}

PackedTensors unstacked(Value x) {
  const Shape shape = sizes_between(x, 1, x.rank());
  return {flatten(x),
          prims::broadcast(shape_row(x.graph(), shape), {x.size(0), std::ssize(shape)}),
          {shape.begin(), shape.end()}};
}

Value concatenated(const PackedTensors& tensors, int64_t axis) {
  if (tensors.shared[axis]) return flatten(movedim(stacked(tensors), {0}, {axis}), axis, axis + 1);
  const Value lengths = select(tensors.shapes, 1, axis);
  Shape shape;
  for (int64_t other = 0; other < std::ssize(tensors.shared); ++other) {
    shape.push_back(other == axis ? size_from(sum(lengths)) : agreed_size(tensors, other));
  }
  const Expr outer = product(std::span(shape).first(axis));
  if (outer == 1) return elements_as(tensors, shape);

  const Value positions = prims::iota(lengths.graph(), shape[axis]);
  const Owners owners = owners_of(positions, lengths);
  const Value rows = unsqueeze(prims::iota(lengths.graph(), outer), 1) * owners.lengths +
                     (owners.starts * (outer - 1) + positions);
  const Expr inner = product(std::span(shape).subspan(axis + 1));
  return prims::reshape(take_axis(elements_as(tensors, {outer * shape[axis], inner}), 0, rows),
                        shape);
}

PackedTensors split_into(Value x, int64_t axis, Value lengths) {
  Graph& graph = x.graph();
  PackedTensors parts = {flatten(x),
                         where(eq(prims::iota(graph, x.rank()), axis), unsqueeze(lengths, 1),
                               shape_row(graph, x.shape())),
                         {x.shape().begin(), x.shape().end()}};
  parts.shared[axis].reset();
  const Expr outer = product(sizes_between(x, 0, axis));
  if (outer == 1) return parts;

  const Value rows = prims::iota(graph, outer * x.size(axis));
  const Owners owners = owners_of(trunc_divide(rows, outer), lengths);
  const Value within = rows - owners.starts * outer;
  const Value sources = trunc_divide(within, owners.lengths) * x.size(axis) + owners.starts +
                        fmod(within, owners.lengths);
  const Expr inner = product(sizes_between(x, axis + 1, x.rank()));
  parts.elements = flatten(take_axis(prims::reshape(x, {rows.size(0), inner}), 0, sources));
  return parts;
}

}  // namespace tensmith::onnx
