// One ONNX node as its lowering sees it, and the table of lowerings.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/captured.h"
#include "frontend/onnx/datum.h"

namespace tensmith::onnx {

// It records what the lowering reads. An input or attribute that stays unread is then refused, so
// a variant that a lowering does not know of cannot be compiled as something else.
class Operation {
 public:
  using BlockLowering = absl::FunctionRef<Data(const captured::Block&, const Data&)>;

  Operation(Graph& graph, const captured::Call& call, std::vector<std::optional<Datum>> inputs,
            BlockLowering lower_block);

  Graph& graph() const { return *graph_; }
  int opset() const { return call_->version; }
  size_t output_count() const { return call_->results.size(); }
  bool wants_output(size_t position) const;  // whether the node names it

  Value input(size_t position);
  std::optional<Value> optional_input(size_t position);
  Values inputs(size_t first = 0);  // from there to the last
  // For an input that need not be a tensor.
  Datum datum(size_t position);
  std::optional<Datum> optional_datum(size_t position);
  Data data(size_t first = 0);

  // An attribute without a default is required.
  bool has(const std::string& name) const { return call_->keywords.contains(name); }
  int64_t integer(const std::string& name, std::optional<int64_t> otherwise = {});
  bool flag(const std::string& name, bool otherwise = false);
  double number(const std::string& name, std::optional<double> otherwise = {});
  std::string text(const std::string& name, std::optional<std::string> otherwise = {});
  Ints ints(const std::string& name, std::optional<Ints> otherwise = {});
  std::vector<double> numbers(const std::string& name);
  std::vector<std::string> texts(const std::string& name);
  TensorData tensor(const std::string& name);
  const captured::Block& block(const std::string& name);

  // One of the supported texts, the first of which is the default.
  std::string choice(const std::string& name, const std::vector<std::string>& supported);
  // For an attribute of which only the default is supported.
  void require_default(const std::string& name, int64_t value);
  // For an attribute that has no effect on what is supported.
  void ignore(const std::string& name) { read_attributes_.insert(name); }

  // Emits a subgraph into the open region, and gives its results.
  Data lower(const captured::Block& block, const Data& arguments) const {
    return lower_block_(block, arguments);
  }

  void refuse_unread() const;

 private:
  const captured::Argument& attribute(const std::string& name);

  Graph* graph_;
  const captured::Call* call_;
  std::vector<std::optional<Datum>> inputs_;
  BlockLowering lower_block_;
  std::vector<bool> read_inputs_;
  absl::flat_hash_set<std::string> read_attributes_;
};

// It may leave out optional outputs at the end; a node that names one of them is refused.
using Lowering = std::function<Data(Operation&)>;

// By a name such as "onnx.Conv"; null if there is none.
const Lowering* find_lowering(const std::string& target);

struct Registration {
  Registration(std::string_view op_type, Data (*lower)(Operation&));
  Registration(std::string_view op_type, Values (*lower)(Operation&));
  Registration(std::string_view op_type, Value (*lower)(Operation&));
};

#define ONNX_OP(op_type, ...) const Registration registered_##op_type(#op_type, __VA_ARGS__)
// One of ONNX Runtime's own, in the domain com.microsoft.
#define ONNX_EXTENSION(op_type, ...) \
  const Registration extension_##op_type("com.microsoft." #op_type, __VA_ARGS__)

}  // namespace tensmith::onnx
