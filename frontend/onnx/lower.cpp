// Walks the captured graph of an ONNX model, and hands each call to its lowering.

#include <absl/cleanup/cleanup.h>

#include <optional>
#include <utility>
#include <vector>

#include "frontend/lowering.h"
#include "frontend/onnx/import.h"
#include "frontend/onnx/operation.h"

namespace tensmith::onnx {
namespace {

// A loop whose shapes change lowers its body a few times, and nesting multiplies that.
constexpr int kMaxLoweringsOfBlock = 4096;

class ModelLowering {
 public:
  ModelLowering(Graph& graph, const captured::Model& model) : graph_(&graph), model_(&model) {}

  Data lower_block(const captured::Block& block, const Data& arguments) {
    if (arguments.size() != block.arguments.size()) {
      fail("the subgraph takes ", block.arguments.size(), " inputs, but is given ",
           arguments.size());
    }
    if (++lowerings_[&block] > kMaxLoweringsOfBlock) {
      fail("loops whose shapes change are nested too deeply");
    }
    scopes_.open();
    const absl::Cleanup close = [this] { scopes_.close(); };
    for (size_t i = 0; i < arguments.size(); ++i) scopes_.define(block.arguments[i], arguments[i]);
    for (const captured::Stored& stored : block.stored) {
      scopes_.define(stored.name, {lower_stored(*graph_, stored)});
    }
    for (const captured::Call& call : block.calls) {
      lower_at(*graph_, *model_, call, [&] { lower_call(call); });
    }
    Data results;
    for (const captured::Argument& result : block.results) {
      results.push_back(scopes_.find(std::get<captured::Reference>(result.value).name));
    }
    return results;
  }

 private:
  void lower_call(const captured::Call& call) {
    std::vector<std::optional<Datum>> inputs;
    for (const captured::Argument& argument : call.arguments) {
      const auto* reference = std::get_if<captured::Reference>(&argument.value);
      inputs.push_back(reference != nullptr ? std::optional(scopes_.find(reference->name))
                                            : std::nullopt);
    }
    const auto lower_subgraph = [this](const captured::Block& block, const Data& arguments) {
      return lower_block(block, arguments);
    };
    Operation operation(*graph_, call, std::move(inputs), lower_subgraph);
    const Data results = (*find_lowering(call.target))(operation);
    operation.refuse_unread();
    for (size_t i = 0; i < call.results.size(); ++i) {
      if (call.results[i].empty()) continue;
      if (i >= results.size()) fail("output ", i, " of ", call.target, " is not supported");
      scopes_.define(call.results[i], results[i]);
    }
  }

  Graph* graph_;
  const captured::Model* model_;
  Scopes<Datum> scopes_;
  absl::flat_hash_map<const captured::Block*, int> lowerings_;
};

}  // namespace

Graph lower(const captured::Model& model) {
  require_supported(
      model, [](const captured::Call& call) { return find_lowering(call.target) != nullptr; });
  Graph graph;
  Values inputs;
  for (size_t i = 0; i < model.input_types.size(); ++i) {
    inputs.push_back(graph.add_input({.name = model.body.arguments[i]}, model.input_types[i]));
  }
  const Data outputs = ModelLowering(graph, model).lower_block(model.body, data_of(inputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value* tensor = std::get_if<Value>(&outputs[i].content);
    if (tensor == nullptr || outputs[i].is_present) {
      fail("the output '", model.output_names[i], "' of ", model.file_name,
           " is a sequence or an optional; those are supported only inside a graph");
    }
    graph.add_output({.name = model.output_names[i]}, *tensor);
  }
  return graph;
}

}  // namespace tensmith::onnx
