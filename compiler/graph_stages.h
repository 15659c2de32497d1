// The stages from a core graph to a program, in order.
#pragma once

#include "compiler/stage_log.h"
#include "ir/program.h"
#include "ir/target.h"
#include "passes/registry.h"

namespace tensmith {

// Dumps and verifies the result of the stage that the log has open.
void finish_graph_stage(const Graph& graph, StageLog& log);
Graph run_pass(const Pass& pass, const Graph& graph, StageLog& log);

// Expands composites, lowers what kernels do not know, folds and simplifies.
Graph run_graph_passes(const Graph& source, const Target& target, StageLog& log);

Program make_program(const Graph& source, const Target& target, StageLog& log);

}  // namespace tensmith
