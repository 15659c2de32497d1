#include "frontend/pt2/reader.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "frontend/pt2/archive.h"
#include "frontend/pt2/blocks.h"
#include "frontend/pt2/guards.h"
#include "frontend/pt2/size_text.h"
#include "frontend/pt2/weights.h"
#include "ir/error.h"
#include "ir/limits.h"
#include "ops/stored_codes.h"

namespace tensmith::pt2 {
namespace {

constexpr int kSchemaVersion = 8;
constexpr int64_t kLongestWord = 64;
constexpr std::string_view kExportAdvice =
    "export the model with torch.export.export and write it with torch.export.save";

// The name of the one exported program in the archive.
std::string find_program(const Archive& archive) {
  constexpr std::string_view kFolder = "models/";
  constexpr std::string_view kExtension = ".json";
  std::vector<std::string> programs;
  for (const std::string& name : archive.names()) {
    if (name.starts_with(kFolder) && name.ends_with(kExtension)) {
      programs.push_back(
          name.substr(kFolder.size(), name.size() - kFolder.size() - kExtension.size()));
    }
  }
  if (archive.contains("models/model.json")) return "model";
  if (programs.size() == 1) return programs.front();
  if (programs.size() > 1) {
    fail("it holds several programs (", absl::StrJoin(programs, ", "), "); save one to a file");
  }
  if (archive.contains("constants.pkl")) fail("it is a TorchScript archive; ", kExportAdvice);
  if (archive.contains("data.pkl")) {
    fail("it is a pickle from torch.save, which tensmith never loads; ", kExportAdvice);
  }
  if (archive.contains("archive_format")) {
    fail(
        "it has no models/model.json, so torch.export.save failed while writing it, or it holds "
        "only compiled code");
  }
  fail("it is a zip archive, but not a .pt2 model; ", kExportAdvice);
}

// A parsed value takes many times the room of its text, and copying one recurses.
void check_extent(std::string_view json, int64_t most_values) {
  int depth = 0;
  int64_t values = 0;
  for (size_t at = 0; at < json.size(); ++at) {
    const char mark = json[at];
    if (mark == '"') {
      for (++at; at < json.size() && json[at] != '"'; ++at) at += json[at] == '\\' ? 1 : 0;
    }
    const bool opens = mark == '[' || mark == '{';
    if (mark == ']' || mark == '}') --depth;
    if (opens && ++depth > limits::kJsonDepth) {
      fail("its JSON nests more than ", limits::kJsonDepth, " deep");
    }
    if ((opens || mark == ',') && ++values > most_values) {
      fail("its JSON holds more than ", most_values, " values");
    }
  }
}

Json read_json(Archive& archive, const std::string& name) {
  const std::string text = archive.read(name, limits::json_bytes(archive.size()));
  check_extent(text, limits::json_values(archive.size()));
  return Json::parse(text);
}

Ints read_static_sizes(const Json& sizes) {
  Ints result;
  for (const Json& size : sizes) result.push_back(size.at("as_int").get<int64_t>());
  return result;
}

// Those that are all equal, as a symmetric quantizer's are, need no work once they are known.
void make_literals_of_zero_points(captured::Block& body) {
  absl::flat_hash_set<std::string> names;
  captured::for_each_call(body, [&](const captured::Call& call) {
    const size_t position = call.target == "torchao.dequantize_affine.default" ? 3 : 2;
    const bool dequantizes =
        position == 3 || call.target.starts_with("quantized_decomposed.dequantize_");
    if (!dequantizes || position >= call.arguments.size()) return;
    const auto* name = std::get_if<captured::Reference>(&call.arguments[position].value);
    if (name != nullptr) names.insert(name->name);
  });
  for (captured::Stored& stored : body.stored) {
    if (names.contains(stored.name) && ops::are_equal_integers(stored.data)) {
      stored.parameter_name.clear();
    }
  }
}

class ProgramReader {
 public:
  explicit ProgramReader(Archive& archive)
      : archive_(archive),
        name_(find_program(archive)),
        program_(read_json(archive, concat("models/", name_, ".json"))) {}

  captured::Model read() {
    if (const int version = program_.at("schema_version").at("major"); version != kSchemaVersion) {
      fail("it has schema version ", version, ", and tensmith reads version ", kSchemaVersion);
    }
    if (archive_.contains("byteorder") && archive_.read("byteorder", kLongestWord) != "little") {
      fail("its tensors are not little-endian");
    }
    const Json& signature = program_.at("graph_module").at("signature");
    for (const Json& input : signature.at("input_specs")) read_input(input);

    Weights weights = load_weights(archive_, weights_);
    model_.body = read_block(graph(), program_.at("range_constraints"), weights.tied);
    model_.body.arguments = std::move(arguments_);
    model_.body.stored = std::move(weights.stored);
    captured::for_each_call(model_.body, [](const captured::Call& call) {
      // Only the package's own tracer writes these, and their lowerings rely on it.
      if (call.target.starts_with("higher_order.tensmith_"))
        fail("a file cannot call ", call.target);
    });
    make_literals_of_zero_points(model_.body);
    absl::flat_hash_map<std::string, std::string> names;
    for (const Weight& weight : weights_) names[weight.value_name] = weight.name;
    for (auto& [name, value_name] : value_names_) {
      if (!weights.tied.contains(value_name)) continue;
      value_name = weights.tied.at(value_name);
      model_.tied_names[name] = names.at(value_name);
    }

    const std::vector<captured::Argument> results = std::exchange(model_.body.results, {});
    const Json& outputs = signature.at("output_specs");
    if (outputs.size() != results.size()) fail("its signature does not match its graph");
    for (size_t i = 0; i < results.size(); ++i) read_output(outputs.at(i), results[i]);

    model_.guards = read_guards(program_.value("guards_code", std::vector<std::string>()),
                                user_inputs_, example_);
    return std::move(model_);
  }

 private:
  const Json& graph() const { return program_.at("graph_module").at("graph"); }

  void read_input(const Json& spec) {
    const auto [kind, input] = read_union(spec);
    if (kind == "user_input") {
      read_user_input(input.at("arg"));
    } else if (kind == "constant_input") {
      UserInput& constant = user_inputs_.emplace_back(UserInput{input.at("name")});
      const auto [tag, value] = read_union(input.at("value"));
      if (tag == "as_int") constant.integer = value.get<int64_t>();
    } else if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
      read_weight(kind, input);
    } else if (kind == "custom_obj") {
      fail("the object '", input.at("custom_obj_name").get<std::string>(),
           "' is pickled, and tensmith never unpickles");
    } else {
      fail("it has an input of the unsupported kind '", kind, "'");
    }
  }

  void read_weight(const std::string& kind, const Json& input) {
    // A buffer that is not persistent lies among the constants.
    const bool in_state_dict = kind != "tensor_constant" && input.value("persistent", true);
    Weight weight{.value_name = input.at("arg").at("name"),
                  .name = input.at(kind + "_name"),
                  .is_replaceable = kind != "tensor_constant"};
    weight.view = read_view(in_state_dict ? "weights" : "constants", weight.name);
    const Json& meta = graph().at("tensor_values").at(weight.value_name);
    const Type stored{weight.view.dtype, to_exprs(weight.view.sizes)};
    const Type expected{read_dtype(meta, weight.name),
                        to_exprs(read_static_sizes(meta.at("sizes")))};
    if (stored != expected) {
      fail("the tensor '", weight.name, "' is stored as ", to_string(stored),
           ", but its graph expects ", to_string(expected));
    }
    weight.is_trainable = kind == "parameter" && meta.value("requires_grad", false);
    value_names_[weight.name] = weight.value_name;
    if (!in_state_dict) model_.unsaved_names.push_back(weight.name);
    weights_.push_back(std::move(weight));
  }

  void read_user_input(const Json& argument) {
    const auto [tag, value] = read_union(argument);
    UserInput& input = user_inputs_.emplace_back();
    Type type{DType::i64};
    if (tag == "as_tensor") {
      input.name = value.at("name");
      const Json& meta = graph().at("tensor_values").at(input.name);
      for (const Json& size : meta.at("sizes")) {
        input.sizes.push_back(read_input_size(size, input.name));
        if (input.sizes.back().bounds().high < 0) fail("'", input.name, "' has a negative size");
      }
      type = {read_dtype(meta, input.name), input.sizes};
    } else if (tag == "as_sym_int") {
      input.name = value.at("as_name");
      input.integer = read_input_size(graph().at("sym_int_values").at(input.name), input.name);
      model_.integer_inputs[input.name] = *input.integer;
    } else {
      fail("it has an input of the unsupported kind '", tag, "'");
    }
    if (std::ranges::find(arguments_, input.name) != arguments_.end()) {
      fail("two of its inputs are named '", input.name, "'");
    }
    arguments_.push_back(input.name);
    model_.input_types.push_back(std::move(type));
  }

  Expr read_input_size(const Json& size, const std::string& input) {
    const auto [tag, value] = read_union(size);
    if (tag == "as_int") return value.get<int64_t>();
    const std::string text = value.at("expr_str");
    const std::optional<Expr> parsed = parse_size(text, [&](const std::string& name) {
      // PyTorch records 2 for a size without a minimum, and itself lets 0 and 1 pass.
      Bounds bounds = read_range(program_.at("range_constraints"), name);
      if (bounds.low <= 2) bounds.low = 0;
      if (bounds.high < 0) fail("the range of the size ", name, " is negative");
      return Expr::symbol(name, bounds);
    });
    if (!parsed) fail("the input '", input, "' has the unsupported size ", text);
    if (const auto hint = value.find("hint"); hint != value.end() && !hint->is_null()) {
      note_example(*parsed, hint->at("as_int").get<int64_t>());
    }
    return *parsed;
  }

  // A derived size is `a * symbol + b`.
  void note_example(const Expr& size, int64_t example) {
    for (const Expr& symbol : symbols_of(size)) {
      const std::optional<Expr> stride = stride_along(size, symbol);
      if (!stride) continue;
      const Expr value = floor_div(example - (size - symbol * *stride), *stride);
      if (value.is_constant()) example_.try_emplace(symbol, value);
    }
  }

  StorageView read_view(const std::string& folder, const std::string& name) {
    Json& index = indices_[folder];
    if (index.is_null()) {
      index = read_json(archive_, concat("data/", folder, "/", name_, "_", folder, "_config.json"));
    }
    const Json& payload = index.at("config").at(name);
    if (payload.at("use_pickle").get<bool>()) {
      fail("the tensor '", name, "' is pickled, and tensmith never unpickles; turn tensor ",
           "subclasses into plain tensors before exporting");
    }
    const Json& meta = payload.at("tensor_meta");
    return {.entry = concat("data/", folder, "/", payload.at("path_name").get<std::string>()),
            .dtype = read_dtype(meta, name),
            .sizes = read_static_sizes(meta.at("sizes")),
            .strides = read_static_sizes(meta.at("strides")),
            .offset = meta.at("storage_offset").at("as_int")};
  }

  void read_output(const Json& spec, const captured::Argument& result) {
    const auto [kind, output] = read_union(spec);
    if (kind.ends_with("_mutation")) {
      const std::string name = output.at(kind.substr(0, kind.rfind('_')) + "_name");
      const auto* value = std::get_if<captured::Reference>(&result.value);
      const bool is_input = kind == "user_input_mutation";
      if (value == nullptr || (!is_input && !value_names_.contains(name))) {
        fail("its signature does not match its graph");
      }
      model_.mutations.push_back({is_input ? name : value_names_.at(name), value->name});
    } else if (!std::holds_alternative<std::monostate>(result.value) &&
               !std::holds_alternative<std::string>(result.value)) {
      model_.output_names.push_back(concat("output_", model_.body.results.size()));
      model_.body.results.push_back(result);
    }
  }

  Archive& archive_;
  const std::string name_;
  const Json program_;
  std::map<std::string, Json> indices_;  // of the stored tensors, by folder

  captured::Model model_;
  std::vector<std::string> arguments_;
  std::vector<UserInput> user_inputs_;
  Substitution example_;
  std::vector<Weight> weights_;
  absl::flat_hash_map<std::string, std::string> value_names_;  // of the weights, by their own
};

}  // namespace

captured::Model read_model(const captured::Source& source) {
  try {
    Archive archive(source);
    captured::Model model = ProgramReader(archive).read();
    model.file_name = source.name;
    return model;
  } catch (const Json::exception& error) {
    fail("cannot read ", source.name, ": its JSON is damaged, or does not follow the schema of ",
         "torch.export: ", error.what());
  } catch (const Error& error) {
    throw Error(error.kind(), concat("cannot read ", source.name, ": ", error.what()));
  }
}

}  // namespace tensmith::pt2
