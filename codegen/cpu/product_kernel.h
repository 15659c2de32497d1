// Matrix products and convolutions, on register tiles. A convolution's rows are its output pixels,
// read in place through their index expressions; there is no im2col copy.
#pragma once

#include "codegen/cpu/frame.h"

namespace tensmith::cpu {

KernelInterface emit_product_kernel(Frame& frame, const Stage& stage);

}  // namespace tensmith::cpu
