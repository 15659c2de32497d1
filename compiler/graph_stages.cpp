#include "compiler/graph_stages.h"

#include <array>

#include "codegen/cuda/kernels.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "passes/fusion.h"
#include "passes/gpu_products.h"
#include "passes/memory_plan.h"
#include "passes/mixed_precision.h"
#include "passes/pack_weights.h"
#include "passes/quantization/use_codes.h"
#include "passes/split_reductions.h"
#include "passes/winograd.h"

namespace tensmith {
namespace {

constexpr std::array kGraphPasses = {"expand_composites", "lower_random", "lower_scan",
                                     "lower_complex",     "lower_narrow", "fold_constants",
                                     "lift_updates",      "simplify",     "layout",
                                     "fold_batch_norm",   "simplify",     "split_reductions"};

}  // namespace

void finish_graph_stage(const Graph& graph, StageLog& log) {
  log.dump_result("ir", [&] { return to_string(graph, {.weights = false}); });
  verify(graph);
}

Graph run_pass(const Pass& pass, const Graph& graph, StageLog& log) {
  log.start(pass.name);
  Graph result = pass.run(graph);
  finish_graph_stage(result, log);
  return result;
}

Graph run_graph_passes(const Graph& source, const Target& target, StageLog& log) {
  Graph graph;
  const Graph* current = &source;
  if (target.is_gpu()) {
    graph = run_pass(find_pass("round_attention"), source, log);
    current = &graph;
  }
  if (can_use_codes(*current)) {
    log.start("use_codes");
    graph = use_codes(*current, target);
    finish_graph_stage(graph, log);
    current = &graph;
  }
  for (const char* name : kGraphPasses) {
    const Pass& pass = find_pass(name);
    if (pass.has_work != nullptr && !pass.has_work(*current)) continue;
    if (pass.run == split_reductions && target.is_gpu()) continue;  // its emitter splits them
    graph = run_pass(pass, *current, log);
    current = &graph;
  }
  return graph;
}

Program make_program(const Graph& source, const Target& target, StageLog& log) {
  Graph graph = run_graph_passes(source, target, log);
  const auto run_for_target = [&](const char* name, Graph (*pass)(const Graph&, const Target&)) {
    log.start(name);
    graph = pass(graph, target);
    finish_graph_stage(graph, log);
  };
  if (!target.is_gpu()) graph = run_pass(find_pass("stream_thin_products"), graph, log);
  if (!target.is_gpu()) run_for_target("winograd", use_winograd);
  graph = run_pass(find_pass("order_columns"), graph, log);
  if (target.mixed_type) run_for_target("mix_precision", mix_precision);
  if (target.is_gpu()) {
    run_for_target("gpu_products", arrange_gpu_products);
  } else {
    run_for_target("pack_weights", pack_weights);
  }

  log.start("fuse");
  FusionOptions fusion{.turns_terms = !target.is_gpu()};
  if (target.is_gpu()) {
    fusion.keeps_together = [&](const Kernel& kernel) { return cuda::suits_gpu(kernel, target); };
  }
  Program program = fuse(graph, fusion);
  if (target.is_gpu()) cuda::add_scratch_buffers(program, target);
  log.dump_result("txt", [&] { return to_string(program); });

  log.start("plan_memory");
  for (Function& entry : program.entries) {
    if (target.is_gpu()) {
      plan_memory(entry, target.cache_line_bytes);  // or each row of a tile would touch two lines
    } else {
      plan_memory(entry);
    }
  }
  for (Preparation& preparation : program.preparations) plan_memory(preparation.function);
  log.dump_result("txt", [&] { return to_string(program); });
  return program;
}

}  // namespace tensmith
