#include "compiler/compile.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>

#include "codegen/cpu/host.h"
#include "codegen/cpu/kernels.h"
#include "compiler/cpu_kernels.h"
#include "compiler/device_program.h"
#include "compiler/entries/merge_programs.h"
#include "compiler/entries/optional_inputs.h"
#include "compiler/explanation/explain.h"
#include "compiler/explanation/section.h"
#include "compiler/graph_stages.h"
#include "compiler/importing.h"
#include "compiler/launches.h"
#include "compiler/library_output.h"
#include "compiler/linking/elf_image.h"
#include "compiler/linking/link.h"
#include "compiler/linking/static_archive.h"
#include "compiler/native_preparations.h"
#include "compiler/package/package_writer.h"
#include "compiler/quantization/quantization.h"
#include "compiler/report.h"
#include "compiler/stage_log.h"
#include "compiler/target_options.h"
#include "compiler/weights.h"
#include "frontend/aten/lower.h"
#include "frontend/import.h"
#include "frontend/pt2/traced.h"
#include "ir/error.h"
#include "ir/rewrite.h"

namespace tensmith {
namespace {

// A traced graph is compiled while its caller waits, and gets no explanation.
enum class Explain : bool { no, yes };

ModelObjects write_library(const Program& program, const Account& account,
                           const std::optional<std::string>& explanation, const Target& target,
                           const File& file, StageLog& log) {
  const auto progress = [&](size_t done, size_t total) { log.progress(done, total); };
  cpu::KernelOptions options{.progress = progress};
  if (log.is_dumping()) options.dump = std::bind_front(&StageLog::dump_file, &log);

  log.start("kernels");
  const std::vector<std::string> names = name_kernels(program);
  std::optional<cpu::DeviceProgram> device;
  if (target.is_gpu())
    device = compile_device_program(program, names, target, {progress, options.dump});
  auto [interfaces, objects] =
      device ? compile_preparations_and(host_steps_of(*device), program, names, host_of(target),
                                        {.dump = options.dump})
             : cpu::compile_kernels(program.kernels, names, target, options);

  log.start("host");
  const Target needed = cpu::least_target(target, interfaces);
  const Target host = host_of(needed);
  const cpu::WeightLayout layout = lay_out_weights(program);
  const cpu::DeviceProgram* on_device = device ? &*device : nullptr;
  const std::string report = make_report(program, names, layout, needed, account, on_device);
  objects.push_back(
      cpu::compile_host(program, interfaces, layout, report, host, options, on_device));

  log.start("link");
  std::string code =
      link_library(objects, layout.bytes, host, model_function(account.options.name));
  if (explanation) explanation::add_to_library(code, *explanation);

  log.start("weights");
  const LibraryParts parts = make_room_for_weights(code, layout.bytes);
  file.reserve(parts.size());
  const WritableMapping mapping(file);
  std::byte* weights = mapping.data() + parts.head.size();
  std::memcpy(mapping.data(), parts.head.data(), parts.head.size());
  std::memcpy(weights + parts.weight_bytes, parts.tail.data(), parts.tail.size());
  copy_weights(program, layout, weights);

  if (!program.preparations.empty()) {
    log.start("prepare");
    prepare_weights(program, layout, runs_here(host) ? code : link_native_preparations(program),
                    weights, progress);
  }
  mapping.finish();
  return {std::move(objects), host};
}

std::vector<Graph*> graphs_of(std::vector<EntryGraph>& entries) {
  std::vector<Graph*> graphs;
  graphs.reserve(entries.size());
  for (EntryGraph& entry : entries) graphs.push_back(&entry.graph);
  return graphs;
}

QuantizationRecord quantize(std::vector<EntryGraph>& entries, const Target& target, StageLog& log) {
  return quantize_graphs(graphs_of(entries), log.options(), target, log);
}

Program make_entry_program(EntryGraph& entry, const QuantizationRecord& quantization,
                           const Target& target, StageLog& log) {
  Program program = make_program(entry.graph, target, log);
  program.entries.front().name = entry.name;
  if (!entry.model) return program;
  const auto compile_form = [&](const captured::Model& form) {
    log.start("lower");
    Graph graph = lower(form);
    finish_graph_stage(graph, log);
    if (auto changed = add_state_and_gradients(graph, log.options(), log))
      graph = std::move(*changed);
    quantize_as_recorded(graph, quantization, target, log);
    return make_program(graph, target, log);
  };
  entry.provenance.constant_inputs = add_optional_inputs(program, *entry.model, compile_form);
  return program;
}

// The graphs are quantized as the record says.
ModelObjects compile_quantized(std::vector<EntryGraph> entries,
                               const QuantizationRecord& quantization, const Target& target,
                               Explain explain, const File& library, StageLog& log) {
  Account account{.options = log.options(), .quantization = quantization};
  Program program;
  for_each_entry(entries, [&](EntryGraph& entry, size_t position) {
    Program own = make_entry_program(entry, account.quantization, target, log);
    if (position == 0) {
      program = std::move(own);
    } else {
      merge_program(program, std::move(own));
    }
    account.entries.push_back(std::move(entry.provenance));
  });
  std::optional<std::string> explanation;
  if (explain == Explain::yes) {
    log.start("explain");
    explanation = explanation::explain(graphs_of(entries), program);
  }
  entries.clear();
  ModelObjects objects = write_library(program, account, explanation, target, library, log);
  log.finish();
  return objects;
}

ModelObjects compile_entries(std::vector<EntryGraph> entries, const Target& target, Explain explain,
                             const File& library, StageLog& log) {
  const QuantizationRecord quantization = quantize(entries, target, log);
  return compile_quantized(std::move(entries), quantization, target, explain, library, log);
}

std::vector<EntryGraph> copy_of(const std::vector<EntryGraph>& entries) {
  std::vector<EntryGraph> copies;
  copies.reserve(entries.size());
  for (const EntryGraph& entry : entries) {
    copies.push_back({entry.name, remove_dead_code(entry.graph), entry.provenance, entry.model});
  }
  return copies;
}

// The model is imported once. It is calibrated once for all CPUs, and once for all GPUs, whose
// layers may differ. `new_file` gives room for a target's library.
void compile_package(const std::vector<EntryReader>& readers, const std::vector<Target>& targets,
                     const CompileOptions& options, absl::FunctionRef<const File&()> new_file,
                     const File& package) {
  StageLog log(options);
  const std::vector<EntryGraph> imported = import_entries(readers, options, log);
  log.finish();
  std::map<bool, QuantizationRecord> records;
  std::deque<ReadableMapping> mappings;
  std::vector<LibraryImage> libraries;
  for (const Target& target : targets) {
    CompileOptions own = options;
    if (log.is_dumping()) own.dump /= target.name;
    StageLog own_log(own);
    std::vector<EntryGraph> entries = copy_of(imported);
    const auto [record, is_new] = records.try_emplace(target.is_gpu());
    if (is_new) {
      record->second = quantize(entries, target, own_log);
    } else {
      for (EntryGraph& entry : entries) {
        quantize_as_recorded(entry.graph, record->second, target, own_log);
      }
    }
    const File& library = new_file();
    compile_quantized(std::move(entries), record->second, target, Explain::yes, library, own_log);
    libraries.push_back({mappings.emplace_back(library).bytes(), read_report(library)});
  }
  log.start("package");
  write_package(libraries, package);
  log.finish();
}

Artifact compile_in_memory(std::vector<EntryGraph> entries, const Target& target, Explain explain,
                           StageLog& log, std::vector<std::filesystem::path> sources = {}) {
  File library = File::in_memory("the compiled model");
  auto objects = std::make_shared<ModelObjects>(
      compile_entries(std::move(entries), target, explain, library, log));
  return Artifact(std::move(library), std::move(sources), std::move(objects));
}

Artifact compile_models(const std::vector<EntryReader>& readers, const CompileOptions& options,
                        Explain explain, std::vector<std::filesystem::path> files = {}) {
  const std::vector<Target> targets = targets_of(options);
  if (targets.size() == 1) {
    StageLog log(options);
    return compile_in_memory(import_entries(readers, options, log), targets.front(), explain, log,
                             std::move(files));
  }
  File package = File::in_memory("the compiled model");
  std::deque<File> libraries;
  const auto new_file = [&]() -> const File& {
    return libraries.emplace_back(File::in_memory(package.name()));
  };
  compile_package(readers, targets, options, new_file, package);
  return Artifact(std::move(package), std::move(files));
}

std::vector<std::filesystem::path> files_of(const std::vector<EntrySource>& entries) {
  std::vector<std::filesystem::path> files;
  for (const EntrySource& entry : entries) {
    if (const auto* path = std::get_if<std::filesystem::path>(&entry.model)) files.push_back(*path);
  }
  return files;
}

void compile_to_package(const std::vector<EntrySource>& entries, const std::filesystem::path& path,
                        const CompileOptions& options) {
  const std::vector<Target> targets = targets_of(options);
  PackageOutput output(path, files_of(entries));
  // The libraries may not fit in memory together, so they wait beside the output, without names.
  std::deque<PendingFile> libraries;
  const auto new_file = [&]() -> const File& {
    return libraries.emplace_back(path, std::filesystem::perms::owner_all).file();
  };
  compile_package(readers_of(entries), targets, options, new_file, output.package());
  libraries.clear();
  output.commit();
}

}  // namespace

bool supports_aten_operator(const std::string& target) { return aten::is_supported(target); }

Artifact compile(const std::filesystem::path& model, const CompileOptions& options) {
  return compile(std::vector{EntrySource{.model = model}}, options);
}

Artifact compile(const ModelBytes& model, const CompileOptions& options) {
  return compile(std::vector{EntrySource{.model = model}}, options);
}

Artifact compile(const std::vector<EntrySource>& entries, const CompileOptions& options) {
  return compile_models(readers_of(entries), options, Explain::yes, files_of(entries));
}

Artifact compile(const TracedText& traced, const CompileOptions& options) {
  return compile_models({{"main", [&] { return pt2::read_traced(traced.text); }}}, options,
                        Explain::no);
}

Artifact compile(const Graph& graph, const CompileOptions& options) {
  return compile(graph, target_of(options), options);
}

Artifact compile(const Graph& graph, const Target& target, const CompileOptions& options) {
  StageLog log(options);
  check_quantization_options(options);
  check_graph(graph, options);
  std::optional<Graph> changed = add_state_and_gradients(graph, options, log);
  std::vector<EntryGraph> entries(1);
  entries.front().graph = changed ? std::move(*changed) : remove_dead_code(graph);
  return compile_in_memory(std::move(entries), target, Explain::no, log);
}

void compile_to_file(const std::filesystem::path& model, const std::filesystem::path& library,
                     const CompileOptions& options) {
  compile_to_file(std::vector{EntrySource{.model = model}}, library, options);
}

void compile_to_file(const std::vector<EntrySource>& entries, const std::filesystem::path& library,
                     const CompileOptions& options) {
  if (names_package(library)) return compile_to_package(entries, library, options);
  const Target target = target_of(options);
  LibraryOutput output(library, files_of(entries));
  if (names_archive(library)) return compile(entries, options).save(library);
  StageLog log(options);
  compile_entries(import_entries(readers_of(entries), options, log), target, Explain::yes,
                  output.library(), log);
  output.commit();
}

std::string describe_onnx(const std::filesystem::path& model) {
  return describe_onnx(open_model(model));
}

std::string describe_onnx(const ModelBytes& model) { return describe_onnx(source_of(model)); }

}  // namespace tensmith
