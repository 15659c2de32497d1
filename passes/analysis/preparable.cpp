#include "passes/analysis/preparable.h"

#include <algorithm>

#include "ir/graph_queries.h"
#include "passes/builders/tile_transform.h"

namespace tensmith {
namespace {

// A result may be this large whatever its operands, or else half as large again as they are.
constexpr int64_t kSmallBytes = 256 << 10;
// A kernel finds an element of a `sizes` node by testing each position, so a longer one is stored.
constexpr int64_t kMaxInlinedSizes = 16;

bool is_lazy(Prim prim) { return has_trait(prim, trait::view) || prim == Prim::pad; }

}  // namespace

Preparable::Preparable(const Graph& graph) : facts_(graph.node_count()) {
  analyze(graph.body(), false);
}

bool Preparable::is_early(Value value) const {
  const Facts& facts = facts_[value.node->id];
  return facts.compact && facts.reads_stored;
}

bool Preparable::is_dense(Value value) const {
  return is_early(value) && value.type().element_count() == facts_[value.node->id].elements;
}

bool Preparable::is_prepared(Value value) const {
  return is_early(value) && !is_stored(*value.node) && !is_lazy(value.node->prim);
}

void Preparable::analyze(const Region& region, bool nested) {
  for (const Node* node : region.nodes) {
    for (const Region& inner : node->regions) analyze(inner, true);
    facts_[node->id] = facts_of(*node, nested);
  }
}

Preparable::Facts Preparable::facts_of(const Node& node, bool nested) const {
  const bool transforms = is_tile_transform(node);
  if (node.types.size() != 1 || (!node.regions.empty() && !transforms) ||
      has_trait(node.prim, trait::opaque) || has_symbols(node.attributes)) {
    return {};
  }
  // A bad index in a branch that never runs must not fail the preparation.
  if (nested && (node.prim == Prim::gather || node.prim == Prim::scatter)) return {};
  Facts facts{.fixed = true, .compact = true, .reads_stored = is_stored(node)};
  int64_t operand_bytes = 0;
  for (Value operand : node.operands) {
    const Facts& known = facts_[operand.node->id];
    if (!known.fixed) return {};
    facts.compact &= known.compact;
    facts.reads_stored |= known.reads_stored;
    operand_bytes += known.compact ? known.bytes : 0;
  }
  facts.elements = node.types[0].element_count().constant();
  facts.bytes = node.types[0].byte_size().constant();
  facts.reads_stored |= node.prim == Prim::sizes && facts.elements > kMaxInlinedSizes;
  if (is_lazy(node.prim)) {
    const Facts& viewed = facts_[node.operands[0].node->id];
    facts.elements = std::min(facts.elements, viewed.elements);
    facts.bytes = std::min(facts.bytes, viewed.bytes);
  } else if (node.prim == Prim::clone) {
    facts.compact = true;  // it asks for the memory
  } else if (node.prim == Prim::unpack) {
    facts.compact = false;
  } else if (!is_stored(node) && !transforms) {
    facts.compact &= facts.bytes <= std::max(kSmallBytes, operand_bytes + operand_bytes / 2);
  }
  return facts;
}

}  // namespace tensmith
