// From a graph to a program, for the tests that stop short of a library.
#pragma once

#include "ir/verifier.h"
#include "passes/fusion.h"
#include "passes/memory_plan.h"
#include "passes/pack_weights.h"
#include "passes/registry.h"

namespace tensmith::testing {

inline Program lower(const Graph& source, const Target& target, bool optimize) {
  Graph graph = find_pass("lower_scan").run(source);
  if (optimize) {
    for (const char* name :
         {"fold_constants", "lift_updates", "simplify", "layout", "fold_batch_norm", "simplify"}) {
      graph = find_pass(name).run(graph);
      verify(graph);
    }
    graph = pack_weights(graph, target);
  }
  Program program = fuse(graph);
  for (Function& entry : program.entries) plan_memory(entry);
  for (Preparation& preparation : program.preparations) plan_memory(preparation.function);
  return program;
}

}  // namespace tensmith::testing
