// The inputs and outputs of a model's main graph.
#pragma once

#include <string>

#include "frontend/captured.h"

namespace onnx {
class ModelProto;
}

namespace tensmith::onnx {

// Gives a model whose body has been read its input types, optional inputs and output names.
void read_interface(const ::onnx::ModelProto& proto, captured::Model& model);

// The JSON of `describe_model`.
std::string describe_interface(const ::onnx::ModelProto& proto, const captured::Model& model);

}  // namespace tensmith::onnx
