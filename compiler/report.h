// What an artifact says about itself, as JSON. docs/artifact.md lists the fields.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen/cpu/host.h"
#include "compiler/entries/entry_graph.h"
#include "compiler/options.h"
#include "compiler/quantization/quantization_record.h"
#include "ir/program.h"

namespace tensmith {

// How a program came about.
struct Account {
  const CompileOptions& options;
  QuantizationRecord quantization;
  std::vector<Provenance> entries;  // of the named entry points
};

// `device` is null for a CPU.
std::string make_report(const Program& program, std::span<const std::string> kernel_names,
                        const cpu::WeightLayout& weights, const Target& target,
                        const Account& account, const cpu::DeviceProgram* device);

}  // namespace tensmith
