#include "passes/lift_updates.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "passes/builders/tensor_window.h"

namespace tensmith {
namespace {

// The contents of a tensor after some writes. Those that no output keeps are side branches.
struct Version {
  int parent = -1;
  int depth = 0;
  int input = 0;
  bool is_kept = false;
  std::optional<Value> lifted;  // in the new graph
};

// A value that shows a part of a version.
struct Sight {
  int version = 0;
  TensorWindow window;
  int since = 0;  // every write after the version of this depth was inside the window
};

// A part of a concatenation that is written into a window, which makes a version.
struct Assignment {
  int operand = 0;
  TensorWindow window;
  int version = 0;
};

class Lifter {
 public:
  explicit Lifter(const Graph& graph) {
    const Region& body = graph.body();
    const std::vector<Output>& outputs = graph.signature().outputs;
    for (const Output& output : outputs) {
      if (!output.updates_input) continue;
      const Value tensor = body.arguments[*output.updates_input];
      sights_.emplace(tensor,
                      Sight{static_cast<int>(versions_.size()), TensorWindow(tensor.shape())});
      versions_.push_back({.input = tensor.index});
    }
    for (const Node* node : body.nodes) {
      if (std::optional<Sight> sight = follow(*node))
        sights_.emplace(node->result(), std::move(*sight));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Sight* last = sight_of(body.results[i]);
      if (last == nullptr || outputs[i].updates_input != versions_[last->version].input) continue;
      for (int at = last->version; at >= 0; at = versions_[at].parent) versions_[at].is_kept = true;
    }
  }

  std::optional<Values> operator()(Graph& graph, const Node& node, const Values& operands,
                                   const std::vector<Region>& /*regions*/) {
    if (node.prim != Prim::scatter && node.prim != Prim::cat) return std::nullopt;
    const Sight* sight = sight_of(node.result());
    if (sight == nullptr || !versions_[sight->version].is_kept) return std::nullopt;
    const auto lifted = [&](int version) {
      return versions_[version].lifted.value_or(graph.body().arguments[versions_[version].input]);
    };
    if (node.prim == Prim::scatter) {
      Version& made = versions_[sight->version];
      made.lifted = sight->window.scatter(lifted(made.parent), operands, node.attributes);
    }
    for (const auto& [operand, window, version] : assignments_[&node]) {
      versions_[version].lifted =
          window.write(lifted(versions_[version].parent), operands[operand]);
    }
    return Values{sight->window.read(lifted(sight->version))};
  }

 private:
  const Sight* sight_of(Value value) const {
    const auto found = sights_.find(value);
    return found == sights_.end() ? nullptr : &found->second;
  }

  int version_after(int parent) {
    const Version& before = versions_[parent];
    versions_.push_back({.parent = parent, .depth = before.depth + 1, .input = before.input});
    return static_cast<int>(versions_.size()) - 1;
  }

  std::optional<Sight> follow(const Node& node) {
    if (node.prim == Prim::cat) return follow_cat(node);
    const Sight* base = node.operands.empty() ? nullptr : sight_of(node.operands[0]);
    if (base == nullptr) return std::nullopt;
    if (node.prim == Prim::scatter)
      return Sight{version_after(base->version), base->window, base->since};
    std::optional<TensorWindow> window = base->window.after(node);
    if (!window) return std::nullopt;
    const int since = node.prim == Prim::slice ? versions_[base->version].depth : base->since;
    return Sight{base->version, std::move(*window), since};
  }

  // Whether the sight differs from that version only by writes inside its own window.
  bool continues(const Sight& sight, int version) const {
    const int depth = versions_[version].depth;
    int at = sight.version;
    if (sight.since > depth) return false;
    while (versions_[at].depth > depth) at = versions_[at].parent;
    return at == version;
  }

  // The value, of the concatenation's shape, of which some part stays where it was.
  const Sight* surroundings_of(const Node& cat) const {
    const int64_t axis = cat.attributes.integer("axis");
    Expr offset = 0;
    for (const Value part : cat.operands) {
      const Node& slice = *part.node;
      if (slice.prim == Prim::slice && slice.operands[0].shape() == cat.types[0].shape &&
          slice.attributes.exprs("starts")[axis] == offset) {
        if (const Sight* sight = sight_of(slice.operands[0])) return sight;
      }
      offset = offset + part.size(axis);
    }
    return nullptr;
  }

  std::optional<Sight> follow_cat(const Node& cat) {
    const Sight* around = surroundings_of(cat);
    if (around == nullptr) return std::nullopt;
    const int64_t axis = cat.attributes.integer("axis");
    Sight result = *around;
    std::vector<Assignment> assignments;
    Expr offset = 0;
    for (int number = 0; number < std::ssize(cat.operands); ++number) {
      const Value part = cat.operands[number];
      const std::optional<TensorWindow> place =
          around->window.narrowed(axis, offset, part.size(axis));
      if (!place) return std::nullopt;
      offset = offset + part.size(axis);
      const Sight* own = sight_of(part);
      const bool is_in_place = own != nullptr && own->window.shows_the_same_as(*place);
      if (part.type().element_count() == 0 || (is_in_place && own->version == around->version))
        continue;
      if (is_in_place && result.version == around->version && continues(*own, around->version)) {
        result.version = own->version;
      } else {
        assignments.push_back({number, *place});
      }
    }
    for (Assignment& assignment : assignments) {
      assignment.version = result.version = version_after(result.version);
    }
    assignments_[&cat] = std::move(assignments);
    return result;
  }

  std::vector<Version> versions_;
  absl::flat_hash_map<Value, Sight> sights_;
  absl::flat_hash_map<const Node*, std::vector<Assignment>> assignments_;
};

}  // namespace

Graph lift_updates(const Graph& graph) {
  Lifter lifter(graph);
  return rewrite(graph, std::ref(lifter));
}

bool updates_inputs(const Graph& graph) {
  return std::ranges::any_of(graph.signature().outputs,
                             [](const Output& output) { return output.updates_input.has_value(); });
}

}  // namespace tensmith
