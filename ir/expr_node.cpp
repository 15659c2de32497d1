// Interning of symbolic integers, and what is read directly from a node.
#include "ir/expr_node.h"

#include <algorithm>
#include <mutex>

#include "ir/error.h"
#include "ir/limits.h"

namespace tensmith {
namespace {

using Kind = Expr::Kind;

// The finalizer of SplitMix64, applied to a running state.
uint64_t mix(uint64_t state, uint64_t value) {
  uint64_t bits = (state * 0x9e3779b97f4a7c15) + value + 1;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

uint64_t hash_of(const ExprNode::Key& key) {
  uint64_t hash = mix(0, static_cast<uint64_t>(key.kind));
  for (const Expr& operand : key.operands) hash = mix(hash, operand.hash());
  if (key.kind != Kind::symbol) return hash;
  for (char letter : key.name) hash = mix(hash, static_cast<unsigned char>(letter));
  hash = mix(mix(hash, key.declared.low), key.declared.high);
  return key.extent ? mix(hash, key.extent->hash()) : hash;
}

// The live nodes. No node is created or destroyed while the mutex is held.
struct Table {
  std::mutex mutex;
  // Not const: making a weak pointer to const takes a strong one on the way, which may be the last.
  absl::flat_hash_map<uint64_t, absl::InlinedVector<ExprNode*, 1>> nodes;

  std::shared_ptr<const ExprNode> find(const ExprNode::Key& key, uint64_t hash) {
    auto bucket = nodes.find(hash);
    if (bucket == nodes.end()) return nullptr;
    for (ExprNode* node : bucket->second) {
      if (node->key != key) continue;
      // A node whose last user has gone stays listed until its destructor gets the mutex.
      if (auto alive = node->weak_from_this().lock()) return alive;
    }
    return nullptr;
  }
};

// Never destroyed, since static expressions may outlive any other static object.
Table& table() {
  static auto* const instance = new Table;
  return *instance;
}

Bounds bounds_of_polynomial(const ExprNode& node) {
  Bounds bounds = node.key.operands.front().bounds();
  for (const Expr& operand : std::span(node.key.operands).subspan(1)) {
    bounds = symbolic::bounds_of(node.key.kind, bounds, operand.bounds());
  }
  if (node.key.kind != Kind::add || bounds.low >= 0 || bounds.high < 0) return bounds;
  // Intervals miss that n - 1 - j is not negative, for a counter j of extent n.
  std::vector<symbolic::Term> terms;
  terms.reserve(node.key.operands.size());
  for (const Expr& operand : node.key.operands) {
    terms.push_back(symbolic::Polynomial(operand).terms().front());
  }
  if (symbolic::prove_not_negative(symbolic::Polynomial(std::move(terms)), node.positives))
    bounds.low = 0;
  return bounds;
}

}  // namespace

ExprNode::ExprNode(Key identity, uint64_t identity_hash)
    : key(std::move(identity)), hash(identity_hash), bounds(key.declared) {
  if (key.kind == Kind::symbol) {
    symbol_mask = uint64_t{1} << (hash % 64);
    if (key.extent && !key.extent->is_constant()) {
      depth = of(*key.extent).depth + 1;
      positives = symbolic::implied_positives(*key.extent);
    }
    return;
  }
  for (const Expr& operand : key.operands) {
    if (operand.is_constant()) continue;
    symbol_mask |= of(operand).symbol_mask;
    depth = std::max(depth, of(operand).depth + 1);
    parts = std::min(parts + of(operand).parts, limits::kExprParts + 1);
    symbolic::add_positives(positives, operand);
  }
  if (depth > limits::kExprDepth) fail("a size nests more than ", limits::kExprDepth, " deep");
  if (key.kind == Kind::add || key.kind == Kind::mul) {
    bounds = bounds_of_polynomial(*this);
    return;
  }
  bounds = symbolic::bounds_of(key.kind, key.operands[0].bounds(), key.operands[1].bounds());
  if (key.kind == Kind::mod) quotient = floor_div(key.operands[0], key.operands[1]);
}

ExprNode::~ExprNode() {
  std::scoped_lock lock(table().mutex);
  auto bucket = table().nodes.find(hash);
  if (bucket == table().nodes.end()) return;
  auto& nodes = bucket->second;
  if (auto* entry = std::ranges::find(nodes, this); entry != nodes.end()) nodes.erase(entry);
  if (nodes.empty()) table().nodes.erase(bucket);
}

Expr ExprNode::intern(Key key) {
  uint64_t hash = hash_of(key);
  Expr expr;
  {
    std::scoped_lock lock(table().mutex);
    expr.node_ = table().find(key, hash);
  }
  if (expr.node_) return expr;

  auto fresh = std::make_shared<ExprNode>(std::move(key), hash);
  if (fresh->bounds.low == fresh->bounds.high) return fresh->bounds.low;
  std::scoped_lock lock(table().mutex);
  expr.node_ = table().find(fresh->key, hash);  // another thread may have been faster
  if (!expr.node_) {
    table().nodes[hash].push_back(fresh.get());
    expr.node_ = fresh;
  }
  return expr;
}

Expr ExprNode::intern(Expr::Kind kind, Exprs operands) {
  return intern({.kind = kind, .operands = std::move(operands)});
}

Expr Expr::symbol(const std::string& name, Bounds bounds) {
  if (bounds.low > bounds.high) {
    fail("the size '", name, "' cannot be at least ", bounds.low, " and at most ", bounds.high);
  }
  return ExprNode::intern({.name = name, .declared = bounds});
}

Expr Expr::counter(const std::string& name, const Expr& extent) {
  if (extent.is_constant() && extent.constant() <= 1) return 0;
  // With an extent of 0 or 1 it must stay a symbol, or its loop would be lost and run once.
  int64_t most = std::max<int64_t>(extent.bounds().high, 2);
  Bounds bounds{.low = 0, .high = most == symbolic::highest ? most : most - 1};
  return ExprNode::intern({.name = name, .declared = bounds, .extent = extent});
}

Kind Expr::kind() const { return node_ ? node_->key.kind : Kind::constant; }

int64_t Expr::constant() const {
  if (node_) bug("expected a constant, not ", to_string(*this));
  return value_;
}

std::span<const Expr> Expr::operands() const {
  return node_ ? node_->key.operands : std::span<const Expr>();
}

const std::string& Expr::name() const {
  if (kind() != Kind::symbol) bug("expected a symbol, not ", to_string(*this));
  return node_->key.name;
}

std::optional<Expr> Expr::extent() const { return node_ ? node_->key.extent : std::nullopt; }
Bounds Expr::bounds() const {
  return node_ ? node_->bounds : Bounds{.low = value_, .high = value_};
}
uint64_t Expr::hash() const { return node_ ? node_->hash : mix(0, value_); }

std::strong_ordering symbolic::compare(const Expr& a, const Expr& b) {
  if (a == b) return std::strong_ordering::equal;
  if (a.is_constant() != b.is_constant()) return a.is_constant() <=> b.is_constant();
  if (a.is_constant()) return a.constant() <=> b.constant();
  const ExprNode::Key& left = ExprNode::of(a).key;
  const ExprNode::Key& right = ExprNode::of(b).key;
  if (left.kind != right.kind) return left.kind <=> right.kind;
  if (left.kind != Kind::symbol) {
    return std::lexicographical_compare_three_way(left.operands.begin(), left.operands.end(),
                                                  right.operands.begin(), right.operands.end(),
                                                  compare);
  }
  if (left.name != right.name) return left.name <=> right.name;
  if (left.declared.low != right.declared.low) return left.declared.low <=> right.declared.low;
  if (left.declared.high != right.declared.high) return left.declared.high <=> right.declared.high;
  if (left.extent && right.extent) return compare(*left.extent, *right.extent);
  return left.extent.has_value() <=> right.extent.has_value();
}

}  // namespace tensmith
