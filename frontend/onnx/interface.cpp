#include "frontend/onnx/interface.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "frontend/onnx/element_type.h"
#include "frontend/onnx/import.h"
#include "frontend/onnx/names.h"
#include "frontend/onnx/tensors.h"
#include "onnx-ml.pb.h"

namespace tensmith::onnx {
namespace {

using Json = nlohmann::json;
using ::onnx::ValueInfoProto;

// From then on, an initializer that is listed as an input is only that input's default.
constexpr int64_t kFirstIrWithDefaults = 4;

// Exporters also write "unknown" as a name, which says nothing about other axes.
bool is_size_name(const std::string& text) {
  return !text.empty() && text != "?" && text != "-1" && text != "*" && text != "None";
}

Names initializer_names(const ::onnx::GraphProto& graph) {
  Names names;
  for (const auto& tensor : graph.initializer()) names.insert(tensor.name());
  for (const auto& tensor : graph.sparse_initializer()) names.insert(tensor.values().name());
  return names;
}

// In the order of the body's arguments.
std::vector<const ValueInfoProto*> required_inputs(const ::onnx::GraphProto& graph) {
  const Names initializers = initializer_names(graph);
  std::vector<const ValueInfoProto*> inputs;
  for (const ValueInfoProto& input : graph.input()) {
    if (!initializers.contains(input.name())) inputs.push_back(&input);
  }
  return inputs;
}

Type read_input_type(const ValueInfoProto& input, Names& size_names) {
  if (!input.type().has_tensor_type()) fail("only dense tensors are supported as inputs");
  const auto& tensor = input.type().tensor_type();
  Type type = {.dtype = element_type(tensor.elem_type())};
  Ints fixed;
  for (const auto& size : tensor.shape().dim()) {
    if (size.has_dim_value() && size.dim_value() != -1) {
      fixed.push_back(size.dim_value());
      type.shape.emplace_back(size.dim_value());
    } else if (is_size_name(size.dim_param())) {
      type.shape.push_back(Expr::symbol(size.dim_param()));
    } else {
      type.shape.push_back(Expr::symbol(
          unused_name(concat(as_text(input.name()), "_dim", type.rank()), size_names)));
    }
  }
  check_sizes(fixed);
  return type;
}

// The declared type, unless the default contradicts it or it has no rank.
Type optional_input_type(const ValueInfoProto& input, const TensorData& otherwise,
                         Names& size_names) {
  const auto& sizes = input.type().tensor_type().shape().dim();
  const auto allows = [](const auto& size, int64_t actual) {
    return !size.has_dim_value() || size.dim_value() == -1 || size.dim_value() == actual;
  };
  if (sizes.empty() || !std::ranges::equal(sizes, otherwise.sizes, allows)) return otherwise.type();
  return {otherwise.dtype, read_input_type(input, size_names).shape};
}

// "input 'x'", or "node 'n': input 'x'" with the first node that uses it.
std::string input_kind(const ::onnx::GraphProto& graph, const ValueInfoProto& input) {
  for (const auto& node : graph.node()) {
    if (std::ranges::count(node.input(), input.name()) > 0) {
      return concat("node '", name_of(node), "': input");
    }
  }
  return "input";
}

Json describe_value(const std::string& name, const ValueInfoProto& value) {
  Json described = {{"name", name}, {"type", nullptr}, {"shape", nullptr}};
  if (value.type().value_case() == ::onnx::TypeProto::VALUE_NOT_SET) return described;
  const auto& tensor = value.type().tensor_type();
  if (!value.type().has_tensor_type()) {
    described["type"] = "other";
  } else if (tensor.elem_type() > 0 && ::onnx::TensorProto::DataType_IsValid(tensor.elem_type())) {
    const std::string element = ::onnx::TensorProto::DataType_Name(tensor.elem_type());
    described["type"] = concat("tensor(", absl::AsciiStrToLower(element), ")");
  }
  if (!tensor.has_shape()) return described;
  Json& shape = described["shape"] = Json::array();
  for (const auto& size : tensor.shape().dim()) {
    shape.push_back(nullptr);
    if (size.has_dim_value() && size.dim_value() >= 0) shape.back() = size.dim_value();
    if (!size.dim_param().empty()) shape.back() = size.dim_param();
  }
  return described;
}

Json describe_metadata(const ::onnx::ModelProto& proto) {
  Json custom = Json::object();
  for (const auto& entry : proto.metadata_props()) custom[as_text(entry.key())] = entry.value();
  return {{"producer_name", proto.producer_name()},
          {"graph_name", proto.graph().name()},
          {"domain", proto.domain()},
          {"description", proto.doc_string()},
          {"graph_description", proto.graph().doc_string()},
          {"version", proto.has_model_version() ? proto.model_version() : INT64_MAX},
          {"custom_metadata_map", custom}};
}

}  // namespace

void read_interface(const ::onnx::ModelProto& proto, captured::Model& model) {
  const ::onnx::GraphProto& graph = proto.graph();
  Names size_names;
  for (const ValueInfoProto& input : graph.input()) {
    for (const auto& size : input.type().tensor_type().shape().dim()) {
      size_names.insert(size.dim_param());
    }
  }
  for (const ValueInfoProto* input : required_inputs(graph)) {
    const std::string& name = model.body.arguments[model.input_types.size()];
    try {
      model.input_types.push_back(read_input_type(*input, size_names));
    } catch (const Error& error) {
      fail(input_kind(graph, *input), " '", name, "': ", error.what());
    }
    int axis = 0;
    for (const Expr& size : model.input_types.back().shape) {
      const std::string& text = input->type().tensor_type().shape().dim(axis++).dim_param();
      if (!text.empty() && !is_size_name(text)) model.unknown_sizes.emplace(text, size);
    }
    if (!input->type().tensor_type().has_shape()) model.unranked_inputs.push_back(name);
  }
  for (const auto& output : graph.output()) model.output_names.push_back(as_text(output.name()));

  if (proto.ir_version() < kFirstIrWithDefaults) return;
  absl::flat_hash_map<std::string, const TensorData*> defaults;
  for (const captured::Stored& stored : model.body.stored) defaults[stored.name] = &stored.data;
  for (const ValueInfoProto& input : graph.input()) {
    const auto entry = defaults.extract(as_text(input.name()));
    if (entry.empty()) continue;
    const auto read = [&] { return optional_input_type(input, *entry.mapped(), size_names); };
    model.optional_inputs.push_back({entry.key(), about("input", entry.key(), read)});
  }
}

std::string describe_interface(const ::onnx::ModelProto& proto, const captured::Model& model) {
  const ::onnx::GraphProto& graph = proto.graph();
  Json inputs = Json::array();
  for (const ValueInfoProto* input : required_inputs(graph)) {
    inputs.push_back(describe_value(model.body.arguments[inputs.size()], *input));
  }
  Names optional_names;
  for (const captured::OptionalInput& input : model.optional_inputs) {
    optional_names.insert(input.name);
  }
  Json optional_inputs = Json::array();
  for (const ValueInfoProto& input : graph.input()) {
    const std::string name = as_text(input.name());
    if (optional_names.erase(name) > 0) optional_inputs.push_back(describe_value(name, input));
  }
  Json outputs = Json::array();
  for (const ValueInfoProto& output : graph.output()) {
    outputs.push_back(describe_value(model.output_names[outputs.size()], output));
  }
  std::set<std::string> unsupported;
  captured::for_each_call(model.body,
                          [&](const captured::Call& call) { unsupported.insert(call.target); });
  for (const std::string& target : supported_targets()) unsupported.erase(target);
  const Json description = {{"inputs", inputs},
                            {"optional_inputs", optional_inputs},
                            {"outputs", outputs},
                            {"metadata", describe_metadata(proto)},
                            {"unsupported", unsupported}};
  return description.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tensmith::onnx
