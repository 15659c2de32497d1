// Ranks a library's lossy layers, by calls of their probe (compiler/verification/probe.h).
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/verification/lossy_layers.h"
#include "tools/verify/calls.h"

namespace tensmith::tools {

struct LayerLoss {
  std::string name;
  std::string form;
  // The relative error of its result, on the reference's input to it. Absent if there was none.
  std::optional<double> own;
  // The outputs' worst error when only this layer is lossy. Absent if it was tried only in a group.
  std::optional<double> effect;
};

struct LayerLosses {
  std::vector<LayerLoss> layers;        // the worst first
  Results lossy;                        // the outputs when all are lossy
  double together = 0;                  // the worst error of those
  std::vector<std::string> keep_float;  // the layers that are best left out
  double error_without = 0;             // `together`, with those in float
};

// The outputs include updated inputs, and these `states`. The effects of at least the `top` worst
// layers are measured, and the advice is among them.
LayerLosses measure_layers(std::span<const LossyLayer> layers, Session& probe, const Calls& calls,
                           std::span<const std::string> states, size_t top);

}  // namespace tensmith::tools
