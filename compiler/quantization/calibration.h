// Finds the ranges of layers' inputs. The float graph is compiled for this machine, with statistics
// of those inputs as its only outputs, and is called on each sample.
#pragma once

#include <span>
#include <vector>

#include "compiler/stage_log.h"
#include "passes/quantization/schemes.h"

namespace tensmith {

// Gives an `int8_static` scheme for each of these products, none of which is nested. Its range is
// empty if the input was never anything but 0.
std::vector<Scheme> calibrate(const Graph& graph, std::span<const Layer> layers,
                              const CompileOptions& options, StageLog& log);

}  // namespace tensmith
