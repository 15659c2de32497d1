#include "tools/session.h"

#include <absl/strings/str_join.h>

#include <nlohmann/json.hpp>

#include "compiler/arrays/input_files.h"
#include "ir/error.h"
#include "ir/lists.h"
#include "ir/suggestion.h"
#include "runtime/dtypes.h"
#include "tools/printing.h"

namespace tensmith::tools {
namespace {

// The forms that take optional inputs are entry points too, but only the runtime chooses them.
int64_t find_entry(const TensmithModel* model, const std::string& name) {
  if (name.empty()) return 0;
  std::vector<std::string> names;
  while (const TensmithEntryInfo* entry = tensmith_entry(model, std::ssize(names))) {
    if (name == entry->name) return std::ssize(names);
    names.emplace_back(entry->name);
    if (tensmith_optional_input(model, 0) != nullptr) break;
  }
  fail("no entry point is named '", name, "'", did_you_mean(name, names), "; the model has ",
       absl::StrJoin(names, ", "));
}

}  // namespace

Session::Session(const Artifact& artifact, const std::vector<std::string>& assignments,
                 const std::string& entry)
    : loaded_(artifact.load()) {
  const TensmithModel* model = loaded_.model.get();
  entry_ = find_entry(model, entry);
  TensmithInstance* instance = nullptr;
  TensmithError error;
  if (tensmith_instance_create(model, &instance, &error) != TENSMITH_OK) fail(error.message);
  instance_.reset(instance);
  while (const auto* input = tensmith_input(model, entry_, std::ssize(inputs_))) {
    inputs_.push_back(input);
  }
  while (const auto* input = tensmith_optional_input(model, std::ssize(optional_inputs_))) {
    optional_inputs_.push_back(input);
  }
  outputs_.resize(tensmith_entry(model, entry_)->output_count);

  for (const std::string& assignment :
       expand_archives(assignments, joined(inputs_, optional_inputs_))) {
    const auto [position, path] = match(assignment);
    if (position < inputs_.size()) continue;
    const size_t index = position - inputs_.size();
    if (index >= optional_values_.size()) optional_values_.resize(index + 1);
    if (optional_values_[index]) fail("input '", optional_inputs_[index]->name, "' is given twice");
    optional_values_[index] = read_input(path, *optional_inputs_[index], position);
  }
}

const TensmithTensorInfo& Session::output(size_t position) const {
  return *tensmith_output(model(), entry_, static_cast<int64_t>(position));
}

std::string Session::describe_inputs() const {
  if (inputs_.empty()) return "no inputs";
  return absl::StrJoin(inputs_, ", ", [](std::string* text, const TensmithTensorInfo* input) {
    *text += concat(input->name, ": ", runtime::dtype_name(input->dtype), "[",
                    absl::StrJoin(input->size_texts, input->size_texts + input->rank, ", ",
                                  absl::AlphaNumFormatter()),
                    "]");
  });
}

std::string Session::describe_unknown_input(const std::string& name) const {
  std::vector<std::string> names;
  for (const auto* input : joined(inputs_, optional_inputs_)) names.emplace_back(input->name);
  return concat("no input is named '", name, "'", did_you_mean(name, names), "; the model takes ",
                describe_inputs());
}

std::pair<size_t, std::string> Session::match(const std::string& assignment) const {
  // Both a name and a path may hold '=', so the longest name that fits counts.
  size_t position = 0;
  size_t path_start = 0;
  for (size_t i = 0; i < inputs_.size() + optional_inputs_.size(); ++i) {
    const auto* input = i < inputs_.size() ? inputs_[i] : optional_inputs_[i - inputs_.size()];
    const std::string start = concat(input->name, "=");
    if (start.size() <= path_start || !assignment.starts_with(start)) continue;
    position = i;
    path_start = start.size();
  }
  if (path_start > 0) return {position, assignment.substr(path_start)};

  const std::string name = assignment.substr(0, assignment.find('='));
  const Json report = Json::parse(tensmith_report(model()));
  const Json constants = (entry_ == 0 ? report : report.at("entries").at(entry_))
                             .value("constant_inputs", Json::object());
  if (constants.contains(name)) {
    fail("input '", name, "' was compiled as a constant: ", constants[name].get<std::string>());
  }
  fail(describe_unknown_input(name));
}

std::vector<std::optional<Array>> Session::read_inputs(
    const std::vector<std::string>& assignments) const {
  std::vector<std::optional<Array>> arrays(inputs_.size());
  for (const std::string& assignment :
       expand_archives(assignments, joined(inputs_, optional_inputs_))) {
    const auto [position, path] = match(assignment);
    if (position >= inputs_.size()) continue;
    if (arrays[position]) fail("input '", inputs_[position]->name, "' is given twice");
    arrays[position] = read_input(path, *inputs_[position], position);
  }
  return arrays;
}

void Session::replace_weights(const std::vector<std::string>& paths, bool are_partial) {
  std::vector<const char*> texts;
  texts.reserve(paths.size());
  for (const std::string& path : paths) texts.push_back(path.c_str());
  TensmithWeightFiles files = {sizeof files, texts.data(), std::ssize(texts)};
  if (are_partial) files.flags = TENSMITH_ALLOW_MISSING;
  const TensmithModel* derived = nullptr;
  TensmithError error;
  TensmithStatus status =
      tensmith_model_derive_from_files(model(), &files, nullptr, &derived, &error);
  if (status == TENSMITH_OK) status = tensmith_instance_switch(instance(), derived, &error);
  tensmith_model_release(derived);
  if (status != TENSMITH_OK) fail(error.message);
}

std::span<const TensmithTensor> Session::call(std::span<const TensmithTensor> inputs,
                                              const TensmithContext* context) {
  if (!optional_values_.empty()) {
    all_inputs_.assign(inputs.begin(), inputs.end());
    for (const std::optional<Array>& value : optional_values_) {
      all_inputs_.push_back(value ? value->view() : TensmithTensor{});
    }
    inputs = all_inputs_;
  }
  TensmithError error;
  if (tensmith_call(instance(), entry_, inputs.data(), std::ssize(inputs), outputs_.data(),
                    std::ssize(outputs_), context, &error) != TENSMITH_OK) {
    fail(error.message);
  }
  return outputs_;
}

}  // namespace tensmith::tools
