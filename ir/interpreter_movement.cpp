// The interpreter's views and data movement. They copy bytes, and so keep every bit.
#include <cstring>

#include "ir/error.h"
#include "ir/interpreter_cases.h"

namespace tensmith::interpreter {
namespace {

// Copies single elements from one tensor to another.
class Copier {
 public:
  Copier(TensorData& target, const TensorData& source)
      : target_(writable_bytes(target)),
        source_(source.bytes.get()),
        width_(bit_width(source.dtype) / 8) {}

  void operator()(int64_t to, int64_t from) const {
    const auto copy = [&](size_t width) {
      std::memcpy(target_ + (to * width), source_ + (from * width), width);
    };
    // A constant width needs no call.
    if (width_ == sizeof(float)) return copy(sizeof(float));
    if (width_ == sizeof(double)) return copy(sizeof(double));
    copy(width_);
  }

 private:
  std::byte* target_;
  const std::byte* source_;
  size_t width_;
};

// Copies a whole tensor into the target, with its first element at `corner`.
void place(TensorData& target, const Ints& corner, const TensorData& source) {
  StridedView box = StridedView::row_major(target.sizes);
  for (size_t axis = 0; axis < corner.size(); ++axis)
    box.offset += corner[axis] * box.strides[axis];
  box.sizes = source.sizes;
  int64_t next = 0;
  const Copier copy(target, source);
  box.for_each_position([&](int64_t position) { copy(position, next++); });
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
  const Copier fill(result, call.operands[1]);
  for (int64_t i = 0; i < count; ++i) fill(i, 0);
  place(result, low, call.operands[0]);
}

}  // namespace

TensorData run_movement(const Call& call) {
  const Node& node = call.node;
  const TensorData& x = call.operands[0];
  if (node.prim == Prim::clone || node.prim == Prim::barrier) return x;
  if (node.prim == Prim::reshape) {
    return {.dtype = x.dtype, .sizes = strided_view(node, call.value_of).sizes, .bytes = x.bytes};
  }
  TensorData result = TensorData::zeros(call.dtype, call.sizes);
  const Copier copy(result, x);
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
      for (int64_t position : indexed_positions(call, 1)) copy(next++, position);
      break;
    case Prim::scatter: {
      Ints positions = indexed_positions(call, 2);
      if (const std::optional<Prim> combiner = parse_prim(node.attributes.text("combine"))) {
        return is_float(call.dtype) ? scatter_with<double>(*combiner, call, positions)
                                    : scatter_with<Bits>(*combiner, call, positions);
      }
      place(result, Ints(call.sizes.size()), x);
      const Copier update(result, call.operands[1]);
      for (int64_t position : positions) update(position, next++);
      break;
    }
    default:
      strided_view(node, call.value_of).for_each_position([&](int64_t position) {
        copy(next++, position);
      });
  }
  return result;
}

}  // namespace tensmith::interpreter
