// Follows the NaNs and infinities of a graph's outputs back to where the interpreter first made
// them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/verification/case.h"

namespace tensmith::verification {

// A node as a report tells of it. It outlives the graph.
struct NodeSummary {
  NodeSummary() = default;
  // An input's or a parameter's origin is its name.
  NodeSummary(const Value& result, const TensorData& value);
  NodeSummary(const Node& node, std::string type);

  std::string operation;  // a primitive's or a composite's name, or "input"
  OriginRef origin;
  std::string type;  // of its result

  std::string describe() const;  // such as "div in node 'norm' (model.py:12)"
};

// The element of a node at which a NaN or an infinity appears.
struct Appearance {
  NodeSummary node;
  Ints index;
  double value = 0;
  std::vector<double> operands;  // their elements there, if the node is elementwise
};

struct NanSource {
  Appearance nan;
  std::optional<Appearance> infinity;  // where one of the node's operands became infinite

  std::string describe() const;  // names the two nodes, and no values
};

// One for each node whose NaNs reach an output, the earliest first.
std::vector<NanSource> trace_nans(const Case& subject, const Compile& compile);

// The earliest of those that reach an output.
std::optional<Appearance> trace_infinity(const Case& subject, const Compile& compile);

Ints index_of(int64_t position, const Ints& sizes);

}  // namespace tensmith::verification
