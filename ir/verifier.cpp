#include "ir/verifier.h"

#include <absl/container/flat_hash_set.h>

#include <string>

#include "ir/input_symbols.h"
#include "ir/outer_type.h"
#include "ir/type_rules.h"

namespace tensmith {
namespace {

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : graph_(graph), states_(graph.node_count()) {}

  void run() {
    if (graph_.in_region()) fail("a region is still open");
    for (const SymbolSolution& solution : solve_input_symbols(types_of(graph_.body().arguments))) {
      define(solution.symbol);
    }
    verify_region(graph_.body());
    verify_signature();
  }

  // The node being verified, or null.
  const Node* current() const { return current_; }

 private:
  enum class State : uint8_t { unseen, in_scope, out_of_scope };

  void define(const Expr& symbol) {
    if (symbol.extent()) fail("the loop counter '", symbol.name(), "' cannot be a size");
    if (!symbol_names_.insert(symbol.name()).second) {
      fail("the symbol '", symbol.name(), "' is defined twice");
    }
    symbols_in_scope_.insert(symbol);
  }

  void require_defined(std::span<const Expr> exprs) const {
    for (const Expr& expr : exprs) {
      if (expr.is_constant()) continue;
      for (const Expr& symbol : symbols_of(expr)) {
        if (symbols_in_scope_.contains(symbol)) continue;
        fail("the symbol '", symbol.name(),
             "' has no value here: it is neither an input's size nor bound before");
      }
    }
  }

  void require_in_scope(const Values& values, std::string_view what) const {
    for (size_t i = 0; i < values.size(); ++i) {
      const Node* node = values[i].node;
      if (node == nullptr || node->graph != &graph_ || states_[node->id] != State::in_scope ||
          values[i].index < 0 || values[i].index >= std::ssize(node->types)) {
        fail(what, " ", i, " is not a value in scope");
      }
    }
  }

  void enter(const Node& node) {
    if (node.graph != &graph_) fail("a node belongs to another graph");
    if (states_[node.id] != State::unseen) fail("a node or region is in the graph twice");
    states_[node.id] = State::in_scope;
    for (const Type& type : node.types) require_defined(type.shape);
  }

  void verify_region(const Region& region) {
    const Node* owner = current_;
    const Node* arguments = region.arguments.empty() ? nullptr : region.arguments[0].node;
    if (arguments != nullptr) {
      if (arguments->prim != Prim::arguments || arguments->results() != region.arguments) {
        fail("a region's arguments are not the results of one `arguments` node");
      }
      enter(*arguments);
    }
    for (const Node* node : region.nodes) verify_node(*node);
    current_ = owner;
    require_in_scope(region.results, "result");

    if (arguments != nullptr) states_[arguments->id] = State::out_of_scope;
    for (const Node* node : region.nodes) {
      states_[node->id] = State::out_of_scope;
      if (node->prim == Prim::bind) symbols_in_scope_.erase(node->attributes.expr("symbol"));
    }
  }

  void verify_node(const Node& node) {
    current_ = &node;
    require_in_scope(node.operands, "operand");
    for (const Region& region : node.regions) verify_region(region);
    if (infer_types(node) != node.types) fail("the result types do not follow the type rule");
    if (node.prim == Prim::bind) define(node.attributes.expr("symbol"));
    for (const auto& [name, attribute] : node.attributes.entries()) {
      require_defined(exprs_in(attribute));
    }
    enter(node);
  }

  void verify_signature() const {
    const auto& [inputs, outputs] = graph_.signature();
    const Region& body = graph_.body();
    absl::flat_hash_set<std::string> names;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto& [name, state, holds_pairs, narrow_type, is_optional] = inputs[i];
      if (!names.insert(name).second) fail("two inputs are named '", name, "'");
      if (state && state->type() != outer_type_of(inputs[i], body.arguments[i].type())) {
        fail("the state '", name, "' is ", to_string(body.arguments[i].type()), ", but starts as ",
             to_string(state->type()));
      }
    }
    std::vector<bool> updated(inputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto& [name, update, holds_pairs, narrow_type] = outputs[i];
      if (!update) continue;
      if (*update < 0 || *update >= std::ssize(inputs)) {
        fail("the output '", name, "' updates input ", *update, ", which does not exist");
      }
      if (updated[*update]) fail("two outputs update '", inputs[*update].name, "'");
      updated[*update] = true;
      if (body.results[i].type() != body.arguments[*update].type()) {
        fail("the output '", name, "' is ", to_string(body.results[i].type()), ", but updates '",
             inputs[*update].name, "', which is ", to_string(body.arguments[*update].type()));
      }
    }
  }

  const Graph& graph_;
  std::vector<State> states_;  // by node id
  absl::flat_hash_set<std::string> symbol_names_;
  absl::flat_hash_set<Expr> symbols_in_scope_;
  const Node* current_ = nullptr;
};

}  // namespace

void verify(const Graph& graph, Error::Kind blame) {
  Verifier verifier(graph);
  try {
    verifier.run();
  } catch (const Error& error) {
    std::string message = concat("invalid graph: ", error.what());
    if (const Node* node = verifier.current()) {
      message += concat("\n  in ", name_of(node->prim));
      if (node->origin != nullptr) message += concat(" of ", to_string(node->origin));
    }
    throw Error(blame, message);
  }
}

}  // namespace tensmith
