// The captured graph: FX-like calls to aten.* and onnx.* operators, as a model file states them.
// Every front end gives one, and lowering turns it into the core graph.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"

namespace tensmith::captured {

struct Block;

// A value by name. Inner blocks see the names of the enclosing ones.
struct Reference {
  std::string name;
};

struct Argument {
  using List = std::vector<Argument>;
  std::variant<std::monostate, Reference, bool, Expr, double, std::string, DType, TensorData, List,
               std::shared_ptr<const Block>>
      value;
};

struct Call {
  std::string target;  // "aten.add.Tensor", "onnx.Conv"
  int version = 0;     // ONNX's opset
  std::vector<Argument> arguments;
  std::map<std::string, Argument> keywords;
  std::vector<std::string> results;  // "" for one that is left out
  OriginRef origin;
};

// A tensor that the model file holds.
struct Stored {
  std::string name;
  std::string parameter_name;  // "" for a literal
  TensorData data;
};

struct Block {
  std::vector<std::string> arguments;
  std::vector<Stored> stored;
  std::vector<Call> calls;
  std::vector<Argument> results;
};

struct Model {
  std::string file_name;  // for messages
  Block body;
  std::vector<Type> input_types;  // of the body's arguments
  std::vector<std::string> output_names;
};

}  // namespace tensmith::captured
