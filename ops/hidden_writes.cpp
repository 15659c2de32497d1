#include "ops/hidden_writes.h"

#include <map>

namespace tensmith::ops {
namespace {

std::map<std::string_view, HiddenWritesRegistration::Take>& hidden_writers() {
  static std::map<std::string_view, HiddenWritesRegistration::Take> table;
  return table;
}

}  // namespace

HiddenWritesRegistration::HiddenWritesRegistration(
    Take take, std::initializer_list<const char*> targets) noexcept {
  for (const char* target : targets) hidden_writers().emplace(target, take);
}

std::vector<HiddenWrite> take_hidden_writes(Graph& graph, const Schema& schema,
                                            Arguments& arguments) {
  const auto found = hidden_writers().find(schema.target());
  if (found == hidden_writers().end()) return {};
  return found->second(graph, schema, arguments);
}

}  // namespace tensmith::ops
