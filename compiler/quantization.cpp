#include "compiler/quantization.h"

#include "ir/error.h"

namespace tensmith {

void check_quantization_options(const CompileOptions& options) {
  if (!options.quantize.empty()) fail("--quantize is not available yet");
}

QuantizationRecord quantize_graphs(std::span<Graph* const>, const CompileOptions&, const Target&,
                                   StageLog&) {
  return {};
}

void quantize_as_recorded(Graph&, const QuantizationRecord&, const Target&, StageLog&) {}

}  // namespace tensmith
