#include "frontend/onnx/functions.h"

#include <algorithm>
#include <climits>
#include <ranges>
#include <utility>

#include "ir/error.h"
#include "ir/limits.h"

namespace tensmith::onnx {
namespace {

// The newest opset whose operator versions the lowerings have been checked against.
constexpr int kNewestOpset = 27;

const ::onnx::AttributeProto* attribute_named(const auto& attributes, const std::string& name) {
  const auto found = std::ranges::find(attributes, name, &::onnx::AttributeProto::name);
  return found == attributes.end() ? nullptr : &*found;
}

}  // namespace

std::string domain_of(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

Opsets::Opsets(const ::onnx::ModelProto& model) {
  // Files had no imports before IR version 3. Like ONNX Runtime, take the newest opset where a
  // later one imports only other domains.
  versions_[""] = model.ir_version() < 3 ? 1 : kNewestOpset;
  for (const auto& opset : model.opset_import()) add(opset);
}

Opsets::Opsets(Opsets of_model, const ::onnx::FunctionProto& function)
    : Opsets(std::move(of_model)) {
  for (const auto& opset : function.opset_import()) add(opset);
}

void Opsets::add(const ::onnx::OperatorSetIdProto& opset) {
  const std::string domain = domain_of(opset.domain());
  if (domain.empty() && (opset.version() < 1 || opset.version() > kNewestOpset)) {
    fail("opset ", opset.version(), " is not supported; export the model with opset ", kNewestOpset,
         " or an earlier one");
  }
  versions_[domain] = static_cast<int>(std::clamp<int64_t>(opset.version(), 1, INT_MAX));
}

int Opsets::version(const std::string& domain) const {
  const auto entry = versions_.find(domain_of(domain));
  return entry == versions_.end() ? 1 : entry->second;
}

FunctionTable::FunctionTable(const ::onnx::ModelProto& model) {
  for (const auto& function : model.functions()) {
    functions_[{domain_of(function.domain()), function.name(), function.overload()}] = &function;
  }
}

const ::onnx::FunctionProto* FunctionTable::find(const ::onnx::NodeProto& node) const {
  if (functions_.empty()) return nullptr;
  const auto entry =
      functions_.find(std::tuple(domain_of(node.domain()), node.op_type(), node.overload()));
  return entry == functions_.end() ? nullptr : entry->second;
}

int64_t FunctionTable::inlined_nodes(const ::onnx::FunctionProto& function, int depth) {
  const auto [entry, is_new] = sizes_.try_emplace(&function, 0);
  if (!is_new || depth > limits::kOnnxCallDepth) return entry->second;
  int64_t count = function.node_size();
  for (const auto& node : function.node()) {
    if (const auto* callee = find(node)) count += inlined_nodes(*callee, depth + 1);
  }
  return sizes_[&function] = std::min(count, limits::kInlinedNodes + 1);
}

const std::string* Context::find(const std::string& name) const {
  for (const auto& scope : std::views::reverse(scopes)) {
    if (const auto entry = scope.find(name); entry != scope.end()) return &entry->second;
  }
  return nullptr;
}

std::optional<BoundAttribute> bind_attribute(const ::onnx::AttributeProto& attribute,
                                             Context& context) {
  const std::string& name = attribute.ref_attr_name();
  if (name.empty()) return BoundAttribute{&attribute, &context};
  if (context.function == nullptr) fail("it refers to '", name, "' outside any function");
  if (const auto* given = attribute_named(context.call->attribute(), name)) {
    if (const auto bound = bind_attribute(*given, *context.caller)) return bound;
  }
  const auto* otherwise = attribute_named(context.function->attribute_proto(), name);
  return otherwise == nullptr ? std::nullopt : std::optional(BoundAttribute{otherwise, &context});
}

void check_call(const ::onnx::NodeProto& call, const ::onnx::FunctionProto& function,
                const Context& caller) {
  for (const Context* outer = &caller; outer != nullptr; outer = outer->caller) {
    if (outer->function == &function) fail("the function '", function.name(), "' is recursive");
  }
  if (call.input_size() > function.input_size()) {
    fail("the function '", function.name(), "' takes ", function.input_size(),
         " inputs, but is given ", call.input_size());
  }
  if (call.output_size() > function.output_size()) {
    fail("the function '", function.name(), "' has ", function.output_size(), " outputs, not ",
         call.output_size());
  }
}

}  // namespace tensmith::onnx
