#include "codegen/cpu/host.h"

#include <llvm/IR/IRBuilder.h>

#include <algorithm>
#include <optional>

#include "codegen/cpu/host/device_steps.h"
#include "codegen/cpu/host/function.h"
#include "codegen/cpu/object_file.h"
#include "ir/error.h"
#include "ir/outer_type.h"
#include "ir/stored_sources.h"
#include "runtime/generated_code.h"

namespace tensmith::cpu {
namespace {

static_assert(std::string_view(kRandomState) == runtime::random_state);

constexpr int kPageBytes = 4096;

static_assert(TENSMITH_BOOL == static_cast<int>(DType::boolean) + 1);
static_assert(TENSMITH_I2 == static_cast<int>(DType::i2) + 1);

// Host code uses only the instructions that every processor of the architecture has.
Target baseline_of(const Target& target) {
  const bool is_x86 = target.architecture == Target::Architecture::x86_64;
  return {.name = target.name,
          .architecture = target.architecture,
          .triple = target.triple,
          .cpu = is_x86 ? "x86-64" : "generic"};
}

class DescriptorEmitter {
 public:
  DescriptorEmitter(llvm::Module& module, const Program& program,
                    std::span<const KernelInterface> kernels, const WeightLayout& weights,
                    const DeviceProgram* device)
      : constants_(module), program_(program), on_cpu_(kernels), weights_(weights) {
    if (device != nullptr) on_device_.emplace(*device, kernels);
  }

  void emit(const std::string& report, const Target& target) {
    std::string features = target.cpu;
    for (const std::string& feature : target.features) features += "," + feature;
    const Words common = {constants_.text(features),
                          section(kReportSection, report, 1),
                          section(kWeightsSection, "placeholder", kPageBytes),  //
                          count(program_.entries),
                          entries(),  //
                          count(weights_.states),
                          states(),  //
                          count(program_.stored),
                          stored(),  //
                          count(program_.preparations),
                          preparations()};
    Words fields;
    append<runtime::ModelDescriptor>(fields, common,
                                     on_device_
                                         ? on_device_->descriptor_fields(constants_, weights_.bytes)
                                         : Words(2, constants_.null()));
    llvm::GlobalVariable* descriptor =
        constants_.define(llvm::ConstantStruct::getAnon(fields), "tensmith_descriptor");
    descriptor->setLinkage(llvm::GlobalValue::ExternalLinkage);
    descriptor->setVisibility(llvm::GlobalValue::HiddenVisibility);
  }

 private:
  llvm::Constant* integer(int64_t value) const { return constants_.integer(value); }
  llvm::Constant* count(const auto& items) const { return integer(std::ssize(items)); }

  llvm::Constant* section(const char* name, const std::string& text, int alignment) const {
    llvm::GlobalVariable* variable = constants_.define(
        llvm::ConstantDataArray::getString(constants_.module().getContext(), text));
    variable->setSection(name);
    variable->setAlignment(llvm::Align(alignment));
    return variable;
  }

  Words tensor_info(const std::string& name, const Type& type, bool mutated = false) {
    Ints sizes;
    Words texts;
    for (const Expr& size : type.shape) {
      sizes.push_back(size.is_constant() ? size.constant() : -1);
      texts.push_back(constants_.text(to_string(size)));
    }
    return {constants_.text(name),   integer(static_cast<int>(type.dtype) + 1),
            integer(type.rank()),    constants_.integers(sizes),
            constants_.table(texts), integer(mutated ? 1 : 0)};
  }

  int64_t state_position(const Input& input) const {
    if (!input.initial_state) return -1;
    return std::ranges::find(weights_.states, input.name, &WeightLayout::State::name) -
           weights_.states.begin();
  }

  int64_t default_position(const Input& input) const {
    if (!input.is_optional) return -1;
    return std::ranges::find(program_.stored, input.name, &Stored::name) - program_.stored.begin();
  }

  void append_entry(Words& table, const Function& entry) {
    const Signature& signature = entry.signature;
    Words outputs;
    int64_t returned = 0;
    for (size_t i = 0; i < signature.outputs.size(); ++i) {
      const Output& output = signature.outputs[i];
      if (!output.updates_input) {
        append<TensmithTensorInfo>(
            outputs, tensor_info(output.name, outer_type_of(output, entry.output_types[i])));
        ++returned;
      }
    }
    const std::vector<bool> mutated = mutated_inputs(entry);
    Words inputs;
    int64_t passed = 0;
    for (size_t i = 0; i < signature.inputs.size(); ++i) {
      const Input& input = signature.inputs[i];
      append<runtime::InputDescriptor>(
          inputs, tensor_info(input.name, outer_type_of(input, entry.input_types[i]), mutated[i]),
          {integer(state_position(input)), integer(default_position(input))});
      if (!input.initial_state) ++passed;
    }
    StepEmitter& steps = on_device_ ? static_cast<StepEmitter&>(*on_device_) : on_cpu_;
    const Expr& workspace = entry.workspace_bytes;
    append<runtime::EntryDescriptor>(
        table,
        {constants_.text(entry.name), integer(passed), integer(returned),
         integer(workspace.is_constant() ? workspace.constant() : -1)},
        {emit_host_function("entry." + entry.name, entry, program_, steps, constants_),
         count(signature.inputs), constants_.table(inputs), constants_.table(outputs),
         integer(entry.arena_blocks)});
  }

  llvm::Constant* entries() {
    Words table;
    for (const Function& entry : program_.entries) append_entry(table, entry);
    return constants_.table(table);
  }

  llvm::Constant* states() {
    Words table;
    for (const WeightLayout::State& state : weights_.states) {
      append<runtime::StateDescriptor>(table, tensor_info(state.name, state.initial.type(), true),
                                       {integer(state.offset)});
    }
    return constants_.table(table);
  }

  llvm::Constant* stored() {
    Words table;
    for (size_t i = 0; i < program_.stored.size(); ++i) {
      const Stored& tensor = program_.stored[i];
      Words info = tensor_info(tensor.name, tensor.data.type());
      if (tensor.kind != Stored::Kind::parameter) info.front() = constants_.null();
      append<runtime::StoredDescriptor>(
          table, info, {integer(tensor.data.byte_size()), integer(weights_.stored[i])});
    }
    return constants_.table(table);
  }

  llvm::Constant* preparations() {
    Words table;
    for (const auto& [result, function] : program_.preparations) {
      const Ints sources = stored_sources(function);
      append<runtime::PreparationDescriptor>(
          table,
          {emit_host_function(concat("prepare.", result), function, program_, on_cpu_, constants_),
           integer(result), count(sources), constants_.integers(sources),
           integer(function.arena_blocks)});
    }
    return constants_.table(table);
  }

  HostConstants constants_;
  const Program& program_;
  CpuSteps on_cpu_;
  std::optional<DeviceSteps> on_device_;
  const WeightLayout& weights_;
};

}  // namespace

std::string compile_host(const Program& program, std::span<const KernelInterface> kernels,
                         const WeightLayout& weights, const std::string& report,
                         const Target& target, const KernelOptions& options,
                         const DeviceProgram* device) {
  const ObjectWriter writer(baseline_of(target), ObjectWriter::Effort::quick);
  llvm::LLVMContext context;
  llvm::Module module("host", context);
  writer.adopt(module);
  DescriptorEmitter(module, program, kernels, weights, device).emit(report, target);
  if (options.dump) {
    std::string text;
    llvm::raw_string_ostream(text) << module;
    options.dump("host.ll", text);
  }
  return writer.write(module);
}

std::string compile_placeholders(std::span<const std::string> names, const Target& target) {
  const ObjectWriter writer(baseline_of(target), ObjectWriter::Effort::quick);
  llvm::LLVMContext context;
  llvm::Module module("placeholders", context);
  writer.adopt(module);
  llvm::IRBuilder<> builder(context);
  auto* body = llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), false),
                                      llvm::GlobalValue::InternalLinkage, "placeholder", module);
  builder.SetInsertPoint(llvm::BasicBlock::Create(context, "", body));
  builder.CreateRetVoid();
  for (const std::string& name : names) {
    llvm::GlobalAlias::create(llvm::GlobalValue::ExternalLinkage, name, body);
  }
  return writer.write(module);
}

}  // namespace tensmith::cpu
