#include "frontend/pt2/blocks.h"

#include <absl/strings/str_join.h>

#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "frontend/pt2/size_text.h"
#include "ir/error.h"
#include "ir/limits.h"

namespace tensmith::pt2 {
namespace {

using captured::Argument;
using Renames = absl::flat_hash_map<std::string, std::string>;

constexpr int kStridedLayout = 7;

struct ScalarType {
  int code;
  const char* name;
  std::optional<DType> dtype;
};
constexpr auto kScalarTypes = std::to_array<ScalarType>({
    {1, "uint8", DType::u8},       {2, "int8", DType::i8},          {3, "int16", DType::i16},
    {4, "int32", DType::i32},      {5, "int64", DType::i64},        {6, "float16", DType::f16},
    {7, "float32", DType::f32},    {8, "float64", DType::f64},      {9, "complex32", {}},
    {10, "complex64", DType::c64}, {11, "complex128", DType::c128}, {12, "bool", DType::boolean},
    {13, "bfloat16", DType::bf16}, {28, "uint16", DType::u16},      {29, "float8_e4m3fn", {}},
    {30, "float8_e5m2", {}},       {31, "float8_e4m3fnuz", {}},     {32, "float8_e5m2fnuz", {}},
    {33, "float8_e8m0fnu", {}},    {34, "uint32", DType::u32},      {35, "uint64", DType::u64},
});
constexpr auto kMemoryFormats = std::to_array<const char*>(
    {"unknown", "contiguous_format", "channels_last", "channels_last_3d", "preserve_format"});

ScalarType read_scalar_type(const Json& code) {
  for (const ScalarType& type : kScalarTypes) {
    if (code == type.code) return type;
  }
  return {0, "unknown", {}};
}

const std::string& text_of(const Json& json) { return json.get_ref<const std::string&>(); }

std::string_view optional_text(const Json& object, const char* key) {
  const auto entry = object.find(key);
  return entry != object.end() && entry->is_string() ? text_of(*entry) : std::string_view();
}

double read_float(const Json& json) {
  if (json == "Infinity") return std::numeric_limits<double>::infinity();
  if (json == "-Infinity") return -std::numeric_limits<double>::infinity();
  if (json == "NaN") return std::numeric_limits<double>::quiet_NaN();
  return json.get<double>();
}

// From "key,path,class;key,path,class", the innermost module's path.
std::string_view module_path(std::string_view stack) {
  const std::string_view last = stack.substr(stack.rfind(';') + 1);
  const size_t begin = last.find(',') + 1;
  return last.substr(begin, last.find(',', begin) - begin);
}

// From a Python traceback, "model.py:12" for the innermost frame outside PyTorch's own code.
std::string source_line(std::string_view trace) {
  constexpr std::string_view kFile = "File \"";
  constexpr std::string_view kLine = "\", line ";
  for (size_t at = trace.rfind(kFile); at != std::string::npos; at = trace.rfind(kFile)) {
    const std::string_view frame = trace.substr(at + kFile.size());
    trace = trace.substr(0, at);
    const size_t end = frame.find(kLine);
    const std::string_view path = frame.substr(0, end);
    if (end == std::string::npos || path.find("/torch/") != std::string::npos) continue;
    const std::string_view line = frame.substr(end + kLine.size());
    return concat(path.substr(path.rfind('/') + 1), ":", line.substr(0, line.find(',')));
  }
  return "";
}

OriginRef read_origin(const Json& node, const captured::Call& call) {
  std::string name(optional_text(node, "name"));
  if (name.empty()) name = call.results.empty() ? call.target : call.results.front();
  const Json& metadata = node.at("metadata");
  std::vector<std::string> details = {
      std::string(module_path(optional_text(metadata, "nn_module_stack"))),
      source_line(optional_text(metadata, "stack_trace"))};
  std::erase(details, "");
  return std::make_shared<const Origin>(Origin{std::move(name), absl::StrJoin(details, ", ")});
}

void append_names(const Argument& argument, std::vector<std::string>& names) {
  if (const auto* list = std::get_if<Argument::List>(&argument.value)) {
    for (const Argument& element : *list) append_names(element, names);
    return;
  }
  const auto* reference = std::get_if<captured::Reference>(&argument.value);
  names.push_back(reference != nullptr ? reference->name : "");
}

class BlockReader {
 public:
  BlockReader(const Json& ranges, const Renames& renames, int depth)
      : ranges_(ranges), renames_(renames), depth_(depth) {
    if (depth > limits::kRegionDepth)
      fail("its graphs are nested more than ", limits::kRegionDepth, " deep");
  }

  captured::Block read(const Json& graph) {
    if (std::ssize(graph.at("nodes")) > limits::kModelNodes) {
      fail("it has more than ", limits::kModelNodes, " nodes");
    }
    captured::Block block;
    for (const Json& input : graph.at("inputs")) append_names(argument(input), block.arguments);
    for (const Json& node : graph.at("nodes")) block.calls.push_back(call(node));
    for (const Json& output : graph.at("outputs")) block.results.push_back(argument(output));
    for (const auto& [name, meta] : graph.at("tensor_values").get_ref<const Json::object_t&>()) {
      block.layouts.try_emplace(name, layout(meta));
    }
    for (const auto& [name, value] : graph.at("sym_int_values").get_ref<const Json::object_t&>()) {
      const Expr integer = size(value);
      if (integer.kind() == Expr::Kind::symbol) {
        block.ranges.try_emplace(name, read_range(ranges_, integer.name()));
      }
    }
    return block;
  }

 private:
  captured::Call call(const Json& node) {
    constexpr std::string_view kPrefix = "torch.ops.";
    constexpr int kKeyword = 2;
    captured::Call call{.target = text_of(node.at("target"))};
    if (call.target.starts_with(kPrefix)) call.target.erase(0, kPrefix.size());
    for (const Json& input : node.at("inputs")) {
      if (input.at("kind") == kKeyword) {
        call.keywords[call.keyword_order.emplace_back(text_of(input.at("name")))] =
            argument(input.at("arg"));
      } else {
        call.arguments.push_back(argument(input.at("arg")));
      }
    }
    for (const Json& output : node.at("outputs")) append_names(argument(output), call.results);
    call.origin = read_origin(node, call);
    return call;
  }

  Argument argument(const Json& json) {
    const auto [tag, value] = read_union(json);
    return tagged(tag, value);
  }

  Argument tagged(std::string_view tag, const Json& value) {
    if (tag == "as_sym_int" || tag == "as_sym_float" || tag == "as_sym_bool" ||
        tag == "as_optional_tensor") {
      const auto [inner_tag, inner_value] = read_union(value);
      return plain(inner_tag, inner_value);
    }
    if (tag == "as_nested_tensors") return list("as_tensors", value);
    if (tag == "as_int_lists") return list("as_ints", value);
    if (tag == "as_float_lists") return list("as_floats", value);
    if (tag.ends_with('s') && !tag.ends_with("ss")) {
      return list(tag.substr(0, tag.size() - 1), value);
    }
    return plain(tag, value);
  }

  Argument list(std::string_view element_tag, const Json& elements) {
    Argument::List list;
    list.reserve(elements.size());
    for (const Json& element : elements) list.push_back(tagged(element_tag, element));
    return {std::move(list)};
  }

  // What has no counterpart becomes text, which the operator that receives it then refuses.
  Argument plain(std::string_view tag, const Json& value) {
    if (tag == "as_none") return {};
    if (tag == "as_tensor") return reference(text_of(value.at("name")));
    if (tag == "as_name") return reference(text_of(value));
    if (tag == "as_int") return {Expr(value.get<int64_t>())};
    if (tag == "as_float") return {read_float(value)};
    if (tag == "as_complex") {
      return {std::complex<double>(read_float(value.at("real")), read_float(value.at("imag")))};
    }
    if (tag == "as_bool") return {value.get<bool>()};
    if (tag == "as_string" || tag == "as_operator") return {text_of(value)};
    if (tag == "as_device") return {text_of(value.at("type"))};
    if (tag == "as_layout") return {std::string(value == kStridedLayout ? "strided" : "sparse")};
    if (tag == "as_memory_format") {
      const auto code = value.get<size_t>();
      return {std::string(kMemoryFormats[code < kMemoryFormats.size() ? code : 0])};
    }
    if (tag == "as_scalar_type") {
      const ScalarType type = read_scalar_type(value);
      return type.dtype ? Argument{*type.dtype} : Argument{std::string(type.name)};
    }
    if (tag == "as_graph") {
      const Renames none;
      return {std::make_shared<const captured::Block>(
          BlockReader(ranges_, none, depth_ + 1).read(value.at("graph")))};
    }
    return {std::string(tag)};
  }

  Argument reference(const std::string& name) const {
    const auto renamed = renames_.find(name);
    return {captured::Reference{renamed == renames_.end() ? name : renamed->second}};
  }

  captured::Layout layout(const Json& meta) {
    captured::Layout layout{.offset = size(meta.at("storage_offset")),
                            .device = text_of(meta.at("device").at("type"))};
    if (meta.at("layout") == kStridedLayout)
      layout.dtype = read_scalar_type(meta.at("dtype")).dtype;
    for (const Json& entry : meta.at("sizes")) layout.sizes.push_back(size(entry));
    for (const Json& entry : meta.at("strides")) layout.strides.push_back(size(entry));
    if (std::ssize(layout.sizes) > limits::kRank) {
      fail("a tensor has ", layout.sizes.size(), " axes; the limit is ", limits::kRank);
    }
    if (!layout.dtype) layout.strides.resize(layout.sizes.size());  // a sparse one has none
    if (layout.sizes.size() != layout.strides.size()) {
      fail("the strides of a tensor do not match its sizes");
    }
    return layout;
  }

  // A size that cannot be read is a symbol of its own, equal only to the same text.
  Expr size(const Json& json) {
    const auto [tag, value] = read_union(json);
    if (tag == "as_int") return value.get<int64_t>();
    const std::string& text = text_of(value.at("expr_str"));
    const auto [entry, is_new] = sizes_.try_emplace(text);
    if (is_new) {
      const auto symbol = [](const std::string& name) { return Expr::symbol(name, {.low = 2}); };
      const std::optional<Expr> parsed = parse_size(text, symbol);
      entry->second = parsed ? *parsed : symbol(text);
    }
    return entry->second;
  }

  const Json& ranges_;
  const Renames& renames_;
  int depth_;
  absl::flat_hash_map<std::string, Expr> sizes_;
};

}  // namespace

std::pair<const std::string&, const Json&> read_union(const Json& json) {
  const auto& object = json.get_ref<const Json::object_t&>();
  if (object.size() != 1) fail("its JSON does not follow the schema of torch.export");
  return {object.begin()->first, object.begin()->second};
}

DType read_dtype(const Json& tensor_meta, const std::string& name) {
  if (tensor_meta.at("layout") != kStridedLayout) {
    fail("the tensor '", name, "' is not dense, and only dense tensors are supported");
  }
  const ScalarType type = read_scalar_type(tensor_meta.at("dtype"));
  if (!type.dtype) fail("the tensor '", name, "' has the unsupported type ", type.name);
  return *type.dtype;
}

Bounds read_range(const Json& range_constraints, const std::string& symbol) {
  Bounds bounds;
  const auto range = range_constraints.find(symbol);
  if (range == range_constraints.end()) return bounds;
  if (const Json& low = range->at("min_val"); !low.is_null()) bounds.low = low.get<int64_t>();
  if (const Json& high = range->at("max_val"); !high.is_null()) bounds.high = high.get<int64_t>();
  if (bounds.low > bounds.high) fail("the range of the size ", symbol, " is empty");
  return bounds;
}

captured::Block read_block(const Json& graph, const Json& range_constraints,
                           const Renames& renames) {
  return BlockReader(range_constraints, renames, 0).read(graph);
}

}  // namespace tensmith::pt2
