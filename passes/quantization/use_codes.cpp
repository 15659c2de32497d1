#include "passes/quantization/use_codes.h"

#include "ir/rewrite.h"
namespace tensmith {
bool holds_codes(const Graph&) { return false; }
Graph use_codes(const Graph& graph, const Target&) { return remove_dead_code(graph); }
}  // namespace tensmith
