// Random graphs through the passes, fusion and the memory plan, but not through an emitter.
#include <gtest/gtest.h>

#include "codegen/lowering.h"
#include "codegen/simulator.h"
#include "ir/error.h"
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
