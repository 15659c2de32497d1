// In training, instance_norm and most forms of batch_norm write to their running statistics,
// whether or not their schemas say so. The registered operators are pure, so whoever calls them
// makes these writes.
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
// Its part for rrelu_with_noise, which writes the slopes that it draws.
std::vector<HiddenWrite> take_noise_write(Graph& graph, const Schema& schema, Arguments& arguments);
// Its part for fake quantization that observes, which writes its range, scale and zero point.
std::vector<HiddenWrite> take_observer_writes(Graph& graph, Arguments& arguments);

}  // namespace tensmith::ops
