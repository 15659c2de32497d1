// From a model file to the core graph: read it, choose its sizes, lower it. Every failure is an
// Error that names the cause.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "frontend/captured.h"

namespace tensmith {

captured::Source open_model(const std::filesystem::path& path);

// The format is told by content. Weights stay references into the bytes.
captured::Model read_model(const std::filesystem::path& path);
captured::Model read_model(const captured::Source& source);

// The JSON of `onnx::describe_model`.
std::string describe_onnx(const captured::Source& source);

// Both lists hold options as the command line spells them.
struct SizeOptions {
  // "NAME=N" or "NAME=MIN..MAX". NAME is a size symbol, or INPUT.AXIS.
  std::vector<std::string> dims;
  // "INPUT=1x3x224x224", with ? for a size that stays as it is.
  std::vector<std::string> shapes;
};

// Of the symbols in the sizes of the inputs, once for each use.
std::vector<std::string> size_names(const captured::Model& model);

// Fixes or bounds the model's dynamic sizes. An input without a rank needs a shape.
void choose_sizes(captured::Model& model, const SizeOptions& options);

// Each is "OPERATOR=LIBRARY:FUNCTION", such as "mylib::scale=libops.so:scale".
void choose_user_functions(captured::Model& model, const std::vector<std::string>& operators);

// Every overload that can be lowered, sorted: "aten.add.Tensor", "onnx.Conv".
std::vector<std::string> supported_operators();

// Decomposes and functionalizes. Unsupported operators are listed all at once.
Graph lower(const captured::Model& model);

}  // namespace tensmith
