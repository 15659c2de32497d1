// Lowers a captured graph of ATen calls, with its views and in-place writes, to the pure core
// graph.
#pragma once

#include "frontend/captured.h"

namespace tensmith::aten {

// An input that the graph writes to gains an output that updates it. A stored tensor that the graph
// writes to becomes state, after the inputs.
Graph lower(const captured::Model& model);

// Such as "aten.add.Tensor". The in-place, out= and _foreach_ forms are not listed.
std::vector<std::string> supported_targets();
// The in-place forms count too.
bool is_supported(const std::string& target);

}  // namespace tensmith::aten
