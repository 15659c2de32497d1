#include "compiler/compile.h"

#include <algorithm>
#include <cstring>

#include "codegen/cpu/host.h"
#include "codegen/cpu/kernels.h"
#include "compiler/cpu_kernels.h"
#include "compiler/device_program.h"
#include "compiler/elf_image.h"
#include "compiler/graph_stages.h"
#include "compiler/importing.h"
#include "compiler/library_output.h"
#include "compiler/link.h"
#include "compiler/native_preparations.h"
#include "compiler/optional_inputs.h"
#include "compiler/report.h"
#include "compiler/stage_log.h"
#include "compiler/weights.h"
#include "frontend/aten/lower.h"
#include "frontend/import.h"
#include "frontend/pt2/traced.h"
#include "ir/error.h"
#include "ir/text.h"
#include "passes/registry.h"

namespace tensmith {
namespace {

Target target_of(const CompileOptions& options) {
  Target target = find_target(options.target);
  if (options.precision == "bf16" || options.precision == "fp16") {
    target.mixed_type = options.precision == "bf16" ? DType::bf16 : DType::f16;
  } else if (options.precision != "fp32" && options.precision != "tf32") {
    fail("unknown precision '", options.precision, "'; the choices are fp32, tf32, bf16 and fp16");
  }
  target.allows_tf32 = options.precision == "tf32";
  if (target.allows_tf32 && !target.is_gpu()) {
    fail("the precision tf32 needs a CUDA target, such as cuda:sm_80, but the target is ",
         target.name);
  }
  if (target.is_gpu()) require_device_compiler(target);
  return target;
}

using tensmith::read_model;
captured::Model read_model(const TracedText& traced) { return pt2::read_traced(traced.text); }

void write_library(const Program& program, const Provenance& provenance, const Target& target,
                   const File& file, StageLog& log) {
  const auto progress = [&](size_t done, size_t total) { log.progress(done, total); };
  cpu::KernelOptions options{.progress = progress};
  if (log.is_dumping()) options.dump = std::bind_front(&StageLog::dump_file, &log);

  log.start("kernels");
  const std::vector<std::string> names = name_kernels(program);
  const Target host = host_of(target);
  std::optional<cpu::DeviceProgram> device;
  if (target.is_gpu())
    device = compile_device_program(program, names, target, {progress, options.dump});
  auto [interfaces, objects] = device
                                   ? compile_preparations_and(host_steps_of(*device), program,
                                                              names, host, {.dump = options.dump})
                                   : cpu::compile_kernels(program.kernels, names, target, options);

  log.start("host");
  const cpu::WeightLayout layout = lay_out_weights(program);
  const cpu::DeviceProgram* on_device = device ? &*device : nullptr;
  const std::string report = make_report(program, names, layout, target, provenance.format,
                                         provenance.constant_inputs, log.options(), on_device);
  objects.push_back(
      cpu::compile_host(program, interfaces, layout, report, host, options, on_device));

  log.start("link");
  const std::string code = link_library(objects, layout.bytes, host);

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
}

void compile_graph(const Graph& graph, Provenance provenance, const Target& target,
                   const File& library, StageLog& log) {
  Program program = make_program(graph, target, log);
  if (provenance.model) {
    const auto compile_form = [&](const captured::Model& form) {
      log.start("lower");
      const Graph lowered = lower(form);
      finish_graph_stage(lowered, log);
      return make_program(lowered, target, log);
    };
    provenance.constant_inputs = add_optional_inputs(program, *provenance.model, compile_form);
  }
  write_library(program, provenance, target, library, log);
  log.finish();
}

Artifact compile_in_memory(const Graph& graph, Provenance provenance, const Target& target,
                           StageLog& log, const std::filesystem::path& source = {}) {
  File library = File::in_memory("the compiled model");
  compile_graph(graph, std::move(provenance), target, library, log);
  return Artifact(std::move(library), source);
}

Artifact compile_model(const auto& source, const CompileOptions& options,
                       const std::filesystem::path& file = {}) {
  const Target target = target_of(options);
  StageLog log(options);
  auto [graph, provenance] = import_model([&] { return read_model(source); }, options, log);
  return compile_in_memory(graph, std::move(provenance), target, log, file);
}

captured::Source source_of(const ModelBytes& model) {
  return {.bytes = model.bytes, .size = model.size, .name = model.name};
}

// Model files of both formats have control characters near their start.
bool is_text(const File& file) {
  constexpr int64_t kSampleBytes = 256;
  const std::string start = file.read(0, kSampleBytes);
  return !start.empty() && std::ranges::none_of(start, [](unsigned char c) {
    return c < ' ' && c != '\n' && c != '\r' && c != '\t';
  });
}

}  // namespace

bool supports_aten_operator(const std::string& target) { return aten::is_supported(target); }

Artifact compile(const std::filesystem::path& model, const CompileOptions& options) {
  return compile_model(model, options, model);
}

Artifact compile(const ModelBytes& model, const CompileOptions& options) {
  return compile_model(source_of(model), options);
}

Artifact compile(const TracedText& traced, const CompileOptions& options) {
  return compile_model(traced, options);
}

Artifact compile(const Graph& graph, const CompileOptions& options) {
  return compile(graph, target_of(options), options);
}

Artifact compile(const Graph& graph, const Target& target, const CompileOptions& options) {
  StageLog log(options);
  const std::optional<Graph> changed = accept_graph(graph, options, log);
  return compile_in_memory(changed ? *changed : graph, {}, target, log);
}

void compile_to_file(const std::filesystem::path& model, const std::filesystem::path& library,
                     const CompileOptions& options) {
  const Target target = target_of(options);
  LibraryOutput output(library, model);
  StageLog log(options);
  auto [graph, provenance] = import_model([&] { return read_model(model); }, options, log);
  compile_graph(graph, std::move(provenance), target, output.library(), log);
  output.commit();
}

std::string describe_onnx(const std::filesystem::path& model) {
  return describe_onnx(open_model(model));
}

std::string describe_onnx(const ModelBytes& model) { return describe_onnx(source_of(model)); }

std::string run_passes(const std::filesystem::path& input, const std::vector<std::string>& passes,
                       const CompileOptions& options) {
  for (const std::string& name : passes) find_pass(name);
  StageLog log(options);
  const File file = File::open(input);
  const bool from_text = is_text(file);
  Graph graph = from_text ? parse_graph(file.read(0, file.size()))
                          : import_model([&] { return read_model(input); }, options, log).graph;
  if (from_text) {
    if (std::optional<Graph> changed = accept_graph(graph, options, log))
      graph = std::move(*changed);
  }
  for (const std::string& name : passes) graph = run_pass(find_pass(name), graph, log);
  log.finish();
  return to_string(graph, {.weights = from_text});
}

}  // namespace tensmith
