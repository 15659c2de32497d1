// The stages from a model's source to its core graph, under the user's options.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "compiler/optional_inputs.h"
#include "compiler/options.h"
#include "compiler/stage_log.h"
#include "frontend/captured.h"

namespace tensmith {

// Where a graph comes from.
struct Provenance {
  std::string_view format = "graph";
  std::optional<captured::Model> model;  // kept only if its optional inputs need entry points
  ConstantInputs constant_inputs;
};

struct Imported {
  Graph graph;
  Provenance provenance;
};

Imported import_model(absl::FunctionRef<captured::Model()> read, const CompileOptions& options,
                      StageLog& log);

// The graph of a model file, with its sizes, state, gradients or training step as the options
// choose them. It is not quantized, and its precision is the file's.
Graph import_graph(const std::filesystem::path& model, const CompileOptions& options);

// For a graph that the user has made. Gives the graph that the options make of it, if another.
std::optional<Graph> accept_graph(const Graph& graph, const CompileOptions& options, StageLog& log);

}  // namespace tensmith
