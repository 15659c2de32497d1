// Reads the graphs in a .pt2 file's JSON, whose schema is PyTorch's `_export/serde/schema.py`.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>

#include "frontend/captured.h"

namespace tensmith::pt2 {

using Json = nlohmann::json;

// The tag and the contents of one of the schema's unions.
std::pair<const std::string&, const Json&> read_union(const Json& json);

// An Error for a type that tensmith lacks, or for a tensor that is not dense.
DType read_dtype(const Json& tensor_meta, const std::string& name);

// The range of a symbol as the file records it.
Bounds read_range(const Json& range_constraints, const std::string& symbol);

// Everything but `stored`. `renames` apply to the uses of the graph's own inputs.
captured::Block read_block(const Json& graph, const Json& range_constraints,
                           const absl::flat_hash_map<std::string, std::string>& renames);

}  // namespace tensmith::pt2
