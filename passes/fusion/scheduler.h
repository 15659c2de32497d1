// Orders the work of one function: its buffers, its kernel launches and its control flow.
#pragma once

#include "passes/analysis/preparable.h"
#include "passes/fusion.h"
#include "passes/fusion/catalog.h"

namespace tensmith::fusion {

// `preparable` is null for a function that computes everything itself, as a preparation does.
Function schedule(const Region& body, const Signature& signature, const Preparable* preparable,
                  Catalog& catalog, const FusionOptions& options);

}  // namespace tensmith::fusion
