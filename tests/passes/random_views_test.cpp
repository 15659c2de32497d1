// Seeded chains of views, index arithmetic and convolutions, through all the graph passes.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "ir/builder.h"
#include "ir/verifier.h"
#include "passes/analysis/axes.h"
#include "passes/pass_checks.h"
#include "passes/registry.h"

namespace tensmith::testing {
namespace {

class ChainMaker {
 public:
  explicit ChainMaker(uint64_t seed) : random_(seed) {}

  Graph make() {
    const Expr batch = pick(2) == 0 ? Expr::symbol("n", {0, 4}) : Expr(1 + pick(2));
    Value x = graph_.add_input({.name = "x"}, {DType::f32, {batch, 1 + pick(4), 4}});
    if (pick(2) == 0)
      x = prims::convolution(x, parameter({2, 1, 2, 1 + pick(3)}), {{1}, {1}, {0}, {0}});
    for (int64_t steps = 2 + pick(8); steps > 0; --steps) x = step(x);
    graph_.add_output({.name = "y"}, x);
    return std::move(graph_);
  }

 private:
  int64_t pick(int64_t count) { return static_cast<int64_t>(random_() % count); }

  Value parameter(const Ints& sizes) {
    return prims::parameter(graph_, concat("p", graph_.node_count()),
                            TensorData::zeros(DType::f32, sizes));
  }

  Value step(Value x) {
    const int64_t axis = pick(x.rank());
    const bool small = x.type().element_count().bounds().high < 200;
    switch (pick(9)) {
      case 0:
        return per_axis(x, axis);
      case 1:
        return small ? prims::cat({x, prims::apply(Prim::neg, {x})}, axis) : x;
      case 2:
        return small ? stretch(x) : prims::reduce(Prim::sum, x, {axis});
      case 3:
        return slice(x, axis);
      case 4:
        return gather(x, axis);
      case 5:
      case 6:
        return regroup(x, axis);
      default:
        return transpose(x);
    }
  }

  Value per_axis(Value x, int64_t axis) {
    Ints sizes(x.rank(), 1);
    if (x.size(axis).is_constant()) sizes[axis] = x.size(axis).constant();
    return prims::apply(pick(2) == 0 ? Prim::mul : Prim::sub,
                        {x, prims::broadcast(parameter(sizes), x.shape())});
  }

  Value stretch(Value x) {
    Shape shape = x.shape();
    std::ranges::replace(shape, Expr(1), Expr(2));
    return prims::broadcast(x, shape);
  }

  Value slice(Value x, int64_t axis) {
    if (!x.size(axis).is_constant()) return x;
    const int64_t size = x.size(axis).constant();
    const int64_t start = pick(size);
    const int64_t stride = 1 + pick(2);
    if (pick(2) == 0) return prims::slice_axis(x, axis, start, (start / stride) + 1, -stride);
    return prims::slice_axis(x, axis, start, ((size - start - 1) / stride) + 1, stride);
  }

  // Reverses one axis, or shifts it with a clamp, and permutes all of them.
  Value gather(Value x, int64_t axis) {
    const Ints axes = shuffled(x.rank());
    Values indices;
    for (int64_t i = 0; i < x.rank(); ++i)
      indices.push_back(prims::positions(graph_, x.shape(), i));
    const Value last = prims::broadcast(
        prims::sizes(graph_, DType::i64, Ints(x.rank(), 1), {x.size(axis) - 1}), x.shape());
    const Value shifted = prims::apply(Prim::add, {indices[axis], prims::full_like(last, pick(3))});
    indices[axis] =
        pick(2) == 0
            ? prims::apply(Prim::sub, {last, indices[axis]})
            : prims::apply(Prim::where, {prims::apply(Prim::lt, {shifted, last}), shifted, last});
    for (Value& index : indices) index = prims::transpose(index, axes);
    return prims::gather(x, indices);
  }

  // Merges an axis with the next one, splits it, or both.
  Value regroup(Value x, int64_t axis) {
    Shape shape = x.shape();
    if (axis + 1 < x.rank() && pick(3) != 0) {
      shape[axis] = shape[axis] * shape[axis + 1];
      shape.erase(shape.begin() + axis + 1);
    }
    const int64_t factor = 1 + pick(3);
    const auto quotient = exact_quotient(shape[axis], factor);
    if (quotient && shape.size() < 5 && pick(3) != 0) {
      shape[axis] = *quotient;
      shape.insert(shape.begin() + axis + pick(2), factor);
    }
    return prims::reshape(x, shape);
  }

  Ints shuffled(int64_t rank) {
    Ints axes = identity_axes(rank);
    std::ranges::shuffle(axes, random_);
    return axes;
  }

  Value transpose(Value x) { return prims::transpose(x, shuffled(x.rank())); }

  std::mt19937_64 random_;
  Graph graph_;
};

TEST(RandomViews, KeepTheirValuesThroughEveryPass) {
  for (uint64_t seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Graph before = ChainMaker(seed).make();
    Graph after = find_pass("fold_constants").run(before);
    for (const char* name : {"simplify", "layout", "fold_batch_norm", "simplify"}) {
      after = find_pass(name).run(after);
      verify(after);
    }
    expect_equivalent(before, after);
  }
}

// A quadratic or recursive pass would time out or overflow the stack.
TEST(RandomViews, ADeepChainIsNoBurden) {
  Graph graph;
  Value x = graph.add_input({.name = "x"}, {DType::f32, {2, 3}});
  for (int i = 0; i < 5000; ++i) {
    x = prims::apply(Prim::tanh, {prims::reshape(prims::transpose(x, {1, 0}), {2, 3})});
  }
  graph.add_output({.name = "y"}, x);
  for (const Pass& pass : graph_passes()) EXPECT_EQ(count(pass.run(graph), Prim::tanh), 5000);
}

}  // namespace
}  // namespace tensmith::testing
