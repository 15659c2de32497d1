// Running folds. A thread, part of a warp or a block goes along each row, and few long rows are cut
// into pieces.
#pragma once

#include "codegen/cuda/emission.h"

namespace tensmith::cuda {

void emit_scan(Emission& emission, const Stage& stage);

}  // namespace tensmith::cuda
