// The casts that PyTorch makes inside a `torch.autocast` region, and leaves out of the graph.
#pragma once

#include <optional>

#include "ops/schema.h"

namespace tensmith::aten {

// `lower` is the region's type, and `result` the one that the capture recorded for this call.
void apply_autocast(const ops::Schema& schema, DType lower, std::optional<DType> result,
                    ops::Arguments& arguments);

}  // namespace tensmith::aten
