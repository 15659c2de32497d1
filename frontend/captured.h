// The captured graph: FX-like calls to aten.* and onnx.* operators, as a model file states them.
// Every front end gives one, and lowering turns it into the core graph.
#pragma once

#include <complex>
#include <filesystem>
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
               std::shared_ptr<const Block>, std::complex<double>>
      value;
};

struct Call {
  std::string target;  // "aten.add.Tensor", "onnx.Conv"
  int version = 0;     // ONNX's opset, that of the operator's domain
  std::vector<Argument> arguments;
  std::map<std::string, Argument> keywords;
  std::vector<std::string> results;  // "" for one that is left out
  OriginRef origin;
  std::vector<std::string> keyword_order;  // of an ATen call: that of its schema
};

// A tensor that the model file holds.
struct Stored {
  std::string name;
  std::string parameter_name;  // "" for a literal
  TensorData data;
  // The name that it takes as state, should the graph write to it.
  std::string state_name;
  // Another stored tensor with which it shares some of its memory, or "".
  std::string overlaps;
  bool is_trainable = false;
};

// A tensor as PyTorch held it during capture, which decides what aliases it. The symbols are the
// capture's own: each stands for a size of 2 or more.
struct Layout {
  std::optional<DType> dtype;  // absent for a type that tensmith lacks
  Shape sizes;
  Exprs strides;
  Expr offset;
  std::string device;
};

struct Block {
  std::vector<std::string> arguments;
  std::vector<Stored> stored;
  std::vector<Call> calls;
  std::vector<Argument> results;
  absl::flat_hash_map<std::string, Layout> layouts;  // of ATen tensors
  absl::flat_hash_map<std::string, Bounds> ranges;   // of integers that are read from tensors
};

// Declares that an argument or a stored tensor takes a new value when the body ends.
struct Mutation {
  std::string target;
  std::string value;
};

// A relation between the sizes of the inputs, checked on every call.
struct Guard {
  Expr condition;
  std::string message;
};

// A C function that computes an operator. The library is opened by that name when a call needs it.
struct UserFunction {
  std::string library, symbol;
};

// A stored tensor of the body for which a call may pass another value.
struct OptionalInput {
  std::string name;
  Type type;
};

// Which operator set the calls use, and so which lowering applies.
enum class Dialect : uint8_t { aten, onnx };

struct Model {
  std::string file_name;  // for messages
  Dialect dialect = Dialect::aten;
  Block body;
  std::vector<Type> input_types;  // of the body's arguments
  std::vector<std::string> output_names;
  std::vector<Guard> guards;
  std::vector<Mutation> mutations;
  // The arguments that the body uses as integers. Each is passed as i64[].
  std::map<std::string, Expr> integer_inputs;
  // The size symbols that options have fixed or bounded. The inputs and the guards already hold
  // the replacements; sizes inside the body are as the file states them.
  Substitution chosen_sizes;
  std::map<std::string, UserFunction> user_functions;  // by target
  std::vector<OptionalInput> optional_inputs;
  // The arguments whose rank the file leaves open, until `choose_sizes` gives them one.
  std::vector<std::string> unranked_inputs;
  // The sizes that the file names by a word for "unknown". An option with that name chooses all.
  std::multimap<std::string, Expr> unknown_sizes;
  // The later names of tied weights, each with the first, and the buffers outside the state_dict.
  std::map<std::string, std::string> tied_names;
  std::vector<std::string> unsaved_names;
};

// The bytes of a model file, and where it lies.
struct Source {
  std::shared_ptr<const std::byte> bytes;  // keeps its owner alive; weights point into it
  size_t size = 0;
  std::string name;                             // for messages
  std::optional<std::filesystem::path> folder;  // of external data; absent for caller memory
};

// Visits every call, those of nested blocks included.
void for_each_call(const Block& block, absl::FunctionRef<void(const Call&)> visit);

// One line per call, for people to read.
std::string to_string(const Model& model);

}  // namespace tensmith::captured
