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
  for (uint64_t seed : seeds(500)) {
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

}  // namespace
}  // namespace tensmith::testing
