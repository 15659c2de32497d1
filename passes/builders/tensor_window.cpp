#include "passes/builders/tensor_window.h"

#include <algorithm>
#include <map>

#include "ir/builder.h"
#include "passes/analysis/axes.h"

namespace tensmith {
namespace {

// Spreads a vector over a shape, along an axis, or along none if it has one element.
Value spread(Value vector, const Shape& shape, int64_t axis) {
  Shape small(shape.size(), 1);
  if (axis < std::ssize(shape)) small[axis] = vector.size(0);
  return prims::broadcast(prims::reshape(vector, small), shape);
}

int64_t position_in(const Ints& items, int64_t item) {
  return std::ranges::find(items, item) - items.begin();
}

}  // namespace

TensorWindow::TensorWindow(const Shape& shape) {
  for (const Expr& size : shape) {
    axes_.push_back(size == 1 ? kUnit : std::ssize(ranges_));
    if (size != 1) ranges_.push_back({.whole = size, .size = size});
  }
}

Value TensorWindow::Range::positions(Graph& graph) const {
  return prims::slice_axis(prims::iota(graph, whole), 0, start, size, step);
}

std::optional<TensorWindow> TensorWindow::after(const Node& view) const {
  if (view.prim == Prim::reshape) return reshaped(view.types[0].shape);
  std::optional<TensorWindow> result = *this;
  if (view.prim == Prim::transpose) {
    result->axes_ = permute(axes_, view.attributes.ints("axes"));
    return result;
  }
  if (view.prim != Prim::slice) return std::nullopt;
  const Ints steps = view.attributes.ints("steps");
  for (int64_t axis = 0; result && axis < std::ssize(axes_); ++axis) {
    result = result->narrowed(axis, view.attributes.exprs("starts")[axis],
                              view.types[0].shape[axis], steps[axis]);
  }
  return result;
}

std::optional<TensorWindow> TensorWindow::narrowed(int64_t axis, const Expr& start,
                                                   const Expr& size, int64_t step) const {
  if (axes_[axis] == kUnit) return size == 1 ? std::optional(*this) : std::nullopt;
  TensorWindow result = *this;
  Range& range = result.ranges_[axes_[axis]];
  range = {range.whole, range.start + start * range.step, size, size == 1 ? 1 : range.step * step};
  if (size == 1) result.axes_[axis] = kUnit;
  return result;
}

// Neighbouring ranges can be split otherwise if their elements follow one another.
std::optional<std::vector<TensorWindow::Range>> TensorWindow::regrouped(const Ints& axes,
                                                                        const Shape& sizes) const {
  const Range& outer = ranges_[axes[0]];
  if (axes.size() == 1 && sizes.size() == 1) return std::vector{outer};
  Expr joined = 1;
  for (size_t i = 1; i < axes.size(); ++i) {
    if (axes[i] != axes[i - 1] + 1 || !ranges_[axes[i]].is_full()) return std::nullopt;
    joined = joined * ranges_[axes[i]].whole;
  }
  const Expr inner = product(std::span(sizes).subspan(1));
  const std::optional<Expr> whole = exact_quotient(outer.whole * joined, inner);
  const std::optional<Expr> start = exact_quotient(outer.start * joined, inner);
  if (outer.step != 1 || !whole || !start) return std::nullopt;
  std::vector<Range> ranges = {{*whole, *start, sizes[0]}};
  for (const Expr& size : std::span(sizes).subspan(1))
    ranges.push_back({.whole = size, .size = size});
  return ranges;
}

std::optional<TensorWindow> TensorWindow::reshaped(const Shape& shape) const {
  const auto groups = axis_groups(this->shape(), shape);
  if (!groups) return std::nullopt;
  std::map<int64_t, const AxisGroup*> by_first_range;
  for (const AxisGroup& group : *groups) by_first_range[axes_[group.from[0]]] = &group;
  TensorWindow result(Shape(shape.size(), 1));
  for (int64_t next = 0; next < std::ssize(ranges_);) {
    const auto found = by_first_range.find(next);
    if (found == by_first_range.end()) {
      if (ranges_[next].size != 1) return std::nullopt;
      result.ranges_.push_back(ranges_[next++]);
      continue;
    }
    const auto& [from, to] = *found->second;
    const auto ranges = regrouped(permute(axes_, from), permute(shape, to));
    if (!ranges) return std::nullopt;
    for (size_t i = 0; i < to.size(); ++i) {
      result.axes_[to[i]] = std::ssize(result.ranges_);
      result.ranges_.push_back((*ranges)[i]);
    }
    next += std::ssize(from);
  }
  return result;
}

Shape TensorWindow::shape() const {
  Shape sizes;
  for (const int64_t axis : axes_) sizes.push_back(axis == kUnit ? 1 : ranges_[axis].size);
  return sizes;
}

Shape TensorWindow::whole_shape() const {
  Shape sizes;
  for (const Range& range : ranges_) sizes.push_back(range.whole);
  return sizes;
}

Expr TensorWindow::offset() const {
  Expr position = 0;
  for (const Range& range : ranges_) position = position * range.whole + range.start;
  return position;
}

Exprs TensorWindow::strides() const {
  const Exprs dense = row_major_strides(whole_shape());
  Exprs strides;
  for (const int64_t axis : axes_)
    strides.push_back(axis == kUnit ? 0 : dense[axis] * ranges_[axis].step);
  return strides;
}

bool TensorWindow::shows_the_same_as(const TensorWindow& other) const {
  return shape() == other.shape() && offset() == other.offset() && strides() == other.strides();
}

Value TensorWindow::read(Value tensor) const {
  Exprs starts;
  Ints steps;
  Shape sizes;
  for (const Range& range : ranges_) {
    starts.push_back(range.start);
    steps.push_back(range.step);
    sizes.push_back(range.size);
  }
  const Value box = prims::slice(prims::reshape(tensor, whole_shape()), starts, steps, sizes);
  Ints order = axes_;
  std::erase(order, kUnit);
  if (std::ranges::is_sorted(order)) return prims::reshape(box, shape());
  for (int64_t range = 0; range < std::ssize(ranges_); ++range) {
    if (std::ranges::count(axes_, range) == 0) order.push_back(range);
  }
  return prims::reshape(prims::transpose(box, order), shape());
}

Value TensorWindow::write(Value tensor, Value contents) const {
  Graph& graph = tensor.graph();
  Values operands = {prims::reshape(tensor, whole_shape()), contents};
  for (int64_t range = 0; range < std::ssize(ranges_); ++range) {
    operands.push_back(spread(ranges_[range].positions(graph), shape(), position_in(axes_, range)));
  }
  return graph.emit(
      Prim::scatter, operands,
      {{"combine", std::string("replace")}, {"offset", offset()}, {"strides", strides()}})[0];
}

// Indices are still checked against the window's sizes, also where those are 1.
Value TensorWindow::scatter(Value tensor, const Values& operands,
                            const Attributes& attributes) const {
  Graph& graph = tensor.graph();
  const Value updates = operands[1];
  const auto indices = std::span(operands).subspan(2);
  Shape whole;
  Values moved = {tensor, updates};
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if (axes_[axis] != kUnit) continue;
    whole.emplace_back(1);
    moved.push_back(indices[axis]);
  }
  for (int64_t number = 0; number < std::ssize(ranges_); ++number) {
    const Range& range = ranges_[number];
    const int64_t axis = position_in(axes_, number);
    whole.push_back(range.whole);
    if (axis == std::ssize(axes_)) {
      moved.push_back(spread(range.positions(graph), updates.shape(), updates.rank()));
    } else {
      moved.push_back(range.is_full() ? indices[axis]
                                      : prims::gather(range.positions(graph), {indices[axis]}));
    }
  }
  moved[0] = prims::reshape(tensor, whole);
  return graph.emit(Prim::scatter, moved, {{"combine", attributes.text("combine")}})[0];
}

}  // namespace tensmith
