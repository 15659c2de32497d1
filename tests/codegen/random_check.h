// Takes a random graph through the whole compiler, and compares it with the interpreter.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>

#include "codegen/guarded_model.h"
#include "ir/error.h"
#include "ir/text.h"

namespace tensmith::testing {

inline std::string last_words;

// Has the process print the text if it crashes.
inline void on_crash(std::string text) {
  last_words = std::move(text);
  for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) {
    std::signal(number, [](int caught) {
      std::ignore = write(STDERR_FILENO, last_words.data(), last_words.size());
      std::signal(caught, SIG_DFL);
      std::raise(caught);
    });
  }
}

inline void check_random_graph(uint64_t seed, int64_t element_limit, const Target& target) {
  const RandomCase test = make_random_case(seed, element_limit);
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

}  // namespace tensmith::testing
