#include "passes/fusion/loop_turns.h"

#include <algorithm>

#include "ir/known_values.h"

namespace tensmith::fusion {
namespace {

bool adds_one(Value next, Value counter) {
  if (next.node->prim != Prim::add) return false;
  const Values& terms = next.node->operands;
  const auto is_one = [](Value x) { return splat_value(x) == Element(int64_t{1}); };
  return (terms[0] == counter && is_one(terms[1])) || (terms[1] == counter && is_one(terms[0]));
}

}  // namespace

std::optional<Expr> known_turns(const Node& loop) {
  const Region& test = loop.regions[0];
  const Region& step = loop.regions[1];
  const Node& less = *test.results[0].node;
  const bool only_compares = std::ranges::all_of(test.nodes, [&](const Node* node) {
    return node == &less || has_trait(node->prim, trait::source);
  });
  if (less.prim != Prim::lt || !only_compares || less.operands[0].dtype() != DType::i64) {
    return std::nullopt;
  }
  const auto counter = std::ranges::find(test.arguments, less.operands[0]);
  if (counter == test.arguments.end()) return std::nullopt;
  const auto position = counter - test.arguments.begin();
  const std::optional<Exprs> start = symbolic_values(loop.operands[position]);
  const std::optional<Exprs> end = symbolic_values(less.operands[1]);
  if (!start || !end || !provably_less_equal(0, start->front()) ||
      !adds_one(step.results[position], step.arguments[position])) {
    return std::nullopt;
  }
  return max(end->front(), start->front()) - start->front();
}

}  // namespace tensmith::fusion
