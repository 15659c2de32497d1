// Matrix products and convolutions, on register tiles. A convolution's rows are its output pixels,
// read in place through their index expressions; there is no im2col copy.
#pragma once

#include "codegen/cpu/stage_code.h"

namespace tensmith::cpu {

// For a product that is a kernel by itself, and for one that is a part of a kernel.
KernelInterface emit_product_kernel(Frame& frame, const Stage& stage);
StageCode product_stage(Frame& frame, const Stage& stage);

}  // namespace tensmith::cpu
