// Small questions about nodes, and the walks over regions and views that answer them.
#pragma once

#include <absl/functional/function_ref.h>

#include <string_view>

#include "ir/graph.h"

namespace tensmith {

using NodeTest = absl::FunctionRef<bool(const Node&)>;

// These three look into nested regions too.
bool any_node(const Region& region, NodeTest test);
bool is_or_holds(const Node& node, NodeTest test);
void for_each_node(const Region& region, absl::FunctionRef<void(const Node&)> visit);

// Whether an argument or the result of any node is of such a type.
bool holds_dtype(const Region& region, bool (*test)(DType));

// The value behind a chain of views, or of reshapes alone.
Value without_views(Value value);
Value without_reshapes(Value value);

inline bool is_stored(const Node& node) { return has_trait(node.prim, trait::stored); }

inline bool is_composite(const Node& node, std::string_view name) {
  return node.prim == Prim::composite && node.attributes.text("name") == name;
}

// Whether an attribute depends on a size that is not fixed.
bool has_symbols(const Attributes& attributes);

// The scope in which to build a copy of a node's region. A loop's has its iteration already.
inline Graph::Scope scope_of_copy(const Node& owner) {
  return owner.prim == Prim::composite ? Graph::Scope::isolated : Graph::Scope::nested;
}

}  // namespace tensmith
