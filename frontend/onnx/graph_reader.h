// Turns a model's graph into a captured block. Nodes are sorted, functions are inlined, and every
// value gets a name of its own.
#pragma once

#include "frontend/captured.h"

namespace onnx {
class ModelProto;
}

namespace tensmith::onnx {

// An attribute that each Loop gains. Its body may declare the trip's number (0) and the condition
// (1) as vectors of one element, and this lists which.
inline constexpr const char* kVectorInputs = "__vector_inputs";

// The arguments are the inputs that are no initializers. They and the stored tensors keep their
// names, as text. An initializer of an unsupported type is left out, if nothing uses it.
captured::Block read_graph(const captured::Source& source, const ::onnx::ModelProto& model);

}  // namespace tensmith::onnx
