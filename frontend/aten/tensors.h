// The functionalizer: mutable tensors that alias each other, over pure values. Each tensor is a
// base, which owns its memory, or a view of another tensor. A write gives the base a new value, and
// a view is taken again when it is read after one.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "frontend/captured.h"

namespace tensmith::aten {

struct Tensor {
  size_t id = 0;
};

struct View {
  // Takes the view of a value with the parent's shape, whatever its element type.
  std::function<Value(Value)> take;
  // True unless `take` uses other values, and so works only in their graph.
  bool is_closed = true;
  // Whether it shows the memory conjugated or negated, as PyTorch's views do until they are
  // resolved.
  bool is_lazy = false;
};

class Tensors {
 public:
  // A lasting tensor, such as an input or a buffer, outlives the call.
  enum class Access : uint8_t { writable, lasting, read_only };

  // `layout` may be null, and must outlive this object.
  Tensor add_base(Value value, const captured::Layout* layout, Access access);
  // `value` is the view of the parent as it is now.
  Tensor add_view(Tensor parent, View view, Value value);

  // While this is off, new tensors are constants to differentiation, and writes go unseen by it.
  bool set_grad_enabled(bool enabled) { return std::exchange(grad_enabled_, enabled); }

  void freeze(Tensor tensor) { entries_[base(tensor).id].access = Access::read_only; }
  bool is_frozen(Tensor tensor) const { return base_entry(tensor).access == Access::read_only; }
  void freeze_all();  // makes every tensor so far read-only

  Value read(Tensor tensor);
  // Converts and broadcasts the value, as `copy_` does.
  void write(Tensor tensor, Value value);

  // For an in-place view such as `transpose_`, which gives the tensor that value: it is an Error
  // if the change could be seen after the call.
  void require_restridable(Tensor tensor, Value value);

  Tensor base(Tensor tensor) const { return {entries_[tensor.id].base}; }
  const captured::Layout* base_layout(Tensor tensor) const { return base_entry(tensor).layout; }
  bool is_lazy(Tensor tensor) const { return entries_[tensor.id].view.is_lazy; }
  bool is_alone(Tensor tensor) const;  // a base without views
  bool is_written(Tensor tensor) const { return base_entry(tensor).version > 0; }

 private:
  struct Entry {
    size_t base = 0, parent = 0;  // its own id, for a base
    View view;
    Value value;
    int64_t version = 0;  // how often the base had been written when `value` was right
    const captured::Layout* layout = nullptr;
    Access access = Access::writable;
  };

  const Entry& base_entry(Tensor tensor) const { return entries_[entries_[tensor.id].base]; }

  std::vector<Entry> entries_;
  bool grad_enabled_ = true;
};

}  // namespace tensmith::aten
