// An entry point between its model and its program.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/entries/optional_inputs.h"
#include "frontend/captured.h"
#include "ir/error.h"

namespace tensmith {

// Where an entry point comes from, as the report tells it.
struct Provenance {
  std::string_view format = "graph";
  std::vector<std::string> dims, shapes;  // the options that apply to it
  ConstantInputs constant_inputs;
  // The library's name for each parameter that the model names differently.
  std::map<std::string, std::string> renamed_parameters;
  // Of a PyTorch model: each name of a parameter or buffer with the one that it is stored under,
  // and the names that its state_dict lacks.
  std::map<std::string, std::string> weight_names;
  std::vector<std::string> unsaved_names;
};

struct EntryGraph {
  std::string name = "main";
  Graph graph;
  Provenance provenance;
  // After importing, kept only if its optional inputs need entry points.
  std::optional<captured::Model> model;
};

// If there are several entry points, an Error from the action gains a line that names this one.
template <class Action>
void for_each_entry(std::vector<EntryGraph>& entries, Action action) {
  for (size_t i = 0; i < entries.size(); ++i) {
    try {
      action(entries[i], i);
    } catch (const Error& error) {
      if (entries.size() == 1) throw;
      throw Error(error.kind(),
                  concat(error.what(), "\n  in the entry point '", entries[i].name, "'"));
    }
  }
}

}  // namespace tensmith
