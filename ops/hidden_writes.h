// In training, batch_norm and instance_norm write to their running statistics, though their schemas
// do not say so. The registered operators are pure, so whoever calls them makes these writes.
#pragma once

#include <vector>

#include "ops/schema.h"

namespace tensmith::ops {

struct HiddenWrite {
  size_t position;  // of the argument
  Value value;
};

// There is an argument for each parameter. They are changed to those of the pure call that is left.
std::vector<HiddenWrite> take_hidden_writes(Graph& graph, const Schema& schema,
                                            Arguments& arguments);

}  // namespace tensmith::ops
