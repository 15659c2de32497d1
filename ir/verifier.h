// Checks the invariants of a core graph: scopes, order, types, and that every symbol is defined.
#pragma once

#include "ir/error.h"
#include "ir/graph.h"

namespace tensmith {

// Throws an Error of the given kind that names the first offending node.
void verify(const Graph& graph, Error::Kind blame = Error::Kind::internal);

}  // namespace tensmith
