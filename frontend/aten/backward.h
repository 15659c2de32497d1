// PyTorch's `*_backward` operators, as the pullbacks of our own forward ones.
#pragma once

#include <string>
#include <vector>

#include "ops/derivatives.h"
#include "ops/schema.h"

namespace tensmith::aten {

bool is_derived_backward(const std::string& target);
std::vector<const ops::Schema*> derived_backward_schemas();

// A gradient is absent where the operator's mask leaves it out.
ops::Tangents call_derived_backward(Graph& graph, const std::string& target,
                                    ops::Arguments positional, const ops::Keywords& keywords);

}  // namespace tensmith::aten
