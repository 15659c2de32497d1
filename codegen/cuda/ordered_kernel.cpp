#include "codegen/cuda/ordered_kernel.h"

#include "codegen/cuda/scan_kernel.h"
#include "codegen/cuda/scatter_kernel.h"

namespace tensmith::cuda {

void emit_ordered(Emission& emission, const Stage& stage) {
  if (stage.term.empty()) return emit_scatter(emission, stage);
  emit_scan(emission, stage);
}

}  // namespace tensmith::cuda
