// Computes at compile time what depends only on literals, so that other rules can see the values.
// Large results are left to the preparations, which run as compiled code.
#pragma once

#include "ir/graph.h"

namespace tensmith {

Graph fold_constants(const Graph& graph);

// The result of a node without regions, as a literal or a broadcast constant. Nothing if it is
// unknown, would take more room than the literals it comes from, or fails when computed.
// `folded` counts the elements that the pass has computed so far, of which there is a limit.
std::optional<Value> fold(Graph& graph, Prim prim, const Values& operands,
                          const Attributes& attributes, int64_t& folded);

// A literal whose elements are all equal, as a broadcast constant.
std::optional<Value> fold_literal(Graph& graph, const TensorData& data);

// The taken branch of a `cond` whose predicate is known, in place.
std::optional<Values> fold_control(Graph& graph, const Node& node, const Values& operands,
                                   const std::vector<Region>& regions);

}  // namespace tensmith
