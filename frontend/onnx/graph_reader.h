// Turns a model's graph into a captured block. Nodes are sorted, functions are inlined, and every
// value gets a name of its own.
#pragma once

#include "frontend/captured.h"

namespace onnx {
class ModelProto;
}

namespace tensmith::onnx {

// The arguments are the inputs that are no initializers. They and the stored tensors keep their
// names, as text. An initializer of an unsupported type is left out, if nothing uses it.
captured::Block read_graph(const captured::Source& source, const ::onnx::ModelProto& model);

}  // namespace tensmith::onnx
