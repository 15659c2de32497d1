// Random graphs through the whole compiler, against the interpreter.
#include "codegen/random_check.h"
#include "seeds.h"

namespace tensmith::testing {
namespace {

// Enough for several tasks and cache blocks; most graphs use a small part of it.
constexpr int64_t kElementLimit = 100'000;

// Each target takes other graphs, as most faults show on all of them.
TEST(RandomGraphs, CompiledCodeAgreesWithTheInterpreter) {
  const std::vector<Target> targets = runnable_targets();
  for (uint64_t seed : seeds(120)) {
    check_random_graph(seed, kElementLimit, targets[seed % targets.size()]);
  }
}

// These run elsewhere, but LLVM must select their instructions, and the link must find all calls.
TEST(RandomGraphs, CompileForOtherMachines) {
  for (uint64_t seed : seeds(8)) {
    const char* target = seed % 2 == 0 ? "x86-64-v4" : "aarch64";
    const Graph graph = make_random_case(seed, kElementLimit).graph;
    on_crash(concat("TENSMITH_SEED=", seed, " for ", target, ": crashed\n"));
    EXPECT_NO_THROW(compile(graph, {.target = target})) << "TENSMITH_SEED=" << seed;
  }
  on_crash("");
}

}  // namespace
}  // namespace tensmith::testing
