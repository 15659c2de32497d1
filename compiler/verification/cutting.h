// Smaller cases, whose remaining nodes get the very values that the interpreter gave them before.
// Each function throws an Error if it cannot make that cut.
#pragma once

#include <span>

#include "compiler/verification/case.h"

namespace tensmith::verification {

using Nodes = std::vector<const Node*>;

// Whether views count as nodes of their own, or follow the nodes around them.
enum class Views : uint8_t { count, follow };

// The nodes of the body that do something: no sources and no filled tensors.
Nodes working_nodes(const Graph& graph, Views views);

// What they gave to the others becomes inputs, or parameters if it depends on no input. What they
// took from the others becomes outputs.
Case without_nodes(const Case& source, std::span<const Node* const> dropped, Views views,
                   const Compile& compile);

Case with_outputs(const Case& source, size_t first, size_t end, const Compile& compile);

// With constants for the sizes that the inputs give.
Case with_fixed_sizes(const Case& source);

// The ways to bring the nodes of a region into the body, as functions that make each: a composite's
// decomposition, the branch that is taken, or a loop's first iterations.
std::vector<std::function<Case()>> openings_of(const Case& source, const Compile& compile);

}  // namespace tensmith::verification
