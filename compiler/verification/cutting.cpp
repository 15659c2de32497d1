#include "compiler/verification/cutting.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "compiler/verification/case_builder.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/graph_queries.h"
#include "ir/input_symbols.h"
#include "ir/known_values.h"
#include "ir/lists.h"
#include "ir/replay.h"
#include "passes/expand_composites.h"
#include "passes/lower_scan.h"

namespace tensmith::verification {
namespace {

using interpreter::Shadowed;
using NodeSet = absl::flat_hash_set<const Node*>;

// A loop is unrolled to about so many nodes at a time.
constexpr int64_t kUnrolledNodes = 2048;

Values uses_of(const Node& node) { return joined(node.operands, captured_values(node)); }

bool has_node(const Graph& graph, Prim prim) {
  return any_node(graph.body(), [&](const Node& node) { return node.prim == prim; });
}

bool is_working(const Node& node, Views views) {
  if (!has_trait(node.prim, trait::view)) return !has_trait(node.prim, trait::source);
  return views == Views::count && !splat_value(node.result());
}

Substitution input_sizes(const Case& subject) {
  Substitution sizes;
  for (const auto& [symbol, input, axis, scale, offset] :
       solve_input_symbols(types_of(subject.graph->body().arguments))) {
    const int64_t rest = subject.inputs[input].sizes[axis] - substitute(offset, sizes).constant();
    sizes[symbol] = rest / scale;
  }
  return sizes;
}

// The interpreter's values of some of the body's results, and of its symbols.
class Recording : public CaseWatcher {
 public:
  Recording(const Case& subject, const Compile& compile, const Values& wanted, NodeSet binds)
      : CaseWatcher(subject, compile), sizes(input_sizes(subject)), awaited_(std::move(binds)) {
    for (const Value value : wanted) awaited_.insert(value.node);
    try {
      if (!awaited_.empty()) run();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a compiler may fail on zeros too
    }
  }

  Substitution sizes;

  // Zeros, if the interpreter did not get that far.
  TensorData operator[](Value value) const {
    Shape shape = value.shape();
    for (Expr& size : shape) size = substitute(size, sizes);
    const Type type{value.dtype(), shape};
    const auto found = values_.find(value);
    if (!type.is_static() || (found != values_.end() && found->second.type() != type)) {
      fail("a handle, or a tensor of unknown size, cannot be an input");
    }
    return found != values_.end() ? found->second : TensorData::zeros(type.dtype, to_ints(shape));
  }

  bool see_results(const Node& node, std::span<const Shadowed> results,
                   Evaluator value_of) override {
    if (node.prim == Prim::bind) {
      const Expr& symbol = node.attributes.expr("symbol");
      sizes[symbol] = value_of(symbol);
    }
    if (awaited_.erase(&node) == 0) return true;
    for (int i = 0; i < std::ssize(results); ++i) values_[node.result(i)] = results[i].value;
    return !awaited_.empty();
  }

 private:
  NodeSet awaited_;
  absl::flat_hash_map<Value, TensorData> values_;
};

class Names {
 public:
  explicit Names(const Graph& graph) {
    for (const Input& input : graph.signature().inputs) taken_.insert(input.name);
    for (const Output& output : graph.signature().outputs) taken_.insert(output.name);
    for_each_node(graph.body(), [&](const Node& node) {
      if (node.prim == Prim::parameter) taken_.insert(node.attributes.text("name"));
    });
  }

  std::string fresh(const std::string& stem) {
    while (true) {
      std::string name = concat(stem, counts_[stem]++);
      if (taken_.insert(name).second) return name;
    }
  }

 private:
  absl::flat_hash_set<std::string> taken_;
  absl::flat_hash_map<std::string, int> counts_;
};

// Keeps what the outputs, the checks and the binds that are left need.
class Cut {
 public:
  Cut(const Case& source, NodeSet dropped) : source_(source), dropped_(std::move(dropped)) {}

  std::vector<size_t> old_outputs;
  Values new_outputs;

  Case make(const Compile& compile) {
    find_needs();
    const Recording recording(source_, compile, borrowed_, dropped_binds_);
    CaseBuilder builder(source_, {.symbols = sizes_from_data(recording)});
    Names names(*source_.graph);
    for (const Value input : body().arguments) {
      if (needed_.contains(input)) builder.copy_input(input);
    }
    const NodeSet varying = varying_nodes();
    for (const Value value : borrowed_) {
      if (varying.contains(value.node) || !value.type().is_static()) {
        builder.add_input(names.fresh("x"), value, recording[value]);
      } else {
        builder.define({value},
                       {prims::parameter(builder.graph(), names.fresh("w"), recording[value])});
      }
    }
    for (const Node* node : kept_) builder.copy(*node);
    for (const size_t position : old_outputs) builder.copy_output(position);
    for (const Value value : new_outputs) {
      builder.graph().add_output({names.fresh("y")}, builder(value));
    }
    return builder.finish(recording.sizes);
  }

 private:
  const Region& body() const { return source_.graph->body(); }

  void find_needs() {
    needed_.insert(new_outputs.begin(), new_outputs.end());
    for (const size_t position : old_outputs) needed_.insert(body().results[position]);
    const auto is_needed = [&](Value value) { return needed_.contains(value); };
    const auto is_check = [](const Node& node) { return node.prim == Prim::check; };
    for (size_t i = body().nodes.size(); i-- > 0;) {
      const Node* node = body().nodes[i];
      const Values results = node->results();
      if (dropped_.contains(node)) {
        std::ranges::copy_if(results, std::back_inserter(borrowed_), is_needed);
        if (node->prim == Prim::bind) dropped_binds_.insert(node);
      } else if (node->prim == Prim::bind || is_or_holds(*node, is_check) ||
                 std::ranges::any_of(results, is_needed)) {
        kept_.push_back(node);
        for (const Value value : uses_of(*node)) needed_.insert(value);
      }
    }
    std::ranges::reverse(kept_);
    std::ranges::reverse(borrowed_);
  }

  // A size that depends on data becomes a constant if its bind is dropped, or an input has it.
  Substitution sizes_from_data(const Recording& recording) const {
    Substitution fixed;
    for (const Node* node : body().nodes) {
      if (node->prim != Prim::bind) continue;
      const Expr& symbol = node->attributes.expr("symbol");
      const auto has_it = [&](Value value) {
        return std::ranges::any_of(value.shape(),
                                   [&](const Expr& size) { return depends_on(size, symbol); });
      };
      if (!dropped_.contains(node) && std::ranges::none_of(borrowed_, has_it)) continue;
      if (!recording.sizes.contains(symbol)) fail("the interpreter did not find a size");
      fixed[symbol] = recording.sizes.at(symbol);
    }
    return fixed;
  }

  NodeSet varying_nodes() const {
    NodeSet varying;
    for (const Value input : body().arguments) varying.insert(input.node);
    for (const Node* node : body().nodes) {
      const auto varies = [&](Value value) { return varying.contains(value.node); };
      if (has_symbols(node->attributes) || std::ranges::any_of(uses_of(*node), varies)) {
        varying.insert(node);
      }
    }
    return varying;
  }

  const Case& source_;
  NodeSet dropped_, dropped_binds_;
  absl::flat_hash_set<Value> needed_;
  Values borrowed_;  // the results of dropped nodes that are needed
  Nodes kept_;
};

// How often a branch's or a loop's condition holds.
class TripCounter : public CaseWatcher {
 public:
  TripCounter(const Case& subject, const Compile& compile, const Node& node)
      : CaseWatcher(subject, compile), node_(node) {
    run();
  }

  int64_t trips = 0;

  void see_predicate(const Node& node, const Shadowed& predicate) override {
    CaseWatcher::see_predicate(node, predicate);
    if (&node == &node_) trips += std::get<int64_t>(predicate.value.at(0));
  }

  bool see_results(const Node& node, std::span<const Shadowed>, Evaluator) override {
    return &node != &node_;
  }

 private:
  const Node& node_;
};

// Replaying gives each iteration symbols of its own.
Values unrolled(const Node& loop, int64_t trips, CaseBuilder& builder) {
  Replay copies(builder.graph());
  const Values captured = captured_values(loop);
  copies.define(captured, builder(captured));
  const auto step = [&](const Values& x) { return copies.call(loop.regions[1], x); };
  int64_t size = 1;
  for_each_node(loop.regions[1], [&](const Node&) { ++size; });
  const int64_t count = std::min(trips, 1 + (kUnrolledNodes / size));
  Values carried = builder(loop.operands);
  builder.graph().set_origin(loop.origin);
  for (int64_t i = 0; i < count; ++i) carried = step(carried);
  if (count == trips) return carried;
  return prims::while_loop(
      carried, [&](const Values& x) { return copies.call(loop.regions[0], x)[0]; }, step);
}

Case opened(const Case& source, const Node& control, const Compile& compile) {
  const int64_t trips = TripCounter(source, compile, control).trips;
  CaseBuilder builder(source);
  builder.copy_inputs();
  for (const Node* node : source.graph->body().nodes) {
    if (node != &control) {
      builder.copy(*node);
    } else if (node->prim == Prim::cond) {
      builder.define(node->results(), builder.copy_region(node->regions[trips > 0 ? 0 : 1], {}));
    } else {
      builder.define(node->results(), unrolled(*node, trips, builder));
    }
  }
  builder.copy_outputs();
  return builder.finish();
}

}  // namespace

Nodes working_nodes(const Graph& graph, Views views) {
  Nodes nodes = graph.body().nodes;
  std::erase_if(nodes, [&](const Node* node) { return !is_working(*node, views); });
  return nodes;
}

Case without_nodes(const Case& source, std::span<const Node* const> dropped, Views views,
                   const Compile& compile) {
  const NodeSet is_dropped(dropped.begin(), dropped.end());
  const auto maker_of = [&](Value value) {
    return (views == Views::follow ? without_views(value) : value).node;
  };
  Cut cut(source, is_dropped);
  const Values& results = source.graph->body().results;
  absl::flat_hash_set<Value> seen;
  for (size_t i = 0; i < results.size(); ++i) {
    if (is_dropped.contains(maker_of(results[i]))) continue;
    cut.old_outputs.push_back(i);
    seen.insert(results[i]);
  }
  const bool has_handles = has_node(*source.graph, Prim::hold);
  for (const Node* node : dropped) {
    for (const Value value : uses_of(*node)) {
      if (has_handles && value.type() == Type{DType::f32, {}}) continue;
      const Node* maker = maker_of(value);
      if (is_dropped.contains(maker) || !is_working(*maker, views)) continue;
      if (seen.insert(value).second) cut.new_outputs.push_back(value);
    }
  }
  return cut.make(compile);
}

Case with_outputs(const Case& source, size_t first, size_t end, const Compile& compile) {
  Cut cut(source, {});
  for (size_t i = first; i < end; ++i) cut.old_outputs.push_back(i);
  return cut.make(compile);
}

Case with_fixed_sizes(const Case& source) {
  return altered(source, {.symbols = input_sizes(source)});
}

std::vector<std::function<Case()>> openings_of(const Case& source, const Compile& compile) {
  std::vector<std::function<Case()>> openings;
  for (const auto& [prim, pass] :
       {std::pair(Prim::composite, &expand_composites), std::pair(Prim::scan, &lower_scan)}) {
    if (!has_node(*source.graph, prim)) continue;
    openings.emplace_back([source, pass] {
      return Case{std::make_shared<Graph>(pass(*source.graph)), source.inputs, source.patience};
    });
  }
  for (const Node* node : source.graph->body().nodes) {
    if (node->prim != Prim::cond && node->prim != Prim::while_loop) continue;
    openings.emplace_back([source, node, &compile] { return opened(source, *node, compile); });
  }
  return openings;
}

}  // namespace tensmith::verification
