// Decides which parameters of several entry points are one tensor, and gives those one name.
#pragma once

#include <vector>

#include "compiler/entries/entry_graph.h"

namespace tensmith {

// Parameters of one name are one tensor, and an Error if they differ, unless an ONNX exporter made
// the name up. So are those with equal contents that no model has side by side.
void share_parameters(std::vector<EntryGraph>& entries);

// An Error unless the tensors are equal. `subject` is such as "the parameter 'bias'".
void require_equal(const std::string& subject, const TensorData& first,
                   const std::string& its_entry, const TensorData& second);

}  // namespace tensmith
