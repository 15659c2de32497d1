// What the lowerings of all dialects share: scopes of names, and errors that say where they arose.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <string>
#include <vector>

#include "frontend/captured.h"
#include "ir/error.h"

namespace tensmith {

// The names of nested blocks. An inner definition hides an outer one until its block ends.
template <class Meaning>
class Scopes {
 public:
  void open() { scopes_.emplace_back(); }
  void close() { scopes_.pop_back(); }
  void define(const std::string& name, Meaning meaning) {
    scopes_.back().insert_or_assign(name, std::move(meaning));
  }
  Meaning find(const std::string& name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (auto entry = scope->find(name); entry != scope->end()) return entry->second;
    }
    fail("the value '", name, "' is used before anything defines it");
  }

 private:
  std::vector<absl::flat_hash_map<std::string, Meaning>> scopes_;
};

// Runs `lower` with the graph's origin set to the call's. An Error from it gains the line
// "in node 'NAME' of FILE", for the innermost call alone.
void lower_at(Graph& graph, const captured::Model& model, const captured::Call& call,
              absl::FunctionRef<void()> lower);

// Lists every unsupported operator with its nodes, those of nested blocks included, in one Error.
void require_supported(const captured::Model& model,
                       absl::FunctionRef<bool(const captured::Call&)> is_supported);

// A parameter, or a literal when the tensor has no parameter name.
Value lower_stored(Graph& graph, const captured::Stored& stored);

}  // namespace tensmith
