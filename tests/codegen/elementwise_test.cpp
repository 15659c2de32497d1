// Compiled elementwise primitives and reductions at the edges of each type, which random graphs
// avoid: NaN, infinities, signed zeros, denormals, overflow and ties.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "codegen/elementwise_graphs.h"
#include "codegen/guarded_model.h"
#include "codegen/tracked.h"
#include "ir/element.h"
#include "ir/interpreter.h"

namespace tensmith::testing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

std::vector<Element> edge_values(DType dtype) {
  std::vector<Element> values;
  if (is_float(dtype)) {
    for (double x : {0.0,        0.5,        1.0,           1.5,      2.0,       2.5,       3.0,
                     0.49999997, 1.00390625, 1.00048828125, 255.9,    65504.0,   65520.0,   0x1p-25,
                     0x1.8p-24,  0x1p-14,    0x1p-149,      0x1p-126, 0x1p-1074, 8388609.0, 0x1p31,
                     0x1p32,     0x1p63,     0x1p64,        3.4e38,   1e300,     kInfinity, kNaN}) {
      values.insert(values.end(), {x, -x});
    }
  } else {
    for (int64_t x = -3; x <= 3; ++x) values.emplace_back(x);
    for (int bit : {7, 8, 11, 15, 16, 24, 31, 32, 53, 63}) {
      for (uint64_t near : {-1, 0, 1}) {
        values.emplace_back(static_cast<int64_t>((uint64_t{1} << bit) + near));
      }
    }
  }
  for (Element& value : values) value = convert_element(value, dtype);
  return values;
}

// Every pair of edge values, and one more, so that no vector width divides their number.
Tensors edge_pairs(DType dtype) {
  const std::vector<Element> values = edge_values(dtype);
  std::vector<Element> first = {values[0]};
  std::vector<Element> second = {values[0]};
  for (const Element& value : values) {
    first.insert(first.end(), values.size(), value);
    second.insert(second.end(), values.begin(), values.end());
  }
  return {TensorData::of(dtype, {std::ssize(first)}, first),
          TensorData::of(dtype, {std::ssize(second)}, second)};
}

// As in PyTorch, the larger or smaller of two zeros may have either sign.
bool matches(const Element& actual, const Element& expected, Prim prim, DType dtype) {
  if (!is_float(dtype)) return actual == expected;
  const double x = std::get<double>(actual);
  const double y = std::get<double>(expected);
  if (std::isnan(x) || std::isnan(y)) return std::isnan(x) && std::isnan(y);
  const bool any_zero =
      prim == Prim::maximum || prim == Prim::minimum || has_trait(prim, trait::reduction);
  if (x == y) return any_zero || std::signbit(x) == std::signbit(y);
  // vector_math_test.cpp holds the transcendental functions to tighter bounds.
  const bool rounds_once = !has_trait(prim, trait::costly) || prim == Prim::div ||
                           prim == Prim::sqrt || prim == Prim::fmod;
  const double roundoffs = compute_type(dtype) == dtype ? 16 : 2;
  return !rounds_once && std::isfinite(y) && y != 0 &&
         std::abs(x - y) <= (roundoffs * unit_roundoff(dtype) * std::abs(y)) + 0x1p-149;
}

// Outputs are named after their primitives. Element i of each comes from row i of the inputs.
void expect_agreement(const Graph& graph, const Tensors& inputs, const Target& target) {
  const Tensors expected = interpret(graph, inputs);
  const Tensors actual = GuardedModel(graph, target)(inputs, expected);
  for (size_t output = 0; output < expected.size(); ++output) {
    const std::string& name = graph.signature().outputs[output].name;
    const Prim prim = parse_prim(name).value_or(Prim::convert);
    for (int64_t i = 0; i < expected[output].element_count(); ++i) {
      const Element x = actual[output].at(i);
      const Element y = expected[output].at(i);
      if (matches(x, y, prim, expected[output].dtype)) continue;
      using ::testing::PrintToString;
      ADD_FAILURE() << target.name << ": " << name << " of " << to_string(inputs[0].type())
                    << " at " << i << ", where the inputs hold "
                    << PrintToString(inputs.front().at(i)) << " and "
                    << PrintToString(inputs.back().at(i)) << ", is " << PrintToString(x) << ", not "
                    << PrintToString(y);
      break;
    }
  }
}

// Float32 takes every target; the other types share them out.
TEST(Elementwise, AgreesWithTheInterpreterAtTheEdges) {
  const std::vector<Target> targets = runnable_targets();
  for (DType dtype : all_dtypes()) {
    for (size_t i = 0; i < targets.size(); ++i) {
      if (dtype != DType::f32 && i != static_cast<size_t>(dtype) % targets.size()) continue;
      expect_agreement(elementwise_graph(dtype), edge_pairs(dtype), targets[i]);
    }
  }
}

TEST(Elementwise, ConvertsEverySixteenBitFloat) {
  for (DType dtype : {DType::f16, DType::bf16}) {
    Graph graph;
    const TensorData all = TensorData::zeros(dtype, {1 << 16});
    auto* bits = reinterpret_cast<uint16_t*>(const_cast<std::byte*>(all.bytes.get()));
    std::iota(bits, bits + all.element_count(), 0);
    const Value wide = prims::convert(graph.add_input({"x"}, all.type()), DType::f32);
    graph.add_output({"wide"}, wide);
    // Many of these products fall on a tie.
    const Value scaled = prims::apply(Prim::mul, {wide, prims::full_like(wide, 0.75)});
    graph.add_output({"narrow"}, prims::convert(scaled, dtype));
    for (const Target& target : runnable_targets()) expect_agreement(graph, {all}, target);
  }
}

// Row i holds its special value at column i, so each lane and the tail get their turn.
TEST(Reductions, PassOnANaNOrAnInfinityFromAnyPosition) {
  constexpr int64_t kSize = 139;
  Graph graph;
  const Value x = graph.add_input({"x"}, {DType::f32, {kSize, kSize}});
  graph.add_output({"sum"}, prims::reduce(Prim::sum, x, {1}));
  graph.add_output({"amax"}, prims::reduce(Prim::amax, x, {1}));
  graph.add_output({"amin"}, prims::reduce(Prim::amin, x, {0}));
  graph.add_output({"prod"}, prims::reduce(Prim::prod, x, {0}));
  graph.add_output({"matmul"}, prims::matmul(x, prims::apply(Prim::abs, {x})));
  for (double special : {kNaN, -kInfinity}) {
    std::vector<Element> elements(kSize * kSize, -1.0);
    for (int64_t i = 0; i + 1 < kSize; ++i) elements[(i * kSize) + i] = special;
    const TensorData input = TensorData::of(DType::f32, {kSize, kSize}, elements);
    for (const Target& target : runnable_targets()) expect_agreement(graph, {input}, target);
  }
}

TEST(Reductions, FoldAShortVectorOfAnyLength) {
  Graph graph;
  const Value x = graph.add_input({"x"}, {DType::f32, {Expr::symbol("n", {1, 4})}});
  graph.add_output({"sum"}, prims::reduce(Prim::sum, x, {0}));
  const TensorData input = TensorData::of(DType::f32, {3}, std::vector<Element>{1.0, 2.0, 4.0});
  expect_agreement(graph, {input}, runnable_targets().front());
}

TEST(Reductions, KeepLongSumsAccurate) {
  constexpr int64_t kTerms = 3'000'000;
  const TensorData input = TensorData::of(DType::f32, {kTerms}, std::vector<Element>(kTerms, 0.1));
  Graph graph;
  const Value x = graph.add_input({"x"}, input.type());
  graph.add_output({"all"}, prims::reduce(Prim::sum, x, {0}));
  graph.add_output({"columns"},
                   prims::reduce(Prim::sum, prims::reshape(x, {kTerms / 24, 24}), {0}));
  graph.add_output({"running"}, prims::slice_axis(prims::cumsum(x, 0), 0, kTerms - 1, 1));
  const Tensors expected = interpret(graph, {input});
  for (const Target& target : runnable_targets()) {
    const Tensors actual = GuardedModel(graph, target)({input}, expected);
    for (size_t i = 0; i < expected.size(); ++i) {
      const double sum = std::get<double>(expected[i].at(0));
      EXPECT_NEAR(std::get<double>(actual[i].at(0)), sum, 2e-5 * sum)
          << target.name << ", output " << i;
    }
  }
}

}  // namespace
}  // namespace tensmith::testing
