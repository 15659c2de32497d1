#include "compiler/report.h"

#include <absl/container/flat_hash_set.h>

#include <nlohmann/json.hpp>
#include <set>

#include "compiler/launches.h"
#include "compiler/model_function.h"
#include "ir/error.h"
#include "ir/outer_type.h"

namespace tensmith {
namespace {

using Json = nlohmann::json;

std::string kind_of(const Kernel& kernel) {
  const auto has = [&](Stage::Kind kind) {
    return std::ranges::count(kernel.stages, kind, &Stage::kind) > 0;
  };
  if (kernel.routine) return kernel.routine->name;
  if (has(Stage::Kind::product)) return "product";
  if (has(Stage::Kind::ordered)) return "ordered";
  return has(Stage::Kind::reduce) ? "reduce" : "map";
}

const char* precision_of(const Target& target) {
  if (target.mixed_type) return target.mixed_type == DType::bf16 ? "bf16" : "fp16";
  return target.allows_tf32 ? "tf32" : "fp32";
}

// Those that decide what the graph computes. Of a custom operator only the name, since its library
// is a path of this machine.
Json describe_options(const CompileOptions& options) {
  Json operators = Json::array();
  for (const std::string& option : options.operators) {
    operators.push_back(option.substr(0, option.find('=')));
  }
  return {{"precision", options.precision},
          {"dims", options.dims},
          {"shapes", options.shapes},
          {"state", options.state},
          {"constant_defaults", options.constant_defaults},
          {"vjp", options.vjp},
          {"train", options.train},
          {"hyper", options.hyper},
          {"freeze", options.freeze},
          {"operators", operators}};
}

// The sizes of the tensors in the weights, with their padding. A package stores each once.
Json describe_blocks(const cpu::WeightLayout& weights) {
  std::set<int64_t> edges(weights.stored.begin(), weights.stored.end());
  for (const cpu::WeightLayout::State& state : weights.states) edges.insert(state.offset);
  edges.insert(weights.bytes);
  Json sizes = Json::array();
  int64_t start = 0;
  for (const int64_t edge : edges) {
    if (edge > 0) sizes.push_back(edge - std::exchange(start, edge));
  }
  return sizes;
}

Json describe_size(const Expr& size) {
  return size.is_constant() ? Json(size.constant()) : Json(to_string(size));
}

Json describe_tensor(const std::string& name, const Type& type) {
  Json shape = Json::array();
  for (const Expr& size : type.shape) shape.push_back(describe_size(size));
  return {{"name", name}, {"dtype", to_string(type.dtype)}, {"shape", shape}};
}

Json describe_symbols(const Function& entry) {
  Json symbols = Json::array();
  absl::flat_hash_set<Expr> seen;
  for (const Type& type : entry.input_types) {
    for (const Expr& size : type.shape) {
      for (const Expr& symbol : symbols_of(size)) {
        if (!seen.insert(symbol).second) continue;
        const auto [low, high] = symbol.bounds();
        symbols.push_back({{"name", symbol.name()},
                           {"min", low},
                           {"max", high == Bounds{}.high ? Json() : Json(high)}});
      }
    }
  }
  return symbols;
}

Json describe_entry(const Function& entry) {
  const Signature& signature = entry.signature;
  Json outputs = Json::array();
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const Output& output = signature.outputs[i];
    if (!output.updates_input) {
      outputs.push_back(describe_tensor(output.name, outer_type_of(output, entry.output_types[i])));
    }
  }
  const std::vector<bool> mutated = mutated_inputs(entry);
  Json inputs = Json::array();
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const Input& input = signature.inputs[i];
    if (input.initial_state) continue;
    inputs.push_back(describe_tensor(input.name, outer_type_of(input, entry.input_types[i])));
    inputs.back()["mutated"] = mutated[i];
  }
  int64_t launches = 0;
  for_each_launch(entry, [&](const Launch&) { ++launches; });
  return {{"name", entry.name},
          {"inputs", inputs},
          {"outputs", outputs},
          {"symbols", describe_symbols(entry)},
          {"workspace_bytes", describe_size(entry.workspace_bytes)},
          {"launches", launches}};
}

// What sets one of several entry points apart from the library as a whole.
Json describe_sharing(const Function& entry, const Provenance& provenance) {
  const std::vector<bool> mutated = mutated_inputs(entry);
  Json state = Json::array();
  for (size_t i = 0; i < mutated.size(); ++i) {
    const Input& input = entry.signature.inputs[i];
    if (input.initial_state) state.push_back({{"name", input.name}, {"mutated", mutated[i]}});
  }
  return {{"source", provenance.format},
          {"dims", provenance.dims},
          {"shapes", provenance.shapes},
          {"constant_inputs", provenance.constant_inputs},
          {"renamed_parameters", provenance.renamed_parameters},
          {"state", state}};
}

// How a checkpoint's names differ from the library's. runtime/parameter_names.cpp reads this.
Json describe_weight_names(const Json& parameters, const Json& state, const Account& account) {
  std::set<std::string> held, states, saved, unused;
  for (const Json& tensor : parameters) held.insert(tensor.at("name").get<std::string>());
  for (const Json& tensor : state) states.insert(tensor.at("name").get<std::string>());
  std::set<std::string> unsaved;
  std::map<std::string, std::string> aliases;
  for (const Provenance& entry : account.entries) {
    const std::set<std::string> lacking(entry.unsaved_names.begin(), entry.unsaved_names.end());
    for (const auto& [name, first] : entry.weight_names) {
      const auto renamed = entry.renamed_parameters.find(first);
      const std::string& own = renamed == entry.renamed_parameters.end() ? first : renamed->second;
      if (held.contains(own)) {
        (lacking.contains(name) ? unsaved : saved).insert(own);
        if (!held.contains(name)) aliases[name] = own;
      } else if (!states.contains(own) && !held.contains(name)) {
        unused.insert(name);
      }
    }
  }
  std::erase_if(unsaved, [&](const std::string& name) { return saved.contains(name); });
  std::erase_if(unused, [&](const std::string& name) { return aliases.contains(name); });
  return {{"parameter_aliases", aliases},
          {"unsaved_parameters", unsaved},
          {"unused_parameters", unused}};
}

Json describe_kernels(const Program& program, std::span<const std::string> names) {
  struct Use {
    int64_t launches = 0;
    int64_t preparations = 0;
    std::vector<std::string> origins;
    absl::flat_hash_set<std::string> seen;
  };
  std::vector<Use> uses(program.kernels.size());
  const auto count = [&](const Function& function, int64_t Use::* counter) {
    for_each_launch(function, [&](const Launch& launch) {
      Use& use = uses[launch.kernel];
      ++(use.*counter);
      for (const OriginRef& origin : launch.origins) {
        if (origin && use.seen.insert(origin->node).second) use.origins.push_back(origin->node);
      }
    });
  };
  for (const Function& entry : program.entries) {
    if (!takes_optional_inputs(entry)) count(entry, &Use::launches);
  }
  for (const Preparation& each : program.preparations) count(each.function, &Use::preparations);

  Json kernels = Json::array();
  for (size_t i = 0; i < uses.size(); ++i) {
    kernels.push_back({{"name", names[i]},
                       {"kind", kind_of(program.kernels[i])},
                       {"launches", uses[i].launches},
                       {"preparations", uses[i].preparations},
                       {"origins", uses[i].origins}});
  }
  return kernels;
}

Json describe_plan(const cpu::DeviceProgram& device, const cpu::DeviceProgram::Plan& plan) {
  const int64_t count = plan.own_functions + std::max<int64_t>(plan.blas_functions, 0);
  Json functions = Json::array();
  for (const auto& function : std::span(device.functions).subspan(plan.first_function, count)) {
    functions.push_back({{"name", function.name},
                         {"threads", function.threads},
                         {"shared_bytes", function.shared_bytes},
                         {"registers", function.registers},
                         {"spill_bytes", function.spill_bytes}});
  }
  return {
      {"functions", functions}, {"on_host", plan.on_host}, {"cublas", plan.blas_functions >= 0}};
}

// Where the host works, or waits for the GPU.
Json describe_device_steps(const Function& entry, const cpu::DeviceProgram& device) {
  Json host_steps = Json::array();
  int64_t index_checks = 0;
  int64_t sizes = 0;
  int64_t branches = 0;
  int64_t loops = 0;
  int64_t handles = 0;
  for_each_step(entry.steps, [&](const Step& step) {
    if (const auto* launch = std::get_if<Launch>(&step.action)) {
      const cpu::DeviceProgram::Plan& plan = device.plans[launch->kernel];
      if (plan.on_host) host_steps.push_back(plan.name);
      if (!launch->faults.empty()) ++index_checks;
    }
    const auto* hold = std::get_if<Hold>(&step.action);
    if (std::holds_alternative<Bind>(step.action)) ++sizes;
    if (std::holds_alternative<Branch>(step.action)) ++branches;
    if (const auto* loop = std::get_if<Loop>(&step.action); loop && !loop->turns) ++loops;
    if (std::holds_alternative<Fetch>(step.action) || (hold != nullptr && hold->earlier)) ++handles;
  });
  return {{"host_steps", host_steps},
          {"waits",
           {{"index_checks", index_checks},
            {"sizes", sizes},
            {"branches", branches},
            {"loops", loops},
            {"handles", handles}}}};
}

}  // namespace

std::string make_report(const Program& program, std::span<const std::string> kernel_names,
                        const cpu::WeightLayout& weights, const Target& target,
                        const Account& account, const cpu::DeviceProgram* device) {
  Json entries = Json::array();
  for (const Function& entry : program.entries) {
    entries.push_back(describe_entry(entry));
    if (device != nullptr) entries.back().update(describe_device_steps(entry, *device));
  }
  for (size_t i = 0; account.entries.size() > 1 && i < entries.size(); ++i) {
    entries[i].update(describe_sharing(program.entries[i], account.entries[i]));
  }
  Json kernels = describe_kernels(program, kernel_names);
  for (size_t i = 0; device != nullptr && i < kernels.size(); ++i) {
    kernels[i].update(describe_plan(*device, device->plans[i]));
  }
  const Json& all_inputs =
      entries[takes_optional_inputs(program.entries.back()) ? entries.size() - 1 : 0].at("inputs");
  const Json optional_inputs(all_inputs.begin() + std::ssize(entries.front().at("inputs")),
                             all_inputs.end());
  Json state = Json::array();
  for (const cpu::WeightLayout::State& tensor : weights.states) {
    state.push_back(describe_tensor(tensor.name, tensor.initial.type()));
  }
  Json parameters = Json::array();
  for (const Stored& tensor : program.stored) {
    if (tensor.kind != Stored::Kind::parameter) continue;
    parameters.push_back(describe_tensor(tensor.name, tensor.data.type()));
  }
  const bool is_x86 = host_of(target).architecture == Target::Architecture::x86_64;
  const Provenance& first = account.entries.front();
  Json report = {{"source", first.format},
                 {"target", target.name},
                 {"device", target.is_gpu() ? "cuda" : "cpu"},
                 {"precision", precision_of(target)},
                 {"options", describe_options(account.options)},
                 {"architecture", is_x86 ? "x86_64" : "aarch64"},
                 {"features", target.features},
                 {"weight_bytes", weights.bytes},
                 {"weight_blocks", describe_blocks(weights)},
                 {"entries", entries},
                 {"optional_inputs", optional_inputs},
                 {"constant_inputs", first.constant_inputs},
                 {"state", state},
                 {"parameters", parameters},
                 {"kernels", kernels}};
  report["function"] = model_function(account.options.name);
  report.update(describe_weight_names(parameters, state, account));
  if (!account.quantization.mode.empty()) {
    report["quantization"] = Json::parse(to_json(account.quantization));
  }
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tensmith
