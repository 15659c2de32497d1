// The stages from the sources of a model's entry points to their core graphs, under the user's
// options.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "compiler/entries/entry_graph.h"
#include "compiler/stage_log.h"

namespace tensmith {

struct EntryReader {
  std::string name;
  std::function<captured::Model()> read;
  std::filesystem::path text_ir;  // if not empty, a file that is read instead
};

// Text IR can call any routine or library, so a file is never taken for it by its content alone.
inline bool names_text_ir(const std::filesystem::path& file) { return file.extension() == ".ir"; }
// Model files of both formats have control characters near their start.
bool is_text(const std::filesystem::path& file);
// A model file may have any name.
inline bool holds_text_ir(const std::filesystem::path& file) {
  return names_text_ir(file) && is_text(file);
}

captured::Source source_of(const ModelBytes& model);
std::vector<EntryReader> readers_of(const std::vector<EntrySource>& sources);

// The graphs have their sizes, state, gradients or training step as the options choose them. They
// are not quantized, and their precision is the files'.
std::vector<EntryGraph> import_entries(const std::vector<EntryReader>& readers,
                                       const CompileOptions& options, StageLog& log);
Graph import_graph(const std::filesystem::path& model, const CompileOptions& options);

// For a graph that the user has made.
void check_graph(const Graph& graph, const CompileOptions& options);

// Carries out --state and --vjp on the graph of a model with one entry point. Without them, gives
// nothing.
std::optional<Graph> add_state_and_gradients(const Graph& graph, const CompileOptions& options,
                                             StageLog& log);

}  // namespace tensmith
