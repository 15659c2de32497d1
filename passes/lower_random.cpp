#include "passes/lower_random.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/graph_queries.h"
#include "ir/rewrite.h"
#include "passes/expand_composites.h"

namespace tensmith {
namespace {

bool draws(const Node& node) { return node.prim == Prim::random_state; }

}  // namespace

Graph lower_random(const Graph& graph) {
  if (!any_node(graph.body(), draws)) return remove_dead_code(graph);
  const std::vector<Input>& inputs = graph.signature().inputs;
  if (std::ranges::find(inputs, kRandomState, &Input::name) != inputs.end()) {
    fail("the name '", kRandomState, "' is reserved for the state of the random numbers");
  }
  const int position = static_cast<int>(inputs.size());
  Graph result = rewrite(expand_composites(graph),
                         [&](Graph& target, const Node& node, const Values& /*operands*/,
                             const std::vector<Region>& /*regions*/) -> std::optional<Values> {
                           if (!draws(node)) return std::nullopt;
                           if (std::ssize(target.body().arguments) == position) {
                             target.add_input({kRandomState, TensorData::zeros(DType::i64, {2})},
                                              node.types[0]);
                           }
                           return Values{target.body().arguments[position]};
                         });
  if (std::ssize(result.body().arguments) > position) {  // else every draw was dead code
    const Value state = result.body().arguments[position];
    result.add_output({kRandomState, position},
                      prims::apply(Prim::add, {state, prims::iota(result, 2)}));
  }
  return result;
}

}  // namespace tensmith
