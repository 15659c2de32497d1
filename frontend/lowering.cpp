#include "frontend/lowering.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>

#include <map>
#include <span>

#include "ir/builder.h"
#include "ops/impossible_sizes.h"

namespace tensmith {
namespace {

// An Error that already says where it arose.
struct Located {};
template <class Base>
struct LocatedError : Base, Located {
  using Base::Base;
};

constexpr size_t kMaxListedNodes = 5;

}  // namespace

void lower_at(Graph& graph, const captured::Model& model, const captured::Call& call,
              absl::FunctionRef<void()> lower) {
  const OriginRef outer = graph.origin();
  graph.set_origin(call.origin);
  const absl::Cleanup restore = [&] { graph.set_origin(outer); };
  const auto located = [&](const Error& error) {
    const std::string place = call.origin ? to_string(call.origin) : "a call to " + call.target;
    return concat(error.what(), "\n  in ", place, " of ", model.file_name);
  };
  try {
    lower();
  } catch (const Located&) {
    throw;
  } catch (const ops::ImpossibleSizes& error) {
    throw LocatedError<ops::ImpossibleSizes>(located(error));
  } catch (const Error& error) {
    throw LocatedError<Error>(error.kind(), located(error));
  }
}

void require_supported(const captured::Model& model,
                       absl::FunctionRef<bool(const captured::Call&)> is_supported) {
  std::map<std::string, std::vector<std::string>> nodes;
  captured::for_each_call(model.body, [&](const captured::Call& call) {
    if (is_supported(call)) return;
    nodes[call.target].push_back(call.origin ? to_string(call.origin) : "an unnamed node");
  });
  if (nodes.empty()) return;

  std::string message = concat(model.file_name, " uses ", nodes.size(), " unsupported operator",
                               nodes.size() == 1 ? ":" : "s:");
  for (const auto& [target, places] : nodes) {
    const size_t listed = std::min(places.size(), kMaxListedNodes);
    message +=
        concat("\n  ", target, ", in ", absl::StrJoin(std::span(places).first(listed), ", "));
    if (listed < places.size()) message += concat(" and ", places.size() - listed, " more");
  }
  fail(message);
}

Value lower_stored(Graph& graph, const captured::Stored& stored) {
  if (stored.parameter_name.empty()) return prims::literal(graph, stored.data);
  return prims::parameter(graph, stored.parameter_name, stored.data);
}

}  // namespace tensmith
