// The scalar operations of a tile transform.
#pragma once

#include <absl/functional/function_ref.h>

#include "passes/fusion/body_builder.h"

namespace tensmith::fusion {

// Computes the tile at `index`, whose entries on the tile's own axes do not matter, and hands each
// of its elements, with its index, to `use`.
void unroll_tile(BodyBuilder& body, const Node& transform, Exprs index,
                 absl::FunctionRef<void(const Exprs&, int)> use);

}  // namespace tensmith::fusion
