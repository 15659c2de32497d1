// Gives each entry point the options that concern it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/entries/entry_graph.h"
#include "compiler/options.h"

namespace tensmith {

// Among several entry points, "NAME:" before an option keeps it to that one.
struct ScopedOption {
  ScopedOption(const std::string& option, const std::vector<EntryGraph>& entries);

  std::optional<size_t> entry;  // absent for an option that is meant for any
  std::string text;
};

// Applies --dim, --shape and --operator to each model that has the name. One of them must.
void apply_model_options(std::vector<EntryGraph>& entries, const CompileOptions& options);

}  // namespace tensmith
