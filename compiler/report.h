// What an artifact says about itself, as JSON. docs/artifact.md lists the fields.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/cpu/host.h"
#include "compiler/optional_inputs.h"
#include "compiler/options.h"
#include "ir/program.h"

namespace tensmith {

// A distinct C identifier for each kernel, after the node that first launches it.
std::vector<std::string> name_kernels(const Program& program);

// `format` is that of the source: "onnx", "pt2" or "graph". `device` is null for a CPU.
std::string make_report(const Program& program, std::span<const std::string> kernel_names,
                        const cpu::WeightLayout& weights, const Target& target,
                        std::string_view format, const ConstantInputs& constant_inputs,
                        const CompileOptions& options, const cpu::DeviceProgram* device);

}  // namespace tensmith
