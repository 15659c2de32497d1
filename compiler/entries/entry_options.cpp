#include "compiler/entries/entry_options.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "frontend/import.h"
#include "ir/lists.h"
#include "ir/suggestion.h"

namespace tensmith {
namespace {

using Options = std::vector<std::string>;

bool has_input(const captured::Model& model, const std::string& name) {
  return std::ranges::count(model.body.arguments, name) > 0;
}

Options input_names(const captured::Model& model) { return model.body.arguments; }

bool has_size(const captured::Model& model, const std::string& name) {
  if (std::ranges::count(size_names(model), name) > 0) return true;
  // An input without a rank gets sizes such as INPUT_dim0 from --shape.
  const bool is_to_come =
      std::ranges::count(model.unranked_inputs, name.substr(0, name.rfind("_dim"))) > 0;
  return is_to_come || model.unknown_sizes.contains(name) ||
         (name.find('.') != std::string::npos && has_input(model, name.substr(0, name.rfind('.'))));
}

std::string describe_inputs(const EntryGraph& entry) {
  std::vector<std::string> inputs;
  inputs.reserve(entry.model->input_types.size());
  for (size_t i = 0; i < entry.model->input_types.size(); ++i) {
    inputs.push_back(
        concat(entry.model->body.arguments[i], ": ", to_string(entry.model->input_types[i])));
  }
  return concat("\n  ", entry.name, " takes (", absl::StrJoin(inputs, ", "), ")");
}

struct SizeFlag {
  const char* name;
  const char* subject;
  bool (*is_in)(const captured::Model&, const std::string&);
  Options (*names_in)(const captured::Model&);
  Options Provenance::* chosen;
};

void hand_out(const SizeFlag& flag, const Options& options, std::vector<EntryGraph>& entries) {
  for (const std::string& option : options) {
    const ScopedOption scoped(option, entries);
    const std::string name = scoped.text.substr(0, scoped.text.rfind('='));
    bool is_taken = false;
    for (size_t i = 0; i < entries.size(); ++i) {
      if (scoped.entry ? scoped.entry != i : !flag.is_in(*entries[i].model, name)) continue;
      (entries[i].provenance.*flag.chosen).push_back(scoped.text);
      is_taken = true;
    }
    if (is_taken) continue;
    std::string inputs;
    Options names;
    for (const EntryGraph& entry : entries) {
      inputs += describe_inputs(entry);
      names = joined(names, flag.names_in(*entry.model));
    }
    fail(flag.name, " ", option, ": no entry point has ", flag.subject, " named '", name, "'",
         did_you_mean(name, names), inputs);
  }
}

void choose_user_function(const std::string& option, std::vector<EntryGraph>& entries) {
  size_t refusals = 0;
  for (EntryGraph& entry : entries) {
    try {
      choose_user_functions(*entry.model, {option});
    } catch (const Error&) {
      if (++refusals == entries.size()) throw;
    }
  }
}

}  // namespace

ScopedOption::ScopedOption(const std::string& option, const std::vector<EntryGraph>& entries)
    : text(option) {
  if (entries.size() == 1) {
    entry = 0;
    return;
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!option.starts_with(entries[i].name + ":")) continue;
    entry = i;
    text = option.substr(entries[i].name.size() + 1);
  }
}

void apply_model_options(std::vector<EntryGraph>& entries, const CompileOptions& options) {
  hand_out({"--dim", "a size", has_size, size_names, &Provenance::dims}, options.dims, entries);
  hand_out({"--shape", "an input", has_input, input_names, &Provenance::shapes}, options.shapes,
           entries);
  for_each_entry(entries, [](EntryGraph& entry, size_t) {
    choose_sizes(*entry.model, {.dims = entry.provenance.dims, .shapes = entry.provenance.shapes});
  });
  for (const std::string& option : options.operators) choose_user_function(option, entries);
}

}  // namespace tensmith
