// Carries out --quantize: chooses a scheme for each layer, calibrates, and rewrites the graphs.
#pragma once

#include <span>

#include "compiler/quantization/quantization_record.h"
#include "compiler/stage_log.h"
#include "ir/target.h"

namespace tensmith {

// Refuses options that are unknown or do not go together, before any model is read.
void check_quantization_options(const CompileOptions& options);

// Replaces the lowered graphs of a model's entry points, ahead of `make_program`. The calibration
// data is for the first. Without `options.quantize`, this changes nothing and the mode is empty.
QuantizationRecord quantize_graphs(std::span<Graph* const> graphs, const CompileOptions& options,
                                   const Target& target, StageLog& log);

// Does the same to one more form of the model, such as one that takes optional inputs.
void quantize_as_recorded(Graph& graph, const QuantizationRecord& record, const Target& target,
                          StageLog& log);

}  // namespace tensmith
