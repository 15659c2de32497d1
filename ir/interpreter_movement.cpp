// The interpreter's views and data movement. They copy bytes, and so keep every bit.
#include <cstring>

#include "ir/error.h"
#include "ir/interpreter_cases.h"

namespace tensmith::interpreter {
namespace {

void copy_element(TensorData& target, int64_t to, const TensorData& source, int64_t from) {
  int64_t width = bit_width(source.dtype) / 8;
  std::memcpy(writable_bytes(target) + (to * width), source.bytes.get() + (from * width), width);
}

// Copies a whole tensor into the target, with its first element at `corner`.
void place(TensorData& target, const Ints& corner, const TensorData& source) {
  StridedView box = StridedView::row_major(target.sizes);
  for (size_t axis = 0; axis < corner.size(); ++axis)
    box.offset += corner[axis] * box.strides[axis];
  box.sizes = source.sizes;
  int64_t next = 0;
  box.for_each_position([&](int64_t position) { copy_element(target, position, source, next++); });
}

// The row-major positions in operand 0 that the operands from `first` on name.
Ints indexed_positions(const Call& call, size_t first) {
  const Ints& sizes = call.operands[0].sizes;
  Ints positions(call.operands[first].element_count());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    std::vector<Bits> indices = numbers_of<Bits>(call.operands[first + axis]);
    for (size_t i = 0; i < indices.size(); ++i) {
      auto index = static_cast<int64_t>(indices[i]);
      if (index < 0 || index >= sizes[axis]) {
        fail("index ", index, " is out of range for axis ", axis, " of size ", sizes[axis]);
      }
      positions[i] = (positions[i] * sizes[axis]) + index;
    }
  }
  return positions;
}

template <class Number>
TensorData scatter_with(Prim combiner, const Call& call, const Ints& positions) {
  std::vector<Number> totals = numbers_of<Number>(call.operands[0]);
  std::vector<Number> updates = numbers_of<Number>(call.operands[1]);
  for (size_t i = 0; i < updates.size(); ++i) {
    totals[positions[i]] = combine(combiner, call.dtype, totals[positions[i]], updates[i]);
  }
  return tensor_of(call.dtype, call.sizes, totals);
}

void fill_padded(TensorData& result, const Call& call) {
  Ints low = evaluate_all(call.node.attributes.exprs("low"), call.value_of);
  Ints high = evaluate_all(call.node.attributes.exprs("high"), call.value_of);
  for (size_t axis = 0; axis < low.size(); ++axis) {
    if (low[axis] < 0 || high[axis] < 0) fail("cannot pad axis ", axis, " by a negative amount");
  }
  int64_t count = result.element_count();
  for (int64_t i = 0; i < count; ++i) copy_element(result, i, call.operands[1], 0);
  place(result, low, call.operands[0]);
}

}  // namespace

TensorData run_movement(const Call& call) {
  const Node& node = call.node;
  const TensorData& x = call.operands[0];
  if (node.prim == Prim::clone) return x;
  if (node.prim == Prim::reshape) {
    return {.dtype = x.dtype, .sizes = strided_view(node, call.value_of).sizes, .bytes = x.bytes};
  }
  TensorData result = TensorData::zeros(call.dtype, call.sizes);
  int64_t next = 0;
  switch (node.prim) {
    case Prim::pad:
      fill_padded(result, call);
      break;
    case Prim::cat: {
      int64_t axis = node.attributes.integer("axis");
      Ints corner(call.sizes.size());
      for (const TensorData& part : call.operands) {
        place(result, corner, part);
        corner[axis] += part.sizes[axis];
      }
      break;
    }
    case Prim::gather:
      for (int64_t position : indexed_positions(call, 1)) copy_element(result, next++, x, position);
      break;
    case Prim::scatter: {
      Ints positions = indexed_positions(call, 2);
      if (const std::optional<Prim> combiner = parse_prim(node.attributes.text("combine"))) {
        return is_float(call.dtype) ? scatter_with<double>(*combiner, call, positions)
                                    : scatter_with<Bits>(*combiner, call, positions);
      }
      place(result, Ints(call.sizes.size()), x);
      for (int64_t position : positions) copy_element(result, position, call.operands[1], next++);
      break;
    }
    default:
      strided_view(node, call.value_of).for_each_position([&](int64_t position) {
        copy_element(result, next++, x, position);
      });
  }
  return result;
}

}  // namespace tensmith::interpreter
