#include "codegen/cpu/bodies/body.h"

#include "codegen/cpu/bodies/conversions.h"
#include "codegen/cpu/bodies/costs.h"
#include "codegen/cpu/bodies/elementwise.h"
#include "codegen/cpu/bodies/shuffles.h"
#include "ir/kernel_body.h"

namespace tensmith::cpu {
namespace {

void look_up(Frame& frame, const Op& op, Val index, Point& point) {
  Builder& b = frame.b;
  const Val limit = frame.indices.value_of(op.limit);
  const Val inside = unsigned_less(index, limit);
  const Val wrong = ~inside & frame.indices.holds(guard_at(op, point.counters)) & point.mask;
  b.when(any_lane(wrong), [&] {
    const Val culprit = index.lanes() == 0 ? index
                                           : fold_lanes(Prim::maximum, DType::i64,
                                                        select(wrong, index, b.integer(INT64_MIN)));
    frame.report_fault(op.fault, culprit, limit);
  });
  point.counters[op.index] =
      frame.indices.counter_for(select(inside, index, b.integer(0)), extent_of(op.index));
}

Val compute(const Op& op, DType operand_dtype, const Vals& operands) {
  if (op.prim == Prim::convert) return convert(operands[0], operand_dtype, op.dtype);
  if (op.prim == Prim::bitcast) {
    const Val bits = to_memory(operands[0], operand_dtype);
    return from_memory(bit_cast(bits, memory_type(*bits.builder, op.dtype)), op.dtype);
  }
  const Val result = apply(op.prim, operand_dtype, operands);
  const bool picks = op.prim == Prim::where || op.prim == Prim::maximum || op.prim == Prim::minimum;
  return picks ? result : round_to(result, op.dtype);
}

}  // namespace

Point Point::with(const Expr& counter, const Expr& value) const {
  return with({&counter, 1}, {&value, 1});
}

Point Point::with(std::span<const Expr> dimensions, std::span<const Expr> values) const {
  Point point = *this;
  for (size_t axis = 0; axis < dimensions.size(); ++axis) {
    point.counters[dimensions[axis]] = values[axis];
  }
  return point;
}

Point Point::across(const Expr& counter, const Expr& begin, const Span& span, int64_t count) const {
  Point point = with(counter, begin + span.position);
  point.lanes = count;
  point.mask = span.mask;
  return point;
}

Place place_of(const Op& access, const Point& point) {
  return {.buffer = access.buffer,
          .dtype = access.dtype,
          .index = substitute(access.index, point.counters),
          .guard = guard_at(access, point.counters),
          .lanes = point.lanes,
          .mask = point.mask};
}

Vals emit_body(Frame& frame, const Body& body, Point point, Val accumulator, const Vals& loaded) {
  Vals values;
  for (const Op& op : body) {
    Vals operands;
    for (const int operand : op.operands) operands.push_back(values[operand]);
    Val value;
    switch (op.kind) {
      case Op::Kind::constant:
        value = constant_of(frame.b, op.dtype, op.value);
        break;
      case Op::Kind::index:
        value = frame.indices.value_of(substitute(op.index, point.counters));
        break;
      case Op::Kind::compute:
        if (op.contracts) {
          const std::vector<int>& factors = body[op.operands[0]].operands;
          value =
              round_to(multiply_add(values[factors[0]], values[factors[1]], operands[1]), op.dtype);
        } else {
          value = compute(op, body[op.operands.back()].dtype, operands);
        }
        break;
      case Op::Kind::load:
        value = !loaded.empty() && loaded[values.size()] ? loaded[values.size()]
                                                         : load(frame, place_of(op, point));
        break;
      case Op::Kind::store:
        if (values.size() + 2 < body.size() || !ends_in_pair(body)) {
          store(frame, place_of(op, point), operands[0]);
        } else if (&op == &body.back()) {
          const Op& before = body[body.size() - 2];
          store_pair(frame, place_of(before, point), values[before.operands[0]], operands[0]);
        }
        break;
      case Op::Kind::choose: {
        const Val holds = frame.indices.holds(guard_at(op, point.counters));
        value = holds ? select(holds, operands[0], operands[1]) : operands[0];
        break;
      }
      case Op::Kind::accumulator:
        value = round_to(accumulator, op.dtype);
        break;
      case Op::Kind::lookup:
        look_up(frame, op, operands[0], point);
        break;
    }
    values.push_back(value);
  }
  return values;
}

}  // namespace tensmith::cpu
