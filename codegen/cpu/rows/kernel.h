// Kernels of several stages, or with outer dimensions. A task is one row, or a block of rows if a
// stage is a product, whose tiles need several. Attention is such a kernel: a block's scores never
// leave the thread's scratch memory, so it needs memory linear in the length.
#pragma once

#include <mlir/IR/BuiltinOps.h>

#include "codegen/cpu/kernels.h"

namespace tensmith::cpu {

KernelInterface emit_row_kernel(mlir::ModuleOp module, Kernel kernel, const Target& target,
                                const std::string& symbol);

}  // namespace tensmith::cpu
