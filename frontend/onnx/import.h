// The ONNX front end: from a file's bytes to the captured graph, and from that to the core graph.
#pragma once

#include "frontend/captured.h"

namespace tensmith::onnx {

// Every name that a call uses is defined before it. Weights point into the source or into mapped
// external-data files.
captured::Model read_model(const captured::Source& source);

// What the file says of itself, as JSON. `inputs`, `optional_inputs` and `outputs` each have a
// `name`, a `type` such as "tensor(float)" or null, and a `shape`: null, or a list of numbers,
// names and nulls. `metadata` has the texts of the model and its graph, and `unsupported` lists
// the operators that cannot be lowered.
std::string describe_model(const captured::Source& source);

Graph lower(const captured::Model& model);

std::vector<std::string> supported_targets();  // such as "onnx.Conv"

}  // namespace tensmith::onnx
