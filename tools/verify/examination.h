// Compares the calls of a loaded library with the interpreter.
#pragma once

#include "compiler/verification/diagnosis.h"
#include "tools/verify/calls.h"

namespace tensmith::tools {

struct Examination {
  verification::Diagnosis diagnosis;
  size_t call = 1;  // counting from 1: the first with a finding, or else the last
  // That call's, in the order of the graph's outputs. The second are the interpreter's.
  Results results, expected;
};

// Examines the first call, and the first that gives NaNs or else the last. Each starts from the
// library's own state. `graph` is the library's model, and `compiling` gives its target.
Examination examine(const Graph& graph, Session& session, const Calls& calls,
                    const CompileOptions& compiling);

}  // namespace tensmith::tools
