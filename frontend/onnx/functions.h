// What a node's operator and attributes mean where it stands: the opsets, the functions that the
// model defines, and the call whose function is being read.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "onnx-ml.pb.h"

namespace tensmith::onnx {

// "" for both spellings of the default domain.
std::string domain_of(const std::string& domain);

class Opsets {
 public:
  explicit Opsets(const ::onnx::ModelProto& model);
  // A function's imports take the place of the model's.
  Opsets(Opsets of_model, const ::onnx::FunctionProto& function);

  int version(const std::string& domain) const;

 private:
  void add(const ::onnx::OperatorSetIdProto& opset);

  absl::flat_hash_map<std::string, int> versions_;
};

class FunctionTable {
 public:
  explicit FunctionTable(const ::onnx::ModelProto& model);

  // Null unless the node calls one.
  const ::onnx::FunctionProto* find(const ::onnx::NodeProto& node) const;

  // The nodes that the function stands for, the subgraphs of its nodes aside. Counting stops past
  // the limits: calls can multiply, so that a file of a kilobyte stands for a billion nodes.
  int64_t inlined_nodes(const ::onnx::FunctionProto& function, int depth = 0);

 private:
  absl::flat_hash_map<const ::onnx::FunctionProto*, int64_t> sizes_;
  // By domain, name and overload.
  absl::flat_hash_map<std::tuple<std::string, std::string, std::string>,
                      const ::onnx::FunctionProto*>
      functions_;
};

// The main graph or one call of a function, with the subgraphs that are open in it.
struct Context {
  Opsets opsets;
  // These three are null for the main graph.
  const ::onnx::FunctionProto* function = nullptr;
  const ::onnx::NodeProto* call = nullptr;
  Context* caller = nullptr;
  std::string node_prefix;  // the names of the calls that lead here
  // From the file's names to those of the captured graph; "" is an input that the call leaves out.
  std::vector<absl::flat_hash_map<std::string, std::string>> scopes;

  const std::string* find(const std::string& name) const;  // null if it is not visible
};

// An attribute's value, and the context in which its names have their meaning.
struct BoundAttribute {
  const ::onnx::AttributeProto* value = nullptr;
  Context* context = nullptr;
};

// Follows references to a function's attributes. Nothing if there is neither a value nor a default.
std::optional<BoundAttribute> bind_attribute(const ::onnx::AttributeProto& attribute,
                                             Context& context);

// Refuses recursion, and a call with more inputs or outputs than its function.
void check_call(const ::onnx::NodeProto& call, const ::onnx::FunctionProto& function,
                const Context& caller);

}  // namespace tensmith::onnx
