#include "compiler/importing.h"

#include <algorithm>

#include "compiler/graph_stages.h"
#include "compiler/training.h"
#include "frontend/import.h"
#include "ir/error.h"
#include "ir/verifier.h"
#include "passes/autodiff/whole_graph.h"

namespace tensmith {
namespace {

Graph differentiate(const Graph& graph, const CompileOptions& options, StageLog& log) {
  log.start("vjp");
  Graph result = autodiff::with_gradients(graph, options.vjp);
  finish_graph_stage(result, log);
  return result;
}

// A reader makes a literal of a tensor of one element, and a literal has no gradient.
void keep_as_parameters(captured::Model& model, const std::vector<std::string>& names) {
  for (captured::Stored& stored : model.body.stored) {
    if (stored.parameter_name.empty() && std::ranges::count(names, stored.name) != 0) {
      stored.parameter_name = stored.name;
    }
  }
}

}  // namespace

Imported import_model(absl::FunctionRef<captured::Model()> read, const CompileOptions& options,
                      StageLog& log) {
  const std::optional<TrainingStep> training = TrainingStep::requested_by(options);
  log.start("read");
  captured::Model model = read();
  choose_sizes(model, {.dims = options.dims, .shapes = options.shapes});
  choose_user_functions(model, options.operators);
  keep_as_parameters(model, options.vjp);
  log.dump_result("txt", [&] { return to_string(model); });
  log.start("lower");
  Graph graph = training ? training->lower(model) : lower(model);
  finish_graph_stage(graph, log);
  if (!options.vjp.empty()) graph = differentiate(graph, options, log);
  Provenance provenance = {.format = model.dialect == captured::Dialect::onnx ? "onnx" : "pt2"};
  if (options.constant_defaults || training || !options.vjp.empty()) {
    for (const captured::OptionalInput& input : model.optional_inputs) {
      provenance.constant_inputs[input.name] =
          "--constant-defaults, --train and --vjp leave no optional inputs";
    }
  } else if (!model.optional_inputs.empty()) {
    provenance.model = std::move(model);
  }
  return {std::move(graph), std::move(provenance)};
}

Graph import_graph(const std::filesystem::path& model, const CompileOptions& options) {
  StageLog log(options);
  return import_model([&] { return read_model(model); }, options, log).graph;
}

std::optional<Graph> accept_graph(const Graph& graph, const CompileOptions& options,
                                  StageLog& log) {
  if (!options.dims.empty() || !options.shapes.empty()) {
    fail("--dim and --shape apply to an ONNX or .pt2 model; a graph states its own sizes");
  }
  if (!options.operators.empty()) fail("--operator applies to a .pt2 model");
  if (TrainingStep::requested_by(options)) fail("--train applies to an ONNX or .pt2 model");
  verify(graph, Error::Kind::user);
  if (options.vjp.empty()) return std::nullopt;
  return differentiate(graph, options, log);
}

}  // namespace tensmith
