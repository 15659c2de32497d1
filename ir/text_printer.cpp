// Writes the text form, which docs/ir.md describes.
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_join.h>

#include <array>
#include <charconv>
#include <cstring>

#include "ir/element.h"
#include "ir/error.h"
#include "ir/known_values.h"
#include "ir/pairs.h"
#include "ir/text.h"
#include "ir/text_scanner.h"

namespace tensmith {
namespace {

template <class Number>
std::string shortest(Number value) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr};
}

// The fewest digits that give the same value again, once rounded to the type.
std::string print_float(double value, DType dtype) {
  if (dtype != DType::f64) {
    std::string text = shortest(static_cast<float>(value));
    if (convert_element(Scanner(text).real(), dtype) == Element(value)) return text;
  }
  return shortest(value);
}

std::string print_elements(const TensorData& tensor) {
  const TensorData data = as_pairs(tensor);
  std::string text = "[";
  int64_t count = data.element_count();
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) text += ", ";
    if (is_float(data.dtype)) {
      text += print_float(std::get<double>(data.at(i)), data.dtype);
    } else {
      int64_t bits = std::get<int64_t>(data.at(i));
      text += data.dtype == DType::u64 ? concat(static_cast<uint64_t>(bits)) : concat(bits);
    }
  }
  return text + "]";
}

// In brackets, where it would otherwise read as a string, a float or an element type.
std::string print_expr_attribute(const Expr& expr) {
  std::string text = to_string(expr);
  Scanner in(text);
  bool ambiguous = in.sees("\"") || in.sees_float() || parse_dtype(in.next_word());
  return ambiguous ? concat("(", text, ")") : text;
}

std::string print_declaration(const Expr& symbol) {
  Bounds bounds = symbol.bounds();
  return concat("symbol ", to_string(symbol), " in ",
                bounds.low == Bounds{}.low ? "" : concat(bounds.low), "..",
                bounds.high == Bounds{}.high ? "" : concat(bounds.high), "\n");
}

class Printer {
 public:
  Printer(const Graph& graph, const PrintOptions& options) : graph_(graph), options_(options) {}

  std::string print() {
    const Region& body = graph_.body();
    const auto& [inputs, outputs] = graph_.signature();
    for (Value argument : body.arguments) print_input(inputs[argument.index], argument);
    for (const Node* node : body.nodes) print_node(*node, "");
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto& [name, update, holds_pairs, narrow_type] = outputs[i];
      text_ +=
          concat("output ", quote(name), " = ", use(body.results[i]), holds_pairs ? " pairs" : "");
      if (narrow_type) text_ += concat(" as ", to_string(*narrow_type));
      if (update) {
        bool exists = *update >= 0 && *update < std::ssize(inputs);
        text_ += concat(" updates ", use(exists ? body.arguments[*update] : Value{}));
      }
      text_ += "\n";
    }
    return declarations_ + text_;
  }

 private:
  void declare_symbols(std::span<const Expr> exprs) {
    for (const Expr& expr : exprs) {
      if (expr.is_constant() || !seen_.insert(expr).second) continue;
      if (expr.kind() == Expr::Kind::symbol) declarations_ += print_declaration(expr);
      declare_symbols(expr.operands());
    }
  }

  // An invalid graph still prints, since that is when one wants to read it.
  std::string use(Value value) const {
    auto found = names_.find(value);
    return found == names_.end() ? "%?" : found->second;
  }

  std::string use(const Values& values) const {
    std::string text;
    for (Value value : values) text += concat(text.empty() ? " " : ", ", use(value));
    return text;
  }

  std::string type_of(Value value) {
    declare_symbols(value.shape());
    return concat(": ", to_string(value.type()));
  }

  const std::string& number(Value value) { return names_[value] = concat("%", next_number_++); }

  std::string define(const Values& values) {
    std::string text;
    for (Value value : values)
      text += concat(text.empty() ? "" : ", ", number(value), type_of(value));
    return text;
  }

  bool shows(const TensorData& data) const {
    if (data.element_count() <= kMaxSymbolicElements) return true;
    // Zeros need no list, and a short text can stand for gigabytes of them.
    const std::byte* bytes = data.bytes.get();
    return options_.weights &&
           (bytes[0] != std::byte{0} || std::memcmp(bytes, bytes + 1, data.byte_size() - 1) != 0);
  }

  void print_input(const Input& input, Value value) {
    text_ += input.initial_state ? "state " : "input ";
    if (is_identifier(input.name)) {
      names_[value] = concat("%", input.name);
      text_ += names_[value];
    } else {
      text_ += concat(number(value), " ", quote(input.name));
    }
    text_ += concat(type_of(value), input.holds_pairs ? " pairs" : "");
    if (input.narrow_type) text_ += concat(" as ", to_string(*input.narrow_type));
    if (input.initial_state && shows(*input.initial_state)) {
      text_ += concat(" = ", print_elements(*input.initial_state));
    }
    text_ += "\n";
  }

  std::string print_attribute(const Node& node, const Attribute& attribute) {
    declare_symbols(exprs_in(attribute));
    if (const auto* expr = std::get_if<Expr>(&attribute)) return print_expr_attribute(*expr);
    if (const auto* exprs = std::get_if<Exprs>(&attribute)) return to_string(*exprs);
    if (const auto* text = std::get_if<std::string>(&attribute)) return quote(*text);
    if (const auto* dtype = std::get_if<DType>(&attribute)) return to_string(*dtype);
    if (const auto* real = std::get_if<double>(&attribute)) {
      std::string text =
          print_float(*real, node.prim == Prim::constant ? node.types[0].dtype : DType::f64);
      return Scanner(text).sees_float() ? text : text + ".0";
    }
    const auto& data = std::get<TensorData>(attribute);
    bool shown = (options_.weights || node.prim != Prim::parameter) && shows(data);
    return concat(to_string(data.type()), shown ? " " + print_elements(data) : "");
  }

  void print_node(const Node& node, const std::string& indent) {
    text_ += indent;
    if (!node.types.empty()) text_ += define(node.results()) + " = ";
    text_ += concat(name_of(node.prim), use(node.operands));
    std::vector<std::string> entries;
    for (const auto& [name, attribute] : node.attributes.entries()) {
      entries.push_back(concat(is_identifier(name) ? name : quote(name), " = ",
                               print_attribute(node, attribute)));
    }
    if (!entries.empty()) text_ += concat(" {", absl::StrJoin(entries, ", "), "}");
    for (const Region& region : node.regions) {
      text_ += concat(" (", define(region.arguments), ") {\n");
      for (const Node* inner : region.nodes) print_node(*inner, indent + "  ");
      text_ += concat(indent, "  yield", use(region.results), "\n", indent, "}");
    }
    if (options_.origins && node.origin != nullptr) {
      text_ += concat(" @", quote(node.origin->node));
      if (!node.origin->detail.empty()) text_ += concat(" ", quote(node.origin->detail));
    }
    text_ += "\n";
  }

  const Graph& graph_;
  PrintOptions options_;
  std::string declarations_;
  std::string text_;
  absl::flat_hash_set<Expr> seen_;
  absl::flat_hash_map<Value, std::string> names_;
  int next_number_ = 0;
};

}  // namespace

std::string to_string(const Graph& graph, const PrintOptions& options) {
  return Printer(graph, options).print();
}

}  // namespace tensmith
