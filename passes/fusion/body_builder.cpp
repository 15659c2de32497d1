#include "passes/fusion/body_builder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/error.h"
#include "ir/graph_queries.h"
#include "ir/kernel_body.h"
#include "passes/analysis/view_index.h"

namespace tensmith::fusion {
namespace {

void require(Exprs& guard, const Expr& term) {
  if (!provably_less_equal(0, term) && std::ranges::find(guard, term) == guard.end()) {
    guard.push_back(term);
  }
}

bool never_holds(const Exprs& guard) {
  return std::ranges::any_of(guard, [](const Expr& term) { return provably_less_equal(term, -1); });
}

Exprs both(Exprs guard, const Exprs& more) {
  for (const Expr& term : more) require(guard, term);
  return guard;
}

bool is_zero(const Element& value) {
  return std::visit([](auto number) { return number == 0 && !std::signbit(number); }, value);
}

Element zero_of(DType dtype) { return identity_of(Prim::add, dtype); }

// The spacing of three or more constants, if it is even. They are small enough not to overflow.
std::optional<int64_t> even_step(const Exprs& values) {
  const auto is_small = [](const Expr& value) {
    return value.is_constant() && std::in_range<int32_t>(value.constant());
  };
  if (values.size() < 3 || !std::ranges::all_of(values, is_small)) return std::nullopt;
  const int64_t step = values[1].constant() - values[0].constant();
  const auto is_uneven = [&](const Expr& a, const Expr& b) { return a + step != b; };
  if (std::ranges::adjacent_find(values, is_uneven) != values.end()) return std::nullopt;
  return step;
}

}  // namespace

void require_within(Exprs& guard, const Expr& index, const Expr& size) {
  require(guard, index);
  require(guard, size - 1 - index);
}

int BodyBuilder::element(Value value, const Exprs& index, const Exprs& guard) {
  if (value.type().element_count() == 0) return constant(value.dtype(), zero_of(value.dtype()));
  const auto key = std::tuple(value, index, guard);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const Value flat = context_.plan.is_in_memory(value) ? value : without_reshapes(value);
  const int result =
      context_.plan.is_in_memory(flat)
          ? load(context_.buffer_of(flat), value.dtype(), flatten(index, value.shape()), guard)
          : compute(value, index, guard);
  known_.emplace(key, result);
  return result;
}

int BodyBuilder::compute(Value value, const Exprs& index, const Exprs& guard) {
  const Node& node = *value.node;
  if (&node == anchor_) return anchor_value_ ? *anchor_value_ : accumulator(value.dtype());
  if (has_trait(node.prim, trait::view)) {
    return element(node.operands[0], operand_index(node, index), guard);
  }
  if (!has_trait(node.prim, trait::source)) context_.origins.push_back(node.origin);
  if (has_trait(node.prim, trait::elementwise)) {
    std::vector<int> operands;
    for (Value operand : node.operands) operands.push_back(element(operand, index, guard));
    if (node.prim == Prim::convert) return convert(operands[0], value.dtype());
    return apply(node.prim, value.dtype(), std::move(operands));
  }
  switch (node.prim) {
    case Prim::constant:
      if (const auto* symbolic = std::get_if<Expr>(node.attributes.find("value"))) {
        return index_value(*symbolic, value.dtype());
      }
      return constant(value.dtype(), node.attributes.element("value"));
    case Prim::iota:
      return index_value(index[0], DType::i64);
    case Prim::sizes:
      return sizes(node, index);
    case Prim::clone:
      return element(node.operands[0], index, guard);
    case Prim::pad:
      return pad(node, index, guard);
    case Prim::cat:
      return cat(node, index, guard);
    case Prim::unpack:
      return unpack(node, index, guard);
    case Prim::gather: {
      Exprs inner = guard;
      const Value table = node.operands[0];
      const Exprs found =
          look_up(node, std::span(node.operands).subspan(1), table.shape(), index, inner);
      return element(table, found, inner);
    }
    default:
      bug("cannot compute ", name_of(node.prim), " inside another kernel");
  }
}

Exprs BodyBuilder::look_up(const Node& node, std::span<const Value> indices, const Shape& target,
                           const Exprs& index, Exprs& guard) {
  const Exprs outer = guard;
  Exprs found;
  for (Value operand : indices) {
    const Expr& size = target[found.size()];
    const int position = element(operand, index, outer);
    if (body_[position].kind == Op::Kind::index) {
      Exprs doubts;
      require_within(doubts, body_[position].index, size);
      if (doubts.empty()) {
        found.push_back(body_[position].index);
        continue;
      }
    }
    // A counter with a single value would be a constant, which cannot be bound.
    const Expr counter = Expr::counter(concat("x", context_.faults.size()), max(size, 2));
    add({.kind = Op::Kind::lookup,
         .dtype = DType::i64,
         .operands = {position},
         .index = counter,
         .guard = outer,
         .limit = size,
         .fault = static_cast<int>(context_.faults.size())});
    context_.faults.push_back(node.origin);
    require(guard, size - 1);
    found.push_back(counter);
  }
  return found;
}

int BodyBuilder::constant(DType dtype, Element value) {
  return add({.kind = Op::Kind::constant, .dtype = dtype, .value = value});
}

int BodyBuilder::accumulator(DType dtype) {
  return add({.kind = Op::Kind::accumulator, .dtype = dtype});
}

int BodyBuilder::apply(Prim prim, DType dtype, std::vector<int> operands) {
  return add(
      {.kind = Op::Kind::compute, .dtype = dtype, .prim = prim, .operands = std::move(operands)});
}

int BodyBuilder::add_product(int product, int addend) {
  const int sum = apply(Prim::add, body_[product].dtype, {product, addend});
  body_[sum].contracts = true;
  return sum;
}

int BodyBuilder::convert(int operand, DType dtype) {
  const Op op = body_[operand];
  if (op.dtype == dtype) return operand;
  const bool goes_back = op.kind == Op::Kind::compute && op.prim == Prim::convert &&
                         dtype == DType::i32 && body_[op.operands[0]].dtype == dtype;
  // A code that is dequantized where it is made stays in its lane, which spares slow shuffles.
  if (goes_back && op.dtype == DType::u8) {
    return apply(Prim::bitwise_and, dtype, {op.operands[0], constant(dtype, int64_t{UINT8_MAX})});
  }
  if (goes_back && op.dtype == DType::i8) {
    const int rest = constant(dtype, int64_t{24});
    return apply(Prim::shift_right, dtype,
                 {apply(Prim::shift_left, dtype, {op.operands[0], rest}), rest});
  }
  return apply(Prim::convert, dtype, {operand});
}

int BodyBuilder::load(int buffer, DType dtype, const Expr& position, const Exprs& guard) {
  return add({.kind = Op::Kind::load,
              .dtype = dtype,
              .buffer = buffer,
              .index = position,
              .guard = guard});
}

int BodyBuilder::store(int buffer, const Expr& position, int operand, const Exprs& guard) {
  return add({.kind = Op::Kind::store,
              .dtype = body_[operand].dtype,
              .operands = {operand},
              .buffer = buffer,
              .index = position,
              .guard = guard});
}

Body BodyBuilder::finish(int last) const {
  std::vector<int> roots = {last};
  for (int position = 0; position < std::ssize(body_); ++position) {
    const Op::Kind kind = body_[position].kind;
    if (kind == Op::Kind::lookup || kind == Op::Kind::store) roots.push_back(position);
  }
  return needed_for(body_, roots);
}

int BodyBuilder::add(Op op) {
  body_.push_back(std::move(op));
  return static_cast<int>(body_.size()) - 1;
}

int BodyBuilder::choose(const Exprs& condition, int then, int otherwise) {
  if (condition.empty()) return then;
  return add({.kind = Op::Kind::choose,
              .dtype = body_[then].dtype,
              .operands = {then, otherwise},
              .guard = condition});
}

int BodyBuilder::index_value(const Expr& value, DType dtype) {
  if (value.is_constant() && dtype != DType::i64 && !is_float(dtype)) {
    return constant(dtype, value.constant());
  }
  return convert(add({.kind = Op::Kind::index, .dtype = DType::i64, .index = value}), dtype);
}

int BodyBuilder::sizes(const Node& node, const Exprs& index) {
  const Exprs& values = node.attributes.exprs("values");
  const Type& type = node.types[0];
  const Expr position = flatten(index, type.shape);
  if (const std::optional<int64_t> step = even_step(values)) {
    return index_value(values[0] + *step * position, type.dtype);
  }
  int result = index_value(values[0], type.dtype);
  for (int64_t next = 1; next < std::ssize(values); ++next) {
    Exprs reached;
    require(reached, position - next);
    if (never_holds(reached)) break;
    if (values[next] == values[next - 1]) continue;
    result = choose(reached, index_value(values[next], type.dtype), result);
  }
  return result;
}

int BodyBuilder::pad(const Node& node, const Exprs& index, const Exprs& guard) {
  const Value x = node.operands[0];
  const Exprs& low = node.attributes.exprs("low");
  const Exprs& high = node.attributes.exprs("high");
  Exprs inner;
  Exprs inside;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    inner.push_back(index[axis] - low[axis]);
    if (low[axis] != 0) require(inside, inner.back());
    if (high[axis] != 0) require(inside, x.shape()[axis] - 1 - inner.back());
  }
  const int fill = element(node.operands[1], {}, guard);
  if (never_holds(inside)) return fill;
  const Exprs reached = both(guard, inside);
  const int value = element(x, inner, reached);
  // A guarded load gives zero by itself.
  const bool zero_fill = body_[fill].kind == Op::Kind::constant && is_zero(body_[fill].value);
  const bool guarded = body_[value].kind == Op::Kind::load && body_[value].guard == reached;
  return zero_fill && guarded ? value : choose(inside, value, fill);
}

// The CPU's product kernel knows this form: see codegen/cpu/products/code_form.h.
int BodyBuilder::unpack(const Node& node, const Exprs& index, const Exprs& guard) {
  const int64_t bits = node.attributes.integer("bits");
  const auto row_of = [&](Value operand) {
    const Expr rows = floor_div(node.types[0].shape[0], operand.size(0));
    return element(operand, {floor_div(index[0], rows), index[1]}, guard);
  };
  const int word = row_of(node.operands[0]);
  const int start = index_value(mod(index[0], 32 / bits) * bits, DType::i32);
  const int shifted = apply(Prim::shift_right, DType::i32, {word, start});
  const int mask = constant(DType::i32, (int64_t{1} << bits) - 1);
  const int code = convert(apply(Prim::bitwise_and, DType::i32, {shifted, mask}), DType::f32);
  const int zero = convert(row_of(node.operands[2]), DType::f32);
  const int offset = apply(Prim::sub, DType::f32, {code, zero});
  return apply(Prim::mul, DType::f32, {offset, convert(row_of(node.operands[1]), DType::f32)});
}

int BodyBuilder::cat(const Node& node, const Exprs& index, const Exprs& guard) {
  const int64_t axis = node.attributes.integer("axis");
  std::optional<int> result;
  Exprs inner = index;
  for (size_t number = 0; number < node.operands.size(); ++number) {
    const Value part = node.operands[number];
    Exprs started;
    if (number > 0) require(started, inner[axis]);
    Exprs inside = started;
    if (number + 1 < node.operands.size()) require(inside, part.size(axis) - 1 - inner[axis]);
    if (!never_holds(inside)) {
      const int value = element(part, inner, both(guard, inside));
      result = result ? choose(started, value, *result) : value;
    }
    inner[axis] = inner[axis] - part.size(axis);
  }
  return result ? *result : constant(node.types[0].dtype, zero_of(node.types[0].dtype));
}

}  // namespace tensmith::fusion
