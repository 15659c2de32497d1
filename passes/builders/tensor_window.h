// Where a view lies in a tensor: a box of some reshape of it, whose axes may be in another order.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace tensmith {

class TensorWindow {
 public:
  explicit TensorWindow(const Shape& shape);  // the whole tensor

  // The window of a view of this one, if it has one.
  std::optional<TensorWindow> after(const Node& view) const;
  std::optional<TensorWindow> narrowed(int64_t axis, const Expr& start, const Expr& size,
                                       int64_t step = 1) const;

  bool shows_the_same_as(const TensorWindow& other) const;

  Value read(Value tensor) const;
  // Both give the whole tensor, in some shape. The operands are a scatter's, into the window.
  Value write(Value tensor, Value contents) const;
  Value scatter(Value tensor, const Values& operands, const Attributes& attributes) const;

 private:
  struct Range {
    Expr whole;  // never the constant 1
    Expr start;
    Expr size;
    int64_t step = 1;

    bool is_full() const { return start == 0 && step == 1 && size == whole; }
    Value positions(Graph& graph) const;
  };
  static constexpr int64_t kUnit = -1;

  std::optional<TensorWindow> reshaped(const Shape& shape) const;
  std::optional<std::vector<Range>> regrouped(const Ints& axes, const Shape& sizes) const;
  Shape shape() const;
  Shape whole_shape() const;
  Expr offset() const;
  Exprs strides() const;

  std::vector<Range> ranges_;  // for the axes of the reshaped tensor
  Ints axes_;                  // the range of each of the window's axes, or kUnit for a size of 1
};

}  // namespace tensmith
