#include "compiler/explanation/graph_fields.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

namespace tensmith::explanation {
namespace {

// Named for one constant. Without a bound, a long chain of them would take quadratic time.
constexpr size_t kMostParameters = 8;

bool holds_control_flow(const Node& node) {
  return !node.regions.empty() && node.prim != Prim::composite;
}

void mark_needed(const Region& region, std::vector<bool>& needed) {
  for (const Value result : region.results) needed[result.node->id] = true;
  for (size_t i = region.nodes.size(); i > 0; --i) {
    const Node& node = *region.nodes[i - 1];
    if (node.prim == Prim::bind) needed[node.id] = true;
    if (!needed[node.id]) continue;
    for (const Value operand : node.operands) needed[operand.node->id] = true;
    if (!holds_control_flow(node)) continue;
    for (const Region& inner : node.regions) mark_needed(inner, needed);
  }
}

class NodeLister {
 public:
  NodeLister(const Graph& graph, Tables& tables)
      : tables_(tables), needed_(graph.node_count()), parameters_(graph.node_count()) {
    const Region& body = graph.body();
    const auto& [inputs, outputs] = graph.signature();
    mark_needed(body, needed_);
    givers_.reserve(graph.node_count());
    for (const Value argument : body.arguments) {
      const Input& input = inputs[argument.index];
      start(input.initial_state ? "state" : "input", std::make_shared<Origin>(Origin{input.name}));
      give(argument);
    }
    list(body);
    for (size_t i = 0; i < outputs.size(); ++i) {
      start("output", std::make_shared<Origin>(Origin{outputs[i].name}));
      take(body.results[i]);
      open_->type = tables_.type(body.results[i].type());
    }
    finish();
  }

  const List& nodes() const { return nodes_; }

 private:
  // The node that is being listed.
  struct Open {
    std::string_view kind;
    OriginRef origin;
    int depth = 0;
    int type = kNone;
    List inputs, parameters, primitives;
    absl::flat_hash_set<const Node*> taken_parameters;
    absl::flat_hash_set<int> taken_nodes;
    Values views;  // that only fit an input to the node's shape
    bool computes = false;
  };

  void list(const Region& region) {
    for (const Node* node : region.nodes) {
      if (!needed_[node->id]) continue;
      if (is_constant(*node)) {
        note_parameters(*node);
      } else if (holds_control_flow(*node)) {
        list_control_flow(*node);
      } else {
        list_primitive(*node);
      }
    }
  }

  void list_primitive(const Node& node) {
    if (!open_ || open_->kind != "operator" || !node.origin || node.origin != open_->origin) {
      start("operator", node.origin);
    }
    for (const Value operand : node.operands) take(operand);
    for (const Value result : node.results()) give(result);
    open_->computes = open_->computes || !has_trait(node.prim, trait::view);
    if (!open_->computes && (node.prim == Prim::broadcast || node.prim == Prim::reshape)) {
      open_->views.push_back(node.result());
    }
    const bool is_named = node.prim == Prim::composite || node.prim == Prim::routine;
    const int name =
        tables_.text(is_named ? node.attributes.text("name") : std::string(name_of(node.prim)));
    open_->primitives.add("[", name, ",", node.types.empty() ? kNone : open_->type, "]");
  }

  // Its regions lie between a node for its operands and one for its results.
  void list_control_flow(const Node& node) {
    start(node.prim == Prim::cond ? "branch" : "loop", node.origin);
    for (const Value operand : node.operands) take(operand);
    const int head = nodes_.size();
    for (const Region& region : node.regions) {
      for (const Value argument : region.arguments) givers_[argument] = head;
    }
    ++depth_;
    for (const Region& region : node.regions) {
      finish();
      list(region);
    }
    --depth_;
    start("end", node.origin);
    open_->taken_nodes.insert(head);
    open_->inputs.add("[", head, ",", kNone, "]");
    for (const Region& region : node.regions) {
      for (const Value result : region.results) take(result);
    }
    for (const Value result : node.results()) give(result);
  }

  // Whether it takes no work in a call, as far as the graph tells.
  bool is_constant(const Node& node) const {
    if (node.prim == Prim::random_state || holds_control_flow(node) ||
        std::ranges::any_of(node.operands, [&](Value value) { return givers_.contains(value); })) {
      return false;
    }
    return has_trait(node.prim, trait::source) || has_trait(node.prim, trait::view) ||
           std::ranges::all_of(node.types, &Type::is_static);
  }

  void note_parameters(const Node& node) {
    std::vector<const Node*>& own = parameters_[node.id];
    if (node.prim == Prim::parameter) own.push_back(&node);
    for (const Value operand : node.operands) {
      for (const Node* parameter : parameters_[operand.node->id]) {
        if (own.size() < kMostParameters && std::ranges::count(own, parameter) == 0) {
          own.push_back(parameter);
        }
      }
    }
  }

  void start(std::string_view kind, OriginRef origin) {
    finish();
    open_.emplace(Open{.kind = kind, .origin = std::move(origin), .depth = depth_});
  }

  void take(Value value) {
    if (const auto giver = givers_.find(value); giver != givers_.end()) {
      if (giver->second != nodes_.size() && open_->taken_nodes.insert(giver->second).second) {
        open_->inputs.add("[", giver->second, ",", tables_.type(value.type()), "]");
      }
    }
    for (const Node* parameter : parameters_[value.node->id]) {
      if (!open_->taken_parameters.insert(parameter).second) continue;
      const int name = tables_.text(parameter->attributes.text("name"));
      open_->parameters.add("[", name, ",", tables_.type(parameter->types[0]), "]");
    }
  }

  void give(Value value) {
    givers_[value] = nodes_.size();
    open_->type = tables_.type(value.type());
  }

  void finish() {
    if (!open_) return;
    // Later nodes share such a view, and do not thereby depend on this one.
    for (const Value view : open_->computes ? open_->views : Values()) {
      if (const auto giver = givers_.find(view.node->operands[0]); giver != givers_.end()) {
        givers_.at(view) = giver->second;
      }
    }
    nodes_.add(R"({"kind":")", open_->kind, R"(","origin":)", tables_.origin(open_->origin),
               R"(,"depth":)", open_->depth, R"(,"type":)", open_->type, R"(,"inputs":)",
               open_->inputs.json(), R"(,"parameters":)", open_->parameters.json(),
               R"(,"primitives":)", open_->primitives.json(), "}");
    open_.reset();
  }

  Tables& tables_;
  std::vector<bool> needed_;                          // by node id, like the next
  std::vector<std::vector<const Node*>> parameters_;  // that a constant is made from
  absl::flat_hash_map<Value, int> givers_;            // lacks the constants
  List nodes_;
  std::optional<Open> open_;
  int depth_ = 0;
};

}  // namespace

std::string graph_fields(const Graph& graph, Tables& tables) {
  return field("nodes", NodeLister(graph, tables).nodes());
}

}  // namespace tensmith::explanation
