// Random graphs through the whole compiler, against the interpreter.
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>

#include "codegen/guarded_model.h"
#include "ir/error.h"
#include "ir/text.h"
#include "seeds.h"

namespace tensmith::testing {
namespace {

// Enough for several tasks and cache blocks; most graphs use a small part of it.
constexpr int64_t kElementLimit = 100'000;

std::string last_words;

// Has the process print the text if it crashes.
void on_crash(std::string text) {
  last_words = std::move(text);
  for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) {
    std::signal(number, [](int caught) {
      std::ignore = write(STDERR_FILENO, last_words.data(), last_words.size());
      std::signal(caught, SIG_DFL);
      std::raise(caught);
    });
  }
}

void check(uint64_t seed, const Target& target) {
  const RandomCase test = make_random_case(seed, kElementLimit);
  const std::string name = concat("TENSMITH_SEED=", seed, " TENSMITH_TARGET=", target.name);
  const std::string text = to_string(test.graph, {.weights = false});
  on_crash(concat(name, ": crashed\n", text));
  std::string difference;
  try {
    GuardedModel model(test.graph, target);
    difference = first_difference(test, std::ref(model));
  } catch (const Error& error) {
    difference = error.what();
  }
  on_crash("");
  EXPECT_TRUE(difference.empty()) << name << ": " << difference << "\n" << text;
}

// Each target takes other graphs, as most faults show on all of them.
TEST(RandomGraphs, CompiledCodeAgreesWithTheInterpreter) {
  const std::vector<Target> targets = runnable_targets();
  for (uint64_t seed : seeds(120)) check(seed, targets[seed % targets.size()]);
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
