#include "frontend/captured.h"

#include <absl/strings/str_join.h>

#include "ir/error.h"

namespace tensmith::captured {
namespace {

using Visitor = absl::FunctionRef<void(const Call&)>;

void visit_blocks(const Argument& argument, Visitor visit) {
  if (const auto* block = std::get_if<std::shared_ptr<const Block>>(&argument.value)) {
    for_each_call(**block, visit);
  } else if (const auto* list = std::get_if<Argument::List>(&argument.value)) {
    for (const Argument& element : *list) visit_blocks(element, visit);
  }
}

std::string print_body(const Block& block, const std::string& indent);

struct ArgumentPrinter {
  std::string indent;

  std::string operator()(std::monostate /*none*/) const { return "None"; }
  std::string operator()(const Reference& reference) const { return "%" + reference.name; }
  std::string operator()(bool value) const { return value ? "True" : "False"; }
  std::string operator()(const Expr& value) const { return to_string(value); }
  std::string operator()(double value) const { return concat(value); }
  std::string operator()(std::complex<double> value) const {
    return concat("complex(", value.real(), ", ", value.imag(), ")");
  }
  std::string operator()(const std::string& text) const { return concat("'", text, "'"); }
  std::string operator()(DType dtype) const { return to_string(dtype); }
  std::string operator()(const TensorData& data) const { return to_string(data.type()); }
  std::string operator()(const Argument::List& list) const {
    return concat("[", absl::StrJoin(each(list), ", "), "]");
  }
  std::string operator()(const std::shared_ptr<const Block>& block) const {
    return concat("(", absl::StrJoin(block->arguments, ", "), ") {\n",
                  print_body(*block, indent + "  "), indent, "}");
  }

  std::vector<std::string> each(const Argument::List& list) const {
    std::vector<std::string> texts;
    texts.reserve(list.size());
    for (const Argument& element : list) texts.push_back(std::visit(*this, element.value));
    return texts;
  }
};

std::string print_body(const Block& block, const std::string& indent) {
  const ArgumentPrinter print{indent};
  std::string text;
  for (const Stored& stored : block.stored) {
    text +=
        concat(indent, "%", stored.name, " = ",
               stored.parameter_name.empty() ? "literal "
                                             : concat("parameter '", stored.parameter_name, "' "),
               to_string(stored.data.type()), "\n");
  }
  for (const Call& call : block.calls) {
    std::vector<std::string> arguments = print.each(call.arguments);
    for (const auto& [name, argument] : call.keywords) {
      arguments.push_back(concat(name, "=", std::visit(print, argument.value)));
    }
    text += indent;
    if (!call.results.empty()) text += concat("%", absl::StrJoin(call.results, ", %"), " = ");
    text += concat(call.target, "(", absl::StrJoin(arguments, ", "), ")\n");
  }
  return concat(text, indent, "return ", absl::StrJoin(print.each(block.results), ", "), "\n");
}

}  // namespace

void for_each_call(const Block& block, Visitor visit) {
  for (const Call& call : block.calls) {
    visit(call);
    for (const Argument& argument : call.arguments) visit_blocks(argument, visit);
    for (const auto& [name, argument] : call.keywords) visit_blocks(argument, visit);
  }
}

std::string to_string(const Model& model) {
  std::vector<std::string> inputs;
  inputs.reserve(model.input_types.size());
  for (size_t i = 0; i < model.input_types.size(); ++i) {
    inputs.push_back(concat("%", model.body.arguments[i], ": ", to_string(model.input_types[i])));
  }
  std::string text = concat("model(", absl::StrJoin(inputs, ", "), ") -> (",
                            absl::StrJoin(model.output_names, ", "), ") {\n");
  for (const Guard& guard : model.guards) {
    text += concat("  guard ", to_string(guard.condition), "\n");
  }
  text += print_body(model.body, "  ");
  for (const Mutation& mutation : model.mutations) {
    text += concat("  %", mutation.target, " <- %", mutation.value, "\n");
  }
  return text + "}\n";
}

}  // namespace tensmith::captured
