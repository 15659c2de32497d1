// Runs functions over values in the interpreter, in float64, for the tests of this folder.
#pragma once

#include <functional>
#include <random>

#include "ir/interpreter.h"
#include "ir/testing.h"
#include "ir/verifier.h"
#include "passes/autodiff/autodiff.h"
#include "passes/lower_complex.h"

namespace tensmith::autodiff {

using Callable = std::function<Values(const Values&)>;
using Tensors = std::vector<TensorData>;

inline Graph traced_graph(const Callable& function, const std::vector<Shape>& shapes) {
  Graph graph;
  Values inputs;
  for (const Shape& shape : shapes) {
    inputs.push_back(graph.add_input({concat("x", inputs.size())}, {DType::f64, shape}));
  }
  for (Value output : function(inputs)) graph.add_output({"y"}, output);
  verify(graph);
  return graph;
}

// One that the interpreter can run.
inline Graph graph_of(const Callable& function, const std::vector<Shape>& shapes) {
  Graph graph = traced_graph(function, shapes);
  if (holds_complex(graph)) graph = lower_complex(graph);
  return graph;
}

inline Tensors run(const Callable& function, const Tensors& inputs) {
  std::vector<Shape> shapes;
  for (const TensorData& input : inputs) shapes.push_back(input.type().shape);
  return interpret(graph_of(function, shapes), inputs);
}

inline std::vector<double> numbers(const TensorData& data) {
  std::vector<double> all(data.element_count());
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    all[i] = std::visit([](auto number) { return static_cast<double>(number); }, data.at(i));
  }
  return all;
}

inline TensorData doubles(const Ints& sizes, const std::vector<double>& values) {
  return floats(sizes, values, DType::f64);
}

// Of either sign, and away from 0.
inline TensorData random_tensor(const Ints& sizes, std::mt19937& random) {
  std::vector<double> values(product(to_exprs(sizes)).constant());
  std::uniform_real_distribution magnitude(0.3, 1.7);
  for (double& value : values) value = magnitude(random) * (random() % 2 == 0 ? 1 : -1);
  return doubles(sizes, values);
}

inline void expect_near(const std::vector<double>& got, const std::vector<double>& expected,
                        double tolerance) {
  ASSERT_EQ(got.size(), expected.size());
  for (size_t i = 0; i < got.size(); ++i) {
    ASSERT_NEAR(got[i], expected[i], tolerance * (1 + std::abs(expected[i]))) << "element " << i;
  }
}

}  // namespace tensmith::autodiff
