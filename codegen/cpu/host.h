// Host code: the part of an artifact that checks sizes and launches the kernels, and the tables
// that describe the model to the runtime. runtime/generated_code.h is the contract.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen/cpu/device_program.h"
#include "codegen/cpu/kernels.h"
#include "ir/program.h"

namespace tensmith::cpu {

// The first holds a placeholder, which grows into the weights after linking.
inline constexpr const char* kWeightsSection = ".tensmith.weights";
inline constexpr const char* kReportSection = ".tensmith.report";

// Byte offsets into the weights, with -1 for a tensor that the artifact does not hold.
struct WeightLayout {
  struct State {
    std::string name;
    TensorData initial;
    int64_t offset = -1;  // all zeros need no copy
  };

  Ints stored;  // by position in `Program::stored`
  std::vector<State> states;
  int64_t bytes = 0;
};

// Gives a relocatable object. Only the kernels that are launched on the CPU need an interface. With
// `device`, the entry points run on a GPU, and `target` is its host.
std::string compile_host(const Program& program, std::span<const KernelInterface> kernels,
                         const WeightLayout& weights, const std::string& report,
                         const Target& target, const KernelOptions& options = {},
                         const DeviceProgram* device = nullptr);

// Gives an object that defines these functions, to be linked against and never called.
std::string compile_placeholders(std::span<const std::string> names, const Target& target);

}  // namespace tensmith::cpu
