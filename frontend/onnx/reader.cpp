// Turns an ONNX file into the captured graph, and checks its names, types and tensors on the way.

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <climits>
#include <string>
#include <vector>

#include "frontend/onnx/element_type.h"
#include "frontend/onnx/import.h"
#include "frontend/onnx/tensors.h"
#include "frontend/onnx/wire.h"
#include "ir/error.h"
#include "ir/known_values.h"
#include "onnx-ml.pb.h"

namespace tensmith::onnx {
namespace {

using captured::Argument;
using Names = absl::flat_hash_set<std::string>;

// The newest opset whose operator versions the lowerings have been checked against.
constexpr int64_t kNewestOpset = 27;

// Masks and index tables up to this size are part of the program rather than of its weights.
constexpr int64_t kMaxTableElements = int64_t{1} << 16;

// Runs `read`, and puts its subject in front of any Error.
template <class Read>
auto about(std::string_view kind, const std::string& name, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    throw Error(error.kind(), concat(kind, " '", name, "': ", error.what()));
  }
}

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string unused_name(std::string name, Names& used) {
  while (!used.insert(name).second) name = concat(name, "_", used.size());
  return name;
}

bool is_literal(const TensorData& data) {
  if (is_float(data.dtype)) return data.element_count() <= 1;
  // Narrower integers are how quantized weights are stored.
  const bool is_table = data.dtype == DType::boolean || data.dtype == DType::i64;
  return data.element_count() <= (is_table ? kMaxTableElements : kMaxSymbolicElements);
}

// Resize's scales are floats that decide a shape, so they are never replaceable weights.
void collect_scales(const ::onnx::GraphProto& graph, Names& scales) {
  for (const auto& node : graph.node()) {
    if (node.op_type() == "Resize" && node.input_size() > 0) {
      scales.insert(node.input().begin() + 1, node.input().end());
    }
    for (const auto& attribute : node.attribute()) {
      if (attribute.has_g()) collect_scales(attribute.g(), scales);
    }
  }
}

template <class Alternative, class Items>
Argument list_of(const Items& items) {
  Argument::List list;
  for (const auto& item : items) list.push_back({Alternative(item)});
  return {std::move(list)};
}

std::string name_of(const ::onnx::NodeProto& node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

class BlockReader {
 public:
  BlockReader(const captured::Source& source, const ::onnx::GraphProto& main, int opset)
      : tensors_(source), opset_(opset) {
    collect_scales(main, scales_);
  }

  captured::Block read(const ::onnx::GraphProto& graph) {
    if (graph.sparse_initializer_size() > 0) fail("sparse initializers are not supported");
    scopes_.push_back({.graph = &graph});
    captured::Block block;
    for (const auto& tensor : graph.initializer()) {
      define(tensor.name());
      block.stored.push_back(read_initializer(tensor));
    }
    const Names initializers = scopes_.back().names;
    for (const auto& input : graph.input()) {
      if (initializers.contains(input.name())) continue;
      define(input.name());
      block.arguments.push_back(input.name());
    }
    for (const auto& node : graph.node()) {
      block.calls.push_back(about("node", name_of(node), [&] { return read_node(node); }));
    }
    for (const auto& output : graph.output()) {
      block.results.push_back(about("output", output.name(), [&] { return use(output.name()); }));
    }
    scopes_.pop_back();
    return block;
  }

 private:
  struct Scope {
    const ::onnx::GraphProto* graph = nullptr;
    Names names;
  };

  void define(const std::string& name) {
    if (name.empty()) fail("an input or initializer has no name");
    if (!scopes_.back().names.insert(name).second) fail("the value '", name, "' is defined twice");
  }

  Argument use(const std::string& name) const {
    for (const Scope& scope : scopes_) {
      if (scope.names.contains(name)) return {captured::Reference{name}};
    }
    for (const Scope& scope : scopes_) {
      for (const auto& node : scope.graph->node()) {
        if (std::ranges::find(node.output(), name) == node.output().end()) continue;
        fail("the value '", name, "' is used before node '", name_of(node),
             "' defines it: the nodes are not in topological order, or form a cycle");
      }
    }
    fail("nothing defines the value '", name, "'");
  }

  captured::Stored read_initializer(const ::onnx::TensorProto& tensor) {
    captured::Stored stored = {
        .name = tensor.name(),
        .data = about("initializer", tensor.name(), [&] { return tensors_.read(tensor); })};
    if (!is_literal(stored.data) && !scales_.contains(stored.name)) {
      // Sibling subgraphs may use one name for different tensors.
      stored.parameter_name = unused_name(stored.name, parameter_names_);
    }
    stored.is_trainable =
        is_float(stored.data.dtype) && !stored.data.sizes.empty() && !scales_.contains(stored.name);
    return stored;
  }

  captured::Call read_node(const ::onnx::NodeProto& node) {
    const bool is_standard = is_default_domain(node.domain());
    if (is_standard && opset_ == 0) fail("the model imports no opset of the ONNX domain");
    captured::Call call = {
        .target = concat("onnx.", is_standard ? "" : node.domain() + ".", node.op_type()),
        .version = opset_,
        .results = {node.output().begin(), node.output().end()},
        .origin =
            std::make_shared<Origin>(Origin{.node = name_of(node), .detail = node.op_type()})};
    for (const std::string& input : node.input()) {
      call.arguments.push_back(input.empty() ? Argument{} : use(input));
    }
    for (const auto& attribute : node.attribute()) {
      Argument value =
          about("attribute", attribute.name(), [&] { return read_attribute(attribute); });
      if (!call.keywords.emplace(attribute.name(), std::move(value)).second) {
        fail("the attribute '", attribute.name(), "' is given twice");
      }
    }
    for (const std::string& output : node.output()) {
      if (!output.empty()) define(output);
    }
    return call;
  }

  // A kind that no supported operator takes stays empty, so that its operator can be listed with
  // the other unsupported ones.
  Argument read_attribute(const ::onnx::AttributeProto& attribute) {
    switch (attribute.type()) {
      case ::onnx::AttributeProto::FLOAT:
        return {static_cast<double>(attribute.f())};
      case ::onnx::AttributeProto::INT:
        return {Expr(attribute.i())};
      case ::onnx::AttributeProto::STRING:
        return {attribute.s()};
      case ::onnx::AttributeProto::TENSOR:
        return {tensors_.read(attribute.t())};
      case ::onnx::AttributeProto::GRAPH:
        return {std::make_shared<const captured::Block>(read(attribute.g()))};
      case ::onnx::AttributeProto::FLOATS:
        return list_of<double>(attribute.floats());
      case ::onnx::AttributeProto::INTS:
        return list_of<Expr>(attribute.ints());
      case ::onnx::AttributeProto::STRINGS:
        return list_of<std::string>(attribute.strings());
      default:
        return {};
    }
  }

  TensorReader tensors_;
  int opset_;
  std::vector<Scope> scopes_;
  Names scales_;
  Names parameter_names_;
};

Type read_input_type(const ::onnx::ValueInfoProto& input, Names& size_names) {
  if (!input.type().has_tensor_type()) fail("only dense tensors are supported as inputs");
  const auto& tensor = input.type().tensor_type();
  Type type = {.dtype = element_type(tensor.elem_type())};
  if (!tensor.has_shape()) fail("it has no shape; the model must state the rank of each input");
  Ints fixed;
  for (const auto& size : tensor.shape().dim()) {
    if (size.has_dim_value() && size.dim_value() != -1) {
      fixed.push_back(size.dim_value());
      type.shape.emplace_back(size.dim_value());
    } else if (!size.dim_param().empty() && size.dim_param() != "?") {
      type.shape.push_back(Expr::symbol(size.dim_param()));
    } else {
      type.shape.push_back(
          Expr::symbol(unused_name(concat(input.name(), "_dim", type.rank()), size_names)));
    }
  }
  check_sizes(fixed);
  return type;
}

std::vector<Type> read_input_types(const ::onnx::GraphProto& graph, const captured::Block& body) {
  Names size_names;
  for (const auto& input : graph.input()) {
    for (const auto& size : input.type().tensor_type().shape().dim()) {
      size_names.insert(size.dim_param());
    }
  }
  const Names arguments(body.arguments.begin(), body.arguments.end());
  std::vector<Type> types;
  for (const auto& input : graph.input()) {
    if (!arguments.contains(input.name())) continue;
    types.push_back(
        about("input", input.name(), [&] { return read_input_type(input, size_names); }));
  }
  return types;
}

// 0 when the model imports none.
int read_opset(const ::onnx::ModelProto& model) {
  for (const auto& opset : model.opset_import()) {
    if (!is_default_domain(opset.domain())) continue;
    if (opset.version() < 1 || opset.version() > kNewestOpset) {
      fail("opset ", opset.version(), " is not supported; export the model with opset ",
           kNewestOpset, " or an earlier one");
    }
    return static_cast<int>(opset.version());
  }
  return 0;
}

captured::Model read_parsed(const captured::Source& source, const ::onnx::ModelProto& proto) {
  const ::onnx::GraphProto& graph = proto.graph();
  if (graph.output_size() == 0) fail("the model has no outputs");
  captured::Model model = {.file_name = source.name,
                           .dialect = captured::Dialect::onnx,
                           .body = BlockReader(source, graph, read_opset(proto)).read(graph)};
  model.input_types = read_input_types(graph, model.body);
  for (const auto& output : graph.output()) model.output_names.push_back(output.name());
  return model;
}

// Short foreign files often parse, as unknown fields, and so does a model cut between two fields.
::onnx::ModelProto parse(const captured::Source& source) {
  const std::optional<std::string> encoded =
      without_raw_data({reinterpret_cast<const char*>(source.bytes.get()), source.size});
  if (encoded && encoded->size() >= INT_MAX) {
    fail("the model holds over 2 GB outside raw_data fields; save its weights as external data");
  }
  ::onnx::ModelProto proto;
  if (!encoded || !proto.ParseFromString(*encoded) || proto.ir_version() < 1 ||
      !proto.has_graph() || proto.opset_import_size() == 0) {
    fail("it is not an ONNX or .pt2 model, or it is truncated");
  }
  return proto;
}

}  // namespace

captured::Model read_model(const captured::Source& source) {
  return about("cannot read", source.name, [&] { return read_parsed(source, parse(source)); });
}

}  // namespace tensmith::onnx
