#include "frontend/pt2/traced.h"

#include <absl/strings/escaping.h>

#include <nlohmann/json.hpp>

#include "frontend/pt2/blocks.h"
#include "frontend/pt2/size_text.h"
#include "ir/error.h"

namespace tensmith::pt2 {
namespace {

class TracedReader {
 public:
  explicit TracedReader(std::string_view text) : json_(Json::parse(text)) {}

  captured::Model read() {
    captured::Model model{.file_name = "the traced graph",
                          .body = read_block(json_.at("graph"), json_.at("range_constraints"), {})};
    captured::Block& body = model.body;
    for (const std::string& name : body.arguments) model.input_types.push_back(type_of(name));
    for (const auto& [name, text] : json_.at("integers").items()) {
      model.integer_inputs[name] = size(text);
    }
    for (const std::string name : json_.at("parameters")) {
      body.stored.push_back({.name = name, .parameter_name = name, .data = without_data(name)});
    }
    for (const auto& [name, digits] : json_.at("literals").items()) {
      body.stored.push_back({.name = name, .data = literal(name, digits)});
    }
    for (const auto& [name, text] : json_.at("sizes").items()) formulas_[name] = size(text);
    for (captured::Call& call : body.calls) {
      for (captured::Argument& argument : call.arguments) insert_formulas(argument);
      for (auto& [name, argument] : call.keywords) insert_formulas(argument);
    }
    for (size_t i = 0; i < body.results.size(); ++i) {
      model.output_names.push_back(concat("output_", i));
    }
    return model;
  }

 private:
  Expr size(const std::string& text) const {
    const std::optional<Expr> parsed = parse_size(text, [&](const std::string& name) {
      return Expr::symbol(name, read_range(json_.at("range_constraints"), name));
    });
    if (!parsed) bug("a traced graph has the unreadable size ", text);
    return *parsed;
  }

  Type type_of(const std::string& name) const {
    const Json& meta = json_.at("graph").at("tensor_values").at(name);
    Type type{read_dtype(meta, name)};
    for (const Json& entry : meta.at("sizes")) {
      const auto [tag, value] = read_union(entry);
      type.shape.push_back(tag == "as_int" ? value.get<int64_t>() : size(value.at("expr_str")));
    }
    return type;
  }

  TensorData without_data(const std::string& name) const {
    const Type type = type_of(name);
    TensorData data{type.dtype};
    for (const Expr& extent : type.shape) data.sizes.push_back(extent.constant());
    return data;
  }

  TensorData literal(const std::string& name, const std::string& digits) const {
    TensorData data = without_data(name);
    const auto bytes = std::make_shared<const std::string>(absl::HexStringToBytes(digits));
    if (std::ssize(*bytes) != data.byte_size()) bug("the literal '", name, "' has the wrong size");
    data.bytes = {bytes, reinterpret_cast<const std::byte*>(bytes->data())};
    return data;
  }

  void insert_formulas(captured::Argument& argument) const {
    if (auto* list = std::get_if<captured::Argument::List>(&argument.value)) {
      for (captured::Argument& element : *list) insert_formulas(element);
    } else if (const auto* reference = std::get_if<captured::Reference>(&argument.value)) {
      const auto formula = formulas_.find(reference->name);
      if (formula != formulas_.end()) argument.value = formula->second;
    }
  }

  const Json json_;
  absl::flat_hash_map<std::string, Expr> formulas_;
};

}  // namespace

captured::Model read_traced(std::string_view text) {
  try {
    return TracedReader(text).read();
  } catch (const Json::exception& error) {
    bug("a traced graph is malformed: ", error.what());
  }
}

}  // namespace tensmith::pt2
