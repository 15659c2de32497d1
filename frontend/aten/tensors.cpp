#include "frontend/aten/tensors.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::aten {
namespace {

using ops::flatten;

// From a base to one of its views.
using Chain = std::vector<const View*>;

Value take(const Chain& chain, Value value) {
  for (const View* view : chain) value = view->take(value);
  return value;
}

// Works for any view: taken of the base's positions, it says where each element belongs.
Value scatter_through(const Chain& chain, Value base, Value update) {
  const Value positions = prims::iota(base.graph(), base.type().element_count());
  const Value targets = take(chain, prims::reshape(positions, base.shape()));
  return prims::reshape(
      prims::scatter(flatten(base), flatten(update), {flatten(targets)}, prims::Combine::replace),
      base.shape());
}

// The same for views that pick, pair or negate the parts of complex numbers. Each float of the base
// is numbered from 1, so that a negation shows in the number's sign.
Value scatter_parts_through(const Chain& chain, Value base, Value update) {
  using ops::operator+, ops::operator-, ops::operator<;
  const auto floats_of = [](Value x) { return is_complex(x.dtype()) ? ops::view_as_real(x) : x; };
  const auto like_base = [&](Value x) {
    return is_complex(base.dtype()) ? ops::view_as_complex(x) : x;
  };
  const Value whole = floats_of(base);
  const Value numbers =
      prims::convert(prims::iota(base.graph(), whole.type().element_count()) + 1, DType::f64);
  const Value seen = floats_of(take(chain, like_base(prims::reshape(numbers, whole.shape()))));
  update = floats_of(update);
  if (seen.type() != Type{DType::f64, update.shape()} || update.dtype() != whole.dtype()) {
    fail("cannot write through a view that reads ", to_string(base.type()), " as another type");
  }
  const Value targets = prims::convert(ops::abs(seen), DType::i64) - 1;
  const Value written =
      prims::scatter(flatten(whole), flatten(ops::where(seen < 0, -update, update)),
                     {flatten(targets)}, prims::Combine::replace);
  return like_base(prims::reshape(written, whole.shape()));
}

// The primitives that a chain comes to, if each can be undone. They are found in a graph of their
// own, where nothing merges them with the nodes that computed the base.
std::optional<std::vector<const Node*>> reversible_steps(const Chain& chain, const Type& base,
                                                         Graph& probe) {
  if (!std::ranges::all_of(chain, &View::is_closed)) return std::nullopt;
  const Value input = probe.add_input({"base"}, base);
  std::vector<const Node*> steps;
  for (Value value = take(chain, input); value != input; value = value.node->operands[0]) {
    const Prim prim = value.node->prim;
    if (prim != Prim::reshape && prim != Prim::transpose && prim != Prim::slice &&
        prim != Prim::bitcast && prim != Prim::real && prim != Prim::imag &&
        !ops::is_detach(*value.node)) {
      return std::nullopt;
    }
    steps.push_back(value.node);
  }
  std::ranges::reverse(steps);
  return steps;
}

// `whole`, with what the slice takes from this axis and the later ones replaced by `part`.
Value undo_slice(const Node& slice, int64_t axis, Value whole, Value part) {
  if (axis == whole.rank()) return part;
  const Expr start = slice.attributes.exprs("starts")[axis];
  const int64_t step = slice.attributes.ints("steps")[axis];
  const Expr size = part.size(axis);
  const Value taken = prims::slice_axis(whole, axis, start, size, step);
  const Value replaced = undo_slice(slice, axis + 1, taken, part);
  if (step == 1) {
    const Value rest =
        prims::slice_axis(whole, axis, start + size, whole.size(axis) - start - size);
    return ops::cat({prims::slice_axis(whole, axis, 0, start), replaced, rest}, axis);
  }
  return ops::restate(ops::slice_scatter(whole, replaced, axis, start, start + size * step, step),
                      whole.shape());
}

// The step's operand, once its result has become `result`.
Value undo(const Node& step, Value operand, Value result) {
  if (ops::is_detach(step)) return ops::with_derivative_of(operand, result);
  if (step.prim == Prim::reshape) return prims::reshape(result, operand.shape());
  if (step.prim == Prim::real) return ops::complex(result, ops::imag(operand));
  if (step.prim == Prim::imag) return ops::complex(ops::real(operand), result);
  if (step.prim == Prim::bitcast) return prims::bitcast(result, operand.dtype());
  if (step.prim == Prim::slice) return undo_slice(step, 0, operand, result);
  const Ints axes = step.attributes.ints("axes");
  Ints inverse(axes.size());
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) inverse[axes[axis]] = axis;
  return prims::transpose(result, inverse);
}

Value undo_all(const std::vector<const Node*>& steps, Value base, Value update) {
  Values operands = {base};
  for (const Node* step : steps) {
    const Value x = operands.back();
    operands.push_back(
        ops::is_detach(*step) ? x : x.graph().emit(step->prim, {x}, step->attributes)[0]);
  }
  for (size_t i = steps.size(); i-- > 0;) update = undo(*steps[i], operands[i], update);
  return update;
}

}  // namespace

Tensor Tensors::add_base(Value value, const captured::Layout* layout, Access access) {
  const size_t id = entries_.size();
  if (!grad_enabled_) value = ops::detach(value);
  entries_.push_back(
      {.base = id, .parent = id, .value = value, .layout = layout, .access = access});
  return {id};
}

Tensor Tensors::add_view(Tensor parent, View view, Value value) {
  if (!grad_enabled_) {
    view.take = [take = std::move(view.take)](Value x) { return ops::detach(take(x)); };
    value = ops::detach(value);
  }
  entries_.push_back({.base = base(parent).id,
                      .parent = parent.id,
                      .view = std::move(view),
                      .value = value,
                      .version = base_entry(parent).version});
  return {entries_.size() - 1};
}

void Tensors::freeze_all() {
  for (Entry& entry : entries_) entry.access = Access::read_only;
}

Value Tensors::read(Tensor tensor) {
  const int64_t version = base_entry(tensor).version;
  std::vector<size_t> stale;
  for (size_t id = tensor.id; entries_[id].version != version; id = entries_[id].parent) {
    stale.push_back(id);
  }
  for (size_t i = stale.size(); i-- > 0;) {
    Entry& entry = entries_[stale[i]];
    entry.value = entry.view.take(entries_[entry.parent].value);
    entry.version = version;
  }
  return entries_[tensor.id].value;
}

bool Tensors::is_alone(Tensor tensor) const {
  return std::ranges::count(entries_, tensor.id, &Entry::base) == 1;
}

void Tensors::require_restridable(Tensor tensor, Value value) {
  if (ops::is_detach(*value.node) && value != read(tensor)) value = value.node->operands[0];
  if (entries_[tensor.id].access == Access::lasting && value != read(tensor)) {
    fail(
        "cannot change the shape or strides of an input or a buffer in place; use the operator "
        "without the trailing underscore");
  }
}

void Tensors::write(Tensor tensor, Value value) {
  Entry& entry = entries_[tensor.id];
  Entry& owner = entries_[entry.base];
  if (owner.access == Access::read_only) {
    fail("the body of a cond, while_loop, scan or vmap may not write to its inputs, nor may a ",
         "model to a view that vmap gives; clone them first");
  }
  if (value.type() != entry.value.type()) {
    value = ops::restate(ops::copy(entry.value, value), entry.value.shape());
  }

  if (!grad_enabled_) value = ops::with_derivative_of(read(tensor), value);

  ++owner.version;
  if (&entry == &owner) {
    owner.value = value;
    return;
  }
  Chain chain;
  bool has_parts = false;
  for (size_t id = tensor.id; id != entry.base; id = entries_[id].parent) {
    chain.push_back(&entries_[id].view);
    has_parts |= entries_[id].view.is_lazy ||
                 is_complex(entries_[id].value.dtype()) != is_complex(owner.value.dtype());
  }
  std::ranges::reverse(chain);
  Graph probe;
  if (const auto steps = reversible_steps(chain, owner.value.type(), probe)) {
    owner.value = undo_all(*steps, owner.value, value);
    entry.value = value;
    entry.version = owner.version;
  } else if (has_parts) {
    owner.value = scatter_parts_through(chain, owner.value, value);
  } else {
    for (size_t id = tensor.id; id != entry.base; id = entries_[id].parent) {
      if (entries_[id].value.dtype() != owner.value.dtype()) {
        fail("cannot write through this view of ", to_string(owner.value.type()), " as ",
             to_string(entries_[id].value.dtype()), "; clone it first");
      }
    }
    // Elements of such a view may share memory, so the view is read back from the base.
    owner.value = scatter_through(chain, owner.value, value);
  }
}

}  // namespace tensmith::aten
