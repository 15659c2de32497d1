#include "passes/fusion/storage_plan.h"

#include <algorithm>

#include "ir/graph_queries.h"
#include "ir/kernel.h"
#include "passes/analysis/contraction.h"
#include "passes/analysis/view_index.h"
#include "passes/builders/tile_transform.h"

namespace tensmith::fusion {
namespace {

// These bound a kernel's size, and with it the recursion that builds its body.
constexpr int kMaxInlinedNodes = 160;
constexpr int kMaxDepth = 96;
// A function of indices alone is computed wherever it is needed, up to this many operations.
constexpr int kMaxFreeOps = 8;
// An inlined concatenation evaluates every part at every element.
constexpr size_t kMaxInlinedParts = 3;

bool is_view(const Node& node) { return has_trait(node.prim, trait::view); }

bool is_anchor(const Node& node) {
  return has_trait(node.prim, trait::reduction) || has_trait(node.prim, trait::contraction) ||
         is_tile_transform(node);
}

bool is_crop(const Node& node) {
  return node.prim == Prim::slice &&
         node.attributes.exprs("starts") == Exprs(node.types[0].rank()) &&
         node.attributes.ints("steps") == Ints(node.types[0].rank(), 1);
}

// The distance in memory between neighbours along the last axis of a chain of views.
std::optional<Expr> last_axis_stride(Value value) {
  if (value.type().element_count() == 0 || value.size(-1) == 1) return 1;
  int depth = 0;
  for (Value view = value; is_view(*view.node); view = view.node->operands[0]) {
    if (++depth > kMaxDepth / 2) return std::nullopt;
  }
  const Placement place(value);
  return stride_along(place.position, place.counter(-1));
}

// Read in place, a transposed term takes a new cache line at each step, and does so for each panel.
// A tile transform could only scatter its results.
bool is_worth_turning(const Node& matmul, const Expr& stride) {
  constexpr int64_t kFarElements = 64;
  constexpr int64_t kManyColumns = 192;
  return !is_tile_transform(*without_views(matmul.operands[0]).node) &&
         provably_less_equal(kFarElements, stride) &&
         provably_less_equal(kManyColumns, matmul.operands[1].size(-1));
}

}  // namespace

Values interleaved_parts(const Node& node) {
  if (node.prim != Prim::cat || node.operands.size() != 2) return {};
  const int64_t axis = node.attributes.integer("axis");
  for (Value operand : node.operands) {
    if (product(std::span(operand.shape()).subspan(axis)) != 1) return {};
  }
  const Values parts = {without_reshapes(node.operands[0]), without_reshapes(node.operands[1])};
  return parts[0].shape() == parts[1].shape() ? parts : node.operands;
}

StoragePlan::StoragePlan(const Region& body, const Preparable* preparable, bool turns_terms)
    : preparable_(preparable), turns_terms_(turns_terms) {
  survey(body);
  plan(body);
  recompute_cheap_values(body);
}

bool StoragePlan::is_root(const Node& node) const {
  const auto found = facts_.find(&node);
  return found != facts_.end() && found->second.root;
}

bool StoragePlan::is_in_memory(Value value) const {
  return is_given(*value.node) || is_root(*value.node);
}

bool StoragePlan::is_last_use_of_base(const Node& scatter) const {
  const Value base = scatter.operands[0];
  const Facts& facts = facts_.at(base.node);
  const bool has_buffer =
      base.node->prim == Prim::arguments || (base.node->prim == Prim::scatter && facts.root);
  return has_buffer && facts.region == facts_.at(&scatter).region && uses_.at(base) == 1;
}

StoragePlan::Anchor StoragePlan::anchor_of(const Node& root, int part) const {
  if (is_anchor(root)) return {.node = &root};
  const auto found = anchors_.find({&root, part});
  Anchor anchor{.node = found == anchors_.end() ? nullptr : found->second};
  for (const Node* at = anchor.node; at != nullptr && at != &root;) {
    const std::optional<Path>& path = facts_.at(at).path;
    at = path ? path->via : nullptr;
    if (at != nullptr) anchor.views.push_back(at);
  }
  return anchor;
}

bool StoragePlan::is_given(const Node& node) const {
  if (node.prim == Prim::arguments || is_stored(node)) return true;
  return preparable_ != nullptr && node.types.size() == 1 &&
         preparable_->is_prepared(node.result());
}

bool StoragePlan::is_free(const Node& node) {
  return is_view(node) || node.prim == Prim::pad || node.prim == Prim::unpack ||
         facts_[&node].index_ops > 0;
}

void StoragePlan::survey(const Region& region) {
  for (Value argument : region.arguments) facts_[argument.node].region = &region;
  for (const Node* node : region.nodes) {
    for (const Region& inner : node->regions) survey(inner);
    Facts& facts = facts_[node];
    facts.region = &region;
    const bool cheap =
        has_trait(node->prim, trait::elementwise) && !has_trait(node->prim, trait::costly);
    bool free =
        !is_given(*node) && (cheap || is_view(*node) || has_trait(node->prim, trait::source));
    int ops = is_view(*node) ? 0 : 1;
    for (Value operand : node->operands) {
      ++uses_[operand];
      const Facts& known = facts_[operand.node];
      free &= known.index_ops > 0;
      ops += known.index_ops;
    }
    if (free && ops <= kMaxFreeOps) facts.index_ops = ops;
  }
  for (Value result : region.results) ++uses_[result];
}

void StoragePlan::plan(const Region& region) {
  for (Value result : region.results) require(result);
  for (size_t position = region.nodes.size(); position-- > 0;) {
    const Node& node = *region.nodes[position];
    Facts& facts = facts_[&node];
    const bool controls = has_trait(node.prim, trait::control) && !is_tile_transform(node);
    if (controls || has_trait(node.prim, trait::effect) || has_trait(node.prim, trait::opaque)) {
      facts.root = true;
      for (const Region& inner : node.regions) plan(inner);
      for (Value operand : node.operands) require(operand);
      continue;
    }
    if (is_given(node) || !(facts.required || facts.shared || facts.path)) continue;
    // A loop would compute it again on every trip.
    if (facts.path && facts.path->region != &region) facts.shared = facts.repeated = true;
    if (facts.shared) facts.path.reset();
    facts.root = must_store(node, facts);
    if (facts.root) {
      facts.path = Path{.root = &node, .region = &region, .one_to_one = true};
      facts.depth = 0;
    } else if (facts.path) {
      ++facts_[facts.path->root].inlined;
      if (is_anchor(node)) anchors_[{facts.path->root, facts.path->part}] = &node;
    }
    reach_operands(node, facts);
  }
}

bool StoragePlan::must_store(const Node& node, const Facts& facts) {
  if (facts.required || facts.depth >= kMaxDepth) return true;
  if (is_free(node)) return false;
  if (!facts.path) return true;
  const Path& path = *facts.path;
  if (facts_[path.root].inlined >= kMaxInlinedNodes) return true;
  if (is_anchor(node)) {
    // Whole tiles overhang their result by little; any other crop may drop most of the work.
    return !path.one_to_one || (path.cropped && !is_tile_transform(node)) ||
           anchors_.contains({path.root, path.part});
  }
  if (node.prim == Prim::cat) return node.operands.size() > kMaxInlinedParts;
  return !has_trait(node.prim, trait::elementwise) && node.prim != Prim::gather;
}

void StoragePlan::reach_operands(const Node& node, const Facts& facts) {
  if (has_trait(node.prim, trait::contraction)) return reach_contraction_operands(node, facts);
  if (const Values parts = facts.root ? interleaved_parts(node) : Values(); !parts.empty()) {
    for (Value part : parts) reach(part, facts, Path{.root = &node, .region = facts.path->region});
    return;
  }
  const bool same_index = has_trait(node.prim, trait::elementwise) || node.prim == Prim::clone;
  const bool invertible =
      node.prim == Prim::reshape || node.prim == Prim::transpose || is_crop(node);
  for (int number = 0; number < std::ssize(node.operands); ++number) {
    std::optional<Path> path = facts.path;
    if (facts.root && node.prim == Prim::cat) {
      path->part = number;
    } else if (path && !same_index) {
      path->via = &node;
      path->operand = number;
      path->one_to_one &= invertible;
      path->cropped |= node.prim == Prim::slice;
    }
    const bool repeated = node.prim == Prim::broadcast || node.prim == Prim::window ||
                          node.prim == Prim::unpack || (node.prim == Prim::gather && number == 0) ||
                          (node.prim == Prim::pad && number == 1);
    reach(node.operands[number], facts, path, repeated || (facts.repeated && !facts.root));
  }
}

void StoragePlan::reach(Value value, const Facts& user, const std::optional<Path>& path,
                        bool repeated) {
  Facts& facts = facts_[value.node];
  facts.depth = std::max(facts.depth, user.depth + 1);
  facts.repeated |= repeated;
  facts.shared |= repeated || !path || (facts.path && facts.path != path);
  facts.path = path;
}

void StoragePlan::reach_contraction_operands(const Node& node, const Facts& facts) {
  const Value term = node.operands[0];
  const Value factor = node.operands[1];
  const Facts fresh;  // the operands are read by bodies of their own
  // A tile walks along the term's rows, and stands a row of zeros in for a convolution's padding.
  const std::optional<Expr> stride = last_axis_stride(term);
  if (!stride || (*stride != 1 && (node.prim == Prim::convolution ||
                                   (turns_terms_ && is_worth_turning(node, *stride))))) {
    require(term);
  } else {
    require(without_views(term));
  }
  reach(term, fresh, std::nullopt, true);
  // Weights that were too large to prepare are unpacked on their way into the tile.
  if (facts.path && is_tiled(node) && preparable_ != nullptr && preparable_->is_fixed(factor)) {
    reach(factor, fresh,
          Path{.root = facts.path->root, .via = &node, .operand = 1, .region = facts.path->region});
  } else {
    reach(factor, fresh, std::nullopt, true);
  }
}

// A buffer is flat, so one that holds a value also holds every reshape of it.
void StoragePlan::require(Value value) { facts_[without_reshapes(value).node].required = true; }

// A shared value that is one cheap step from one full-size buffer is no dearer to compute again
// than to load.
void StoragePlan::recompute_cheap_values(const Region& region) {
  for (const Node* node : region.nodes) {
    for (const Region& inner : node->regions) recompute_cheap_values(inner);
    Facts& facts = facts_[node];
    if (!facts.root || facts.required || facts.repeated || !facts.shared ||
        !has_trait(node->prim, trait::elementwise) || has_trait(node->prim, trait::costly)) {
      continue;
    }
    int loads = 0;
    for (Value operand : node->operands) {
      const bool stretched = operand.node->prim == Prim::broadcast;
      const Value source = without_reshapes(stretched ? operand.node->operands[0] : operand);
      if (source.node->prim == Prim::constant) continue;
      if (!is_in_memory(source) || bit_width(source.dtype()) > bit_width(node->types[0].dtype)) {
        loads = 2;
      } else if (!stretched) {
        ++loads;
      }
    }
    facts.root = loads > 1;
  }
}

}  // namespace tensmith::fusion
