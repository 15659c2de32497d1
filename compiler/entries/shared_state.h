// Makes what is state in one entry point state in all that use it. A model that only reads a
// buffer would otherwise keep its initial value for good.
#pragma once

#include <string>
#include <vector>

#include "compiler/entries/entry_graph.h"

namespace tensmith {

// Before lowering, which would rename a buffer only in the model that has an input of its name.
void align_state_names(std::vector<EntryGraph>& entries);

// `options` are those of --state. An entry point may have just the input or the output of a pair.
void share_state(std::vector<EntryGraph>& entries, const std::vector<std::string>& options);

}  // namespace tensmith
