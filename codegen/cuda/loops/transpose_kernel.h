// Maps whose loads run along another dimension than their stores. A block turns a tile of each such
// load in shared memory, so that both sides move whole sectors.
#pragma once

#include "codegen/cuda/form.h"

namespace tensmith::cuda {

// The stores must run along the last dimension.
bool is_transposing(const Stage& stage);

void emit_transpose(const Form& form, const Stage& stage);

}  // namespace tensmith::cuda
