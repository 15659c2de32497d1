// Sorts the nodes of a graph or a function, which files do not always list in an order that works.
#pragma once

#include <absl/functional/function_ref.h>

#include <string>
#include <vector>

#include "onnx-ml.pb.h"

namespace tensmith::onnx {

using Nodes = google::protobuf::RepeatedPtrField<::onnx::NodeProto>;

// Each node comes after those whose outputs it or its subgraphs use; a valid order is kept. A name
// that `is_visible` before the first node means that value until a node hides it. A cycle is an
// Error.
std::vector<const ::onnx::NodeProto*> in_dependency_order(
    const Nodes& nodes, absl::FunctionRef<bool(const std::string&)> is_visible);

}  // namespace tensmith::onnx
