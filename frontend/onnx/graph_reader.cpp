#include "frontend/onnx/graph_reader.h"

#include <algorithm>
#include <map>
#include <utility>

#include "frontend/onnx/functions.h"
#include "frontend/onnx/names.h"
#include "frontend/onnx/node_order.h"
#include "frontend/onnx/sparse.h"
#include "ir/known_values.h"
#include "ir/limits.h"
#include "ops/stored_codes.h"

namespace tensmith::onnx {
namespace {

using captured::Argument;
using ::onnx::AttributeProto;

// Masks and index tables up to this size are part of the program rather than of its weights.
constexpr int64_t kMaxTableElements = int64_t{1} << 16;

// An inlined node counts once more for each so many bytes of its names and lists.
constexpr size_t kBytesPerNode = 1024;

[[noreturn]] void refuse_expansion() {
  fail("the model's functions expand to more than ", limits::kInlinedNodes, " nodes");
}

bool is_literal(const TensorData& data) {
  if (is_float(data.dtype)) return data.element_count() <= 1;
  // Narrower integers are how quantized weights are stored.
  const bool is_table = data.dtype == DType::boolean || data.dtype == DType::i64;
  return data.element_count() <= (is_table ? kMaxTableElements : kMaxSymbolicElements);
}

// Whether that input holds zero points of which there may be many.
bool takes_zero_points(const std::string& op_type, size_t position) {
  static const std::map<std::string, size_t> positions = {
      {"ConvInteger", 3},          {"DequantizeLinear", 2}, {"DynamicQuantizeMatMul", 3},
      {"GatherBlockQuantized", 3}, {"MatMulInteger", 3},    {"MatMulIntegerToFloat", 5},
      {"MatMulNBits", 3},          {"QAttention", 7},       {"QGemm", 5},
      {"QLinearConv", 5},          {"QLinearMatMul", 5}};
  const auto entry = positions.find(op_type);
  return entry != positions.end() && entry->second == position;
}

// Attributes state their kind only from IR version 2 on.
AttributeProto::AttributeType kind_of(const AttributeProto& attribute) {
  if (attribute.type() != AttributeProto::UNDEFINED) return attribute.type();
  if (attribute.has_f()) return AttributeProto::FLOAT;
  if (attribute.has_i()) return AttributeProto::INT;
  if (attribute.has_s()) return AttributeProto::STRING;
  if (attribute.has_t()) return AttributeProto::TENSOR;
  if (attribute.has_g()) return AttributeProto::GRAPH;
  if (attribute.floats_size() > 0) return AttributeProto::FLOATS;
  return attribute.strings_size() > 0 ? AttributeProto::STRINGS : AttributeProto::INTS;
}

// A hint for working in place, before opset 6, and the notes of tools.
bool has_no_meaning(const AttributeProto& attribute) {
  return attribute.name() == "consumed_inputs" || attribute.name().starts_with("__");
}

template <class Alternative, class Items>
Argument list_of(const Items& items) {
  Argument::List list;
  for (const auto& item : items) list.push_back({Alternative(item)});
  return {std::move(list)};
}

Argument vector_inputs_of(const ::onnx::GraphProto& body) {
  Ints positions;
  for (int i = 0; i < std::min(body.input_size(), 2); ++i) {
    if (body.input(i).type().tensor_type().shape().dim_size() == 1) positions.push_back(i);
  }
  return list_of<Expr>(positions);
}

class GraphReader {
 public:
  GraphReader(const captured::Source& source, const ::onnx::ModelProto& model)
      : tensors_(source), sparse_(tensors_), functions_(model), main_{.opsets = Opsets(model)} {}

  captured::Block read_main(const ::onnx::GraphProto& graph) { return read(graph, main_); }

 private:
  captured::Block read(const ::onnx::GraphProto& graph, Context& context) {
    descend();
    context.scopes.emplace_back();
    captured::Block block;
    read_initializers(graph, context, block);
    const auto initializers = context.scopes.back();
    for (const auto& input : graph.input()) {
      if (initializers.contains(input.name())) continue;
      block.arguments.push_back(define_new(input.name(), context));
    }
    read_nodes(graph.node(), context, block);
    for (const auto& output : graph.output()) {
      about("output", output.name(), [&] {
        const std::string name = use(output.name(), context);
        if (name.empty()) fail("it is an input that the function's caller leaves out");
        block.results.push_back({captured::Reference{name}});
      });
    }
    for (captured::Stored& stored : block.stored) {
      const bool is_one_zero_point =
          zero_points_.contains(stored.name) && ops::are_equal_integers(stored.data);
      if (!is_one_zero_point && !scales_.contains(stored.name)) continue;
      stored.parameter_name.clear();
      stored.is_trainable = false;
    }
    context.scopes.pop_back();
    --depth_;
    return block;
  }

  void descend() {
    if (++depth_ > limits::kOnnxCallDepth)
      fail("functions and subgraphs are nested over ", limits::kOnnxCallDepth, " deep");
  }

  static void define(const std::string& name, const std::string& value, Context& context) {
    if (name.empty()) fail("an input or initializer has no name");
    if (!context.scopes.back().emplace(name, value).second) {
      fail("the value '", name, "' is defined twice");
    }
  }

  std::string define_new(const std::string& name, Context& context) {
    std::string value = unused_name(as_text(name), value_names_);
    define(name, value, context);
    spend(value.size());
    return value;
  }

  std::string use(const std::string& name, const Context& context) {
    const std::string* value = context.find(name);
    if (value == nullptr) fail("nothing defines the value '", name, "'");
    if (const auto entry = unsupported_.find(*value); entry != unsupported_.end()) {
      fail("initializer '", name, "': the element type ",
           ::onnx::TensorProto::DataType_Name(entry->second), " is not supported");
    }
    spend(value->size());
    return *value;
  }

  void spend(size_t bytes) {
    if (open_calls_ > 0) inlined_bytes_ += bytes;
    if (inlined_bytes_ > limits::kInlinedNodes * kBytesPerNode) refuse_expansion();
  }

  // Of several with one name the last counts, as in ONNX Runtime.
  void read_initializers(const ::onnx::GraphProto& graph, Context& context,
                         captured::Block& block) {
    absl::flat_hash_map<std::string, const ::onnx::TensorProto*> last;
    for (const auto& tensor : graph.initializer()) last[tensor.name()] = &tensor;
    for (const auto& tensor : graph.sparse_initializer()) {
      last[tensor.values().name()] = &tensor.values();
    }
    const auto add = [&](const ::onnx::TensorProto& head, const auto& tensor) {
      if (last[head.name()] != &head) return;
      const std::string name = define_new(head.name(), context);
      const auto contents = [&] { return contents_of(tensor); };
      if (head.data_type() != ::onnx::TensorProto::STRING) {
        block.stored.push_back(store(name, head.name(), about("initializer", name, contents)));
      } else {
        unsupported_[name] = head.data_type();
      }
    };
    for (const auto& tensor : graph.initializer()) add(tensor, tensor);
    for (const auto& tensor : graph.sparse_initializer()) add(tensor.values(), tensor);
  }

  captured::Stored store(const std::string& name, const std::string& name_in_file,
                         const TensorData& data) {
    // Sibling subgraphs may use one name for different tensors.
    return {.name = name,
            .parameter_name =
                is_literal(data) ? "" : unused_name(as_text(name_in_file), parameter_names_),
            .data = data,
            .is_trainable = is_float(data.dtype) && !data.sizes.empty()};
  }

  // All calls of a function share its tensors, but each subgraph compiles to a copy.
  template <class Tensor>
  TensorData contents_of(const Tensor& tensor) {
    if (const auto entry = contents_.find(&tensor); entry != contents_.end()) {
      if (depth_ - open_calls_ > 1) tensors_.count_copy(entry->second);
      return entry->second;
    }
    if constexpr (std::is_same_v<Tensor, ::onnx::SparseTensorProto>) {
      return contents_.emplace(&tensor, sparse_.read(tensor)).first->second;
    } else {
      return contents_.emplace(&tensor, tensors_.read(tensor)).first->second;
    }
  }

  void read_nodes(const Nodes& nodes, Context& context, captured::Block& block) {
    const auto is_visible = [&](const std::string& name) { return context.find(name) != nullptr; };
    for (const ::onnx::NodeProto* node : in_dependency_order(nodes, is_visible)) {
      about("node", name_of(*node), [&] {
        spend(kBytesPerNode + context.node_prefix.size() + node->name().size() +
              node->op_type().size());
        if (const ::onnx::FunctionProto* function = functions_.find(*node)) {
          inline_call(*node, *function, context, block);
        } else {
          block.calls.push_back(read_node(*node, context));
        }
      });
    }
  }

  void inline_call(const ::onnx::NodeProto& call, const ::onnx::FunctionProto& function,
                   Context& caller, captured::Block& block) {
    check_call(call, function, caller);
    if (functions_.inlined_nodes(function) > limits::kInlinedNodes) refuse_expansion();
    Context context = {.opsets = Opsets(main_.opsets, function),
                       .function = &function,
                       .call = &call,
                       .caller = &caller,
                       .node_prefix = concat(caller.node_prefix, name_of(call), "/"),
                       .scopes = {{}}};
    descend();
    ++open_calls_;
    for (int i = 0; i < function.input_size(); ++i) {
      const bool is_given = i < call.input_size() && !call.input(i).empty();
      spend(function.input(i).size());
      define(function.input(i), is_given ? use(call.input(i), caller) : "", context);
    }
    about("function", function.name(), [&] {
      read_nodes(function.node(), context, block);
      for (int i = 0; i < call.output_size(); ++i) {
        if (call.output(i).empty()) continue;
        define(call.output(i), use(function.output(i), context), caller);
      }
    });
    --open_calls_;
    --depth_;
  }

  captured::Call read_node(const ::onnx::NodeProto& node, Context& context) {
    const std::string domain = domain_of(node.domain());
    captured::Call call = {
        .target = concat("onnx.", domain, domain.empty() ? "" : ".", node.op_type()),
        .version = context.opsets.version(domain),
        .origin = std::make_shared<Origin>(Origin{
            .node = as_text(context.node_prefix + name_of(node)), .detail = node.op_type()})};
    // Their scales are floats that decide a shape, and so are never replaceable weights.
    const bool resizes = node.op_type() == "Resize" || node.op_type() == "Upsample";
    for (const std::string& input : node.input()) {
      const std::string name = input.empty() ? "" : use(input, context);
      if (resizes && !call.arguments.empty()) scales_.insert(name);
      if (takes_zero_points(node.op_type(), call.arguments.size())) zero_points_.insert(name);
      call.arguments.push_back(name.empty() ? Argument{} : Argument{captured::Reference{name}});
    }
    for (const AttributeProto& attribute : node.attribute()) {
      about("attribute", attribute.name(), [&] { add_keyword(attribute, context, call); });
    }
    for (const std::string& output : node.output()) {
      call.results.push_back(output.empty() ? "" : define_new(output, context));
    }
    return call;
  }

  void add_keyword(const AttributeProto& attribute, Context& context, captured::Call& call) {
    const std::optional<BoundAttribute> bound = bind_attribute(attribute, context);
    if (!bound || has_no_meaning(attribute)) return;
    const std::string name = attribute.name() == "sparse_value" ? "value" : attribute.name();
    if (!call.keywords.emplace(name, read_attribute(*bound->value, *bound->context)).second) {
      fail("it is given twice");
    }
    if (call.target == "onnx.Loop" && name == "body") {
      call.keywords.emplace(kVectorInputs, vector_inputs_of(bound->value->g()));
    }
  }

  // A kind that no lowering reads stays empty, so that an operator that needs it can be listed with
  // the other unsupported ones.
  Argument read_attribute(const AttributeProto& attribute, Context& context) {
    const size_t items = attribute.floats_size() + attribute.ints_size() + attribute.strings_size();
    spend(attribute.s().size() + (items * sizeof(Argument)));
    switch (kind_of(attribute)) {
      case AttributeProto::FLOAT:
        return {static_cast<double>(attribute.f())};
      case AttributeProto::INT:
        return {Expr(attribute.i())};
      case AttributeProto::STRING:
        return {attribute.s()};
      case AttributeProto::TENSOR:
        return {contents_of(attribute.t())};
      case AttributeProto::SPARSE_TENSOR:
        return {contents_of(attribute.sparse_tensor())};
      case AttributeProto::GRAPH:
        return {std::make_shared<const captured::Block>(read(attribute.g(), context))};
      case AttributeProto::FLOATS:
        return list_of<double>(attribute.floats());
      case AttributeProto::INTS:
        return list_of<Expr>(attribute.ints());
      case AttributeProto::STRINGS:
        return list_of<std::string>(attribute.strings());
      default:
        return {};
    }
  }

  TensorReader tensors_;
  SparseReader sparse_;
  FunctionTable functions_;
  Context main_;
  int depth_ = 0;
  int open_calls_ = 0;
  size_t inlined_bytes_ = 0;
  absl::flat_hash_map<const void*, TensorData> contents_;
  absl::flat_hash_map<std::string, int> unsupported_;  // initializers, with their element types
  Names value_names_;
  Names parameter_names_;
  Names scales_;
  Names zero_points_;
};

}  // namespace

captured::Block read_graph(const captured::Source& source, const ::onnx::ModelProto& model) {
  return GraphReader(source, model).read_main(model.graph());
}

}  // namespace tensmith::onnx
