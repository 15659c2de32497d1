#include "compiler/importing.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "compiler/entries/entry_options.h"
#include "compiler/entries/shared_parameters.h"
#include "compiler/entries/shared_state.h"
#include "compiler/file.h"
#include "compiler/graph_stages.h"
#include "compiler/training.h"
#include "frontend/import.h"
#include "ir/error.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "passes/autodiff/whole_graph.h"
#include "passes/declare_state.h"

namespace tensmith {
namespace {

// A name becomes part of the header's constants, and may stand before an option.
std::vector<EntryGraph> name_entries(const std::vector<EntryReader>& readers) {
  if (readers.empty()) fail("a model needs at least one entry point");
  std::vector<EntryGraph> entries;
  for (const EntryReader& reader : readers) {
    const std::string& name = reader.name;
    const auto is_allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
    if (name.empty() || !std::ranges::all_of(name, is_allowed)) {
      fail("cannot name an entry point '", name, "': use letters, digits and underscores");
    }
    if (std::ranges::count(entries, name, &EntryGraph::name) > 0) {
      fail("two entry points are named '", name, "'");
    }
    entries.push_back({.name = name});
  }
  return entries;
}

// A reader makes a literal of a tensor of one element, and a literal has no gradient.
void keep_as_parameters(captured::Model& model, const std::vector<std::string>& names) {
  for (captured::Stored& stored : model.body.stored) {
    if (stored.parameter_name.empty() && std::ranges::count(names, stored.name) != 0) {
      stored.parameter_name = stored.name;
    }
  }
}

void note_weight_names(const captured::Model& model, Provenance& provenance) {
  std::map<std::string, std::string>& names = provenance.weight_names;
  for (const captured::Stored& stored : model.body.stored) {
    if (!stored.parameter_name.empty()) names[stored.parameter_name] = stored.parameter_name;
  }
  for (const auto& [name, first] : model.tied_names) {
    if (names.contains(first)) names[name] = first;
  }
  provenance.unsaved_names = model.unsaved_names;
}

void share_tensors(std::vector<EntryGraph>& entries, const CompileOptions& options, StageLog& log) {
  log.start("share");
  for (EntryGraph& entry : entries) entry.graph = remove_dead_code(entry.graph);
  share_state(entries, options.state);
  share_parameters(entries);
  for (const EntryGraph& entry : entries) verify(entry.graph);
}

Graph read_text_ir(const std::filesystem::path& path, const CompileOptions& options,
                   StageLog& log) {
  const File file = File::open(path);
  Graph graph = parse_graph(file.read(0, file.size()));
  check_graph(graph, options);
  std::optional<Graph> changed = add_state_and_gradients(graph, options, log);
  return changed ? std::move(*changed) : std::move(graph);
}

const char* why_defaults_are_constant(size_t entry_count, const CompileOptions& options) {
  if (entry_count > 1) return "a library with several entry points has no optional inputs";
  if (options.constant_defaults || !options.train.empty() || !options.vjp.empty()) {
    return "--constant-defaults, --train and --vjp leave no optional inputs";
  }
  return nullptr;
}

}  // namespace

bool is_text(const std::filesystem::path& file) {
  constexpr int64_t kSampleBytes = 256;
  const std::string start = File::open(file).read(0, kSampleBytes);
  return !start.empty() && std::ranges::none_of(start, [](unsigned char c) {
    return c < ' ' && c != '\n' && c != '\r' && c != '\t';
  });
}

captured::Source source_of(const ModelBytes& model) {
  return {.bytes = model.bytes, .size = model.size, .name = model.name};
}

std::vector<EntryReader> readers_of(const std::vector<EntrySource>& sources) {
  std::vector<EntryReader> readers;
  readers.reserve(sources.size());
  for (const EntrySource& source : sources) {
    readers.push_back({source.name, [model = source.model] {
                         const auto* bytes = std::get_if<ModelBytes>(&model);
                         return bytes != nullptr
                                    ? read_model(source_of(*bytes))
                                    : read_model(std::get<std::filesystem::path>(model));
                       }});
    const auto* path = std::get_if<std::filesystem::path>(&source.model);
    if (path != nullptr && holds_text_ir(*path)) readers.back().text_ir = *path;
  }
  return readers;
}

std::vector<EntryGraph> import_entries(const std::vector<EntryReader>& readers,
                                       const CompileOptions& options, StageLog& log) {
  std::vector<EntryGraph> entries = name_entries(readers);
  const bool is_alone = entries.size() == 1;
  for (const EntryReader& reader : readers) {
    if (reader.text_ir.empty()) continue;
    if (!is_alone) fail("text IR cannot be one of several entry points");
    entries.front().graph = read_text_ir(reader.text_ir, options, log);
    return entries;
  }
  const std::optional<TrainingStep> training = TrainingStep::requested_by(options);
  if (!is_alone && (training || !options.vjp.empty())) {
    fail("--train and --vjp apply to a model with one entry point");
  }

  log.start("read");
  for_each_entry(entries, [&](EntryGraph& entry, size_t i) {
    captured::Model& model = entry.model.emplace(readers[i].read());
    entry.provenance.format = model.dialect == captured::Dialect::onnx ? "onnx" : "pt2";
    keep_as_parameters(model, options.vjp);
    if (model.dialect == captured::Dialect::aten) note_weight_names(model, entry.provenance);
  });
  apply_model_options(entries, options);
  if (!is_alone) align_state_names(entries);
  log.dump_result("txt", [&] {
    std::string text;
    for (const EntryGraph& entry : entries) text += to_string(*entry.model);
    return text;
  });

  for_each_entry(entries, [&](EntryGraph& entry, size_t) {
    log.start("lower");
    entry.graph = training ? training->lower(*entry.model) : lower(*entry.model);
    finish_graph_stage(entry.graph, log);
    if (!is_alone) return;
    if (auto changed = add_state_and_gradients(entry.graph, options, log))
      entry.graph = std::move(*changed);
  });
  if (!is_alone) share_tensors(entries, options, log);

  const char* reason = why_defaults_are_constant(entries.size(), options);
  for (EntryGraph& entry : entries) {
    for (const captured::OptionalInput& input : entry.model->optional_inputs) {
      if (reason != nullptr) entry.provenance.constant_inputs[input.name] = reason;
    }
    if (reason != nullptr || entry.model->optional_inputs.empty()) entry.model.reset();
  }
  return entries;
}

Graph import_graph(const std::filesystem::path& model, const CompileOptions& options) {
  StageLog log(options);
  return std::move(import_entries(readers_of({{.model = model}}), options, log).front().graph);
}

void check_graph(const Graph& graph, const CompileOptions& options) {
  if (!options.dims.empty() || !options.shapes.empty()) {
    fail("--dim and --shape apply to an ONNX or .pt2 model; a graph states its own sizes");
  }
  if (!options.operators.empty()) fail("--operator applies to a .pt2 model");
  if (TrainingStep::requested_by(options)) fail("--train applies to an ONNX or .pt2 model");
  verify(graph, Error::Kind::user);
}

std::optional<Graph> add_state_and_gradients(const Graph& graph, const CompileOptions& options,
                                             StageLog& log) {
  std::optional<Graph> changed;
  if (!options.state.empty()) {
    log.start("declare_state");
    changed = declare_state(graph, options.state);
    finish_graph_stage(*changed, log);
  }
  if (!options.vjp.empty()) {
    log.start("vjp");
    changed = autodiff::with_gradients(changed ? *changed : graph, options.vjp);
    finish_graph_stage(*changed, log);
  }
  return changed;
}

}  // namespace tensmith
