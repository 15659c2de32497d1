// Random graphs through the passes, fusion and the memory plan, but not through an emitter.
#include <gtest/gtest.h>

#include <random>

#include "codegen/lowering.h"
#include "codegen/simulator.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "seeds.h"

namespace tensmith::testing {
namespace {

constexpr int64_t kElementLimit = 2000;

TEST(RandomPrograms, AgreeWithTheInterpreter) {
  for (uint64_t seed : seeds(200)) {
    RandomCase test;
    Program program;
    std::string difference;
    try {
      test = make_random_case(seed, kElementLimit);
      // Simplification removes much of what is hard for fusion.
      program = lower(test.graph, find_target("x86-64-v3"), seed % 3 != 0);
      difference = first_difference(
          test, [&](const Tensors& inputs, const Tensors&) { return simulate(program, inputs); });
    } catch (const Error& error) {
      difference = error.what();
    }
    EXPECT_TRUE(difference.empty())
        << "TENSMITH_SEED=" << seed << ": " << difference << "\n"
        << to_string(test.graph, {.weights = false}) << to_string(program);
  }
}

// Small whole numbers, whose products and sums are exact.
TensorData scrambled(DType dtype, const Ints& sizes, int64_t low, int64_t high) {
  std::mt19937_64 random(high);
  std::vector<Element> elements(TensorData::zeros(dtype, sizes).element_count());
  for (Element& element : elements) {
    const int64_t number = std::uniform_int_distribution(low, high)(random);
    element = is_float(dtype) ? Element(static_cast<double>(number)) : Element(number);
  }
  return TensorData::of(dtype, sizes, elements);
}

void expect_same_product(const TensorData& rows, DType accumulator,
                         absl::FunctionRef<Value(Graph&)> make_weights) {
  Graph graph;
  const Values operands = {graph.add_input({"x"}, rows.type()), make_weights(graph)};
  graph.add_output({"y"}, graph.emit(Prim::matmul, operands,
                                     {{"accumulator", accumulator}, {"panel", Expr(0)}})[0]);
  for (const char* target : {"x86-64-v2", "x86-64-v3", "x86-64-v4+vnni"}) {
    const Program program = lower(graph, find_target(target), true);
    EXPECT_TRUE(simulate(program, {rows}) == interpret(graph, {rows})) << to_string(program);
  }
}

TEST(QuantizedPrograms, SumIntegersOfTwoTypesInThirtyTwoBits) {
  for (const DType dtype : {DType::u8, DType::i16}) {
    expect_same_product(scrambled(dtype, {3, 37}, 0, 255), DType::i32, [](Graph& graph) {
      return prims::parameter(graph, "w", scrambled(DType::i8, {37, 19}, -128, 127));
    });
  }
}

TEST(QuantizedPrograms, UnpackCodesWhereTheyAreRead) {
  for (const int64_t bits : {4, 8}) {
    expect_same_product(scrambled(DType::f32, {3, 32}, -4, 4), DType::f32, [&](Graph& graph) {
      const Values parts = {
          prims::parameter(graph, "words", scrambled(DType::i32, {bits, 19}, INT32_MIN, INT32_MAX)),
          prims::parameter(graph, "scales", scrambled(DType::f32, {2, 19}, 1, 5)),
          prims::parameter(graph, "zeros", scrambled(DType::u8, {2, 19}, 0, 15))};
      return graph.emit(Prim::unpack, parts, {{"bits", Expr(bits)}})[0];
    });
  }
}

TEST(RandomCases, UpdateInputsInPlace) {
  constexpr int kCases = 100;
  int saves = 0;
  for (uint64_t seed = 0; seed < kCases; ++seed) {
    const Program program =
        lower(make_random_case(seed, kElementLimit).graph, find_target("x86-64-v3"), true);
    for_each_step(program.entries[0].steps, [&](const Step& step) {
      if (std::holds_alternative<Save>(step.action)) ++saves;
    });
  }
  EXPECT_GT(saves, kCases / 10);
}

// Outputs that were mostly empty or uniform, or loose tolerances, would let anything pass.
TEST(RandomCases, NoticeMisplacedElements) {
  constexpr int kCases = 100;
  const auto rotate = [](const Tensors&, Tensors outputs) {
    for (TensorData& output : outputs) {
      std::vector<Element> elements(output.element_count());
      for (int64_t i = 0; i < std::ssize(elements); ++i) {
        elements[i] = output.at((i + 1) % std::ssize(elements));
      }
      output = TensorData::of(output.dtype, output.sizes, elements);
    }
    return outputs;
  };
  int noticed = 0;
  for (uint64_t seed = 0; seed < kCases; ++seed) {
    if (!first_difference(make_random_case(seed, kElementLimit), rotate).empty()) ++noticed;
  }
  EXPECT_GT(noticed, 0.8 * kCases);
}

}  // namespace
}  // namespace tensmith::testing
