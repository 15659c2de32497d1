#include "ir/interpreter.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

#include "ir/error.h"
#include "ir/input_symbols.h"
#include "ir/interpreter_cases.h"
#include "ir/interpreter_watcher.h"

namespace tensmith::interpreter {
namespace {

using Results = std::vector<Shadowed>;

Results without_shadows(const Tensors& tensors) {
  Results results;
  results.reserve(tensors.size());
  for (const TensorData& tensor : tensors) results.push_back({tensor});
  return results;
}

TensorData run_case(const Node& node, const Tensors& operands, Evaluator value_of) {
  const Type& type = node.types[0];
  if (is_complex(type.dtype) || std::ranges::any_of(operands, is_complex, &TensorData::dtype)) {
    fail("the interpreter takes complex numbers only after the pass lower_complex");
  }
  Call call{node, operands, value_of, type.dtype, evaluate_all(type.shape, value_of)};
  if (std::ranges::any_of(call.sizes, [](int64_t size) { return size < 0; })) {
    fail(to_string(type), " has a negative size: ", to_string(to_exprs(call.sizes)));
  }
  if (has_trait(node.prim, trait::source)) return run_source(call);
  if (has_trait(node.prim, trait::elementwise)) return run_elementwise(call);
  if (has_trait(node.prim, trait::contraction)) return run_contraction(call);
  if (has_trait(node.prim, trait::reduction) || has_trait(node.prim, trait::cumulative)) {
    return run_reduction(call);
  }
  return node.prim == Prim::unpack ? run_unpack(call) : run_movement(call);
}

template <class Action>
Tensors with_origin(const Node& node, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    if (node.origin == nullptr) throw;
    throw Error(error.kind(), concat(error.what(), "\n  in ", to_string(node.origin)));
  }
}

int64_t integer_of(const TensorData& scalar) { return std::get<int64_t>(scalar.at(0)); }

TensorData slice_of(const TensorData& stacked, int64_t position) {
  if (stacked.bytes == nullptr) return {};
  TensorData slice{.dtype = stacked.dtype,
                   .sizes = Ints(stacked.sizes.begin() + 1, stacked.sizes.end())};
  slice.bytes = {stacked.bytes, stacked.bytes.get() + (position * slice.byte_size())};
  return slice;
}

void put_slice(TensorData& stacked, int64_t position, const TensorData& slice) {
  const int64_t bytes = slice.byte_size();
  std::copy_n(slice.bytes.get(), bytes, writable_bytes(stacked) + (position * bytes));
}

// For each node of the body, the nodes whose results nothing needs after it.
std::vector<std::vector<int>> releases_of(const Graph& graph) {
  const Region& body = graph.body();
  std::vector<bool> needed_later(graph.node_count());
  for (Value result : body.results) needed_later[result.node->id] = true;
  std::vector<std::vector<int>> releases(body.nodes.size());
  for (size_t i = body.nodes.size(); i-- > 0;) {
    Values used = captured_values(*body.nodes[i]);
    used.insert(used.end(), body.nodes[i]->operands.begin(), body.nodes[i]->operands.end());
    for (Value value : used) {
      if (!needed_later[value.node->id]) releases[i].push_back(value.node->id);
      needed_later[value.node->id] = true;
    }
  }
  return releases;
}

class Interpreter {
 public:
  Interpreter(const Graph& graph, Watcher& watcher)
      : graph_(graph), watcher_(watcher), results_(graph.node_count()) {}

  Results run(const Tensors& inputs) {
    accept(inputs);
    const Region& body = graph_.body();
    std::vector<std::vector<int>> releases = releases_of(graph_);
    set_arguments(body, without_shadows(inputs));
    if (!inputs.empty()) {
      const Node& node = *body.arguments[0].node;
      watcher_.cast_shadows({node, {}, [&](const Expr& expr) { return value_of(expr); }},
                            results_[node.id]);
      if (!show(node)) return {};
    }
    for (size_t i = 0; i < body.nodes.size(); ++i) {
      run_node(*body.nodes[i]);
      if (!show(*body.nodes[i])) return {};
      for (int id : releases[i]) results_[id].clear();
    }
    return tensors_of(body.results);
  }

 private:
  int64_t value_of(const Expr& expr) const {
    if (expr.is_constant()) return expr.constant();
    return evaluate(expr, [&](const Expr& symbol) {
      auto found = symbols_.find(symbol);
      if (found == symbols_.end()) bug("the symbol '", symbol.name(), "' has no value");
      return found->second;
    });
  }

  Ints sizes_of(const Type& type) const {
    return evaluate_all(type.shape, [&](const Expr& size) { return value_of(size); });
  }

  void bind(const Expr& symbol, int64_t value, std::string_view what) {
    Bounds bounds = symbol.bounds();
    if (value < bounds.low) fail(what, " must be at least ", bounds.low, ", but is ", value);
    if (value > bounds.high) fail(what, " must be at most ", bounds.high, ", but is ", value);
    symbols_[symbol] = value;
  }

  void accept(const Tensors& inputs) {
    const std::vector<Input>& declared = graph_.signature().inputs;
    std::vector<Type> types = types_of(graph_.body().arguments);
    if (inputs.size() != types.size()) {
      fail("the graph takes ", types.size(), " inputs, but got ", inputs.size());
    }
    auto refuse = [&](size_t i, const std::string& detail) {
      fail("input '", declared[i].name, "' must be ", to_string(types[i]), detail, ", but is ",
           to_string(inputs[i].type()));
    };
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].dtype != types[i].dtype || std::ssize(inputs[i].sizes) != types[i].rank()) {
        refuse(i, "");
      }
    }
    for (const auto& [symbol, input, axis, scale, offset] : solve_input_symbols(types)) {
      bind(symbol, (inputs[input].sizes[axis] - value_of(offset)) / scale,
           concat("the size '", symbol.name(), "' of input '", declared[input].name, "'"));
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      Ints sizes = sizes_of(types[i]);
      if (sizes == inputs[i].sizes) continue;
      refuse(i, types[i].is_static() ? "" : concat(", here ", to_string(to_exprs(sizes))));
    }
  }

  bool show(const Node& node) {
    return watcher_.see_results(node, results_[node.id],
                                [&](const Expr& expr) { return value_of(expr); });
  }

  Results tensors_of(const Values& values) const {
    Results tensors;
    for (Value value : values) tensors.push_back(results_[value.node->id][value.index]);
    return tensors;
  }

  void set_arguments(const Region& region, Results arguments) {
    if (!arguments.empty()) results_[region.arguments[0].node->id] = std::move(arguments);
  }

  Results run_region(const Region& region, Results arguments) {
    set_arguments(region, std::move(arguments));
    for (const Node* node : region.nodes) run_node(*node);
    Results results = tensors_of(region.results);
    for (const Node* node : region.nodes) results_[node->id].clear();
    set_arguments(region, Results(region.arguments.size()));
    return results;
  }

  void run_node(const Node& node) {
    Results operands = tensors_of(node.operands);
    if (has_trait(node.prim, trait::control)) {
      results_[node.id] = run_control(node, std::move(operands));
      return;
    }
    const auto evaluator = [&](const Expr& expr) { return value_of(expr); };
    const Step step{node, operands, evaluator};
    results_[node.id] = without_shadows(with_origin(node, [&] {
      return node.prim == Prim::routine ? watcher_.call_routine(step)
                                        : run_plain(node, values_of(operands));
    }));
    watcher_.cast_shadows(step, results_[node.id]);
  }

  Tensors run_plain(const Node& node, const Tensors& operands) {
    if (node.prim == Prim::bind) {
      bind(node.attributes.expr("symbol"), integer_of(operands[0]), "a size computed from data");
      return {};
    }
    if (node.prim == Prim::check) {
      if (value_of(node.attributes.expr("condition")) == 0) fail(node.attributes.text("message"));
      return {};
    }
    if (node.prim == Prim::hold) return {hold(node, operands)};
    if (node.prim == Prim::fetch) return {fetch(node, operands[0])};
    return {run_case(node, operands, [&](const Expr& expr) { return value_of(expr); })};
  }

  // Here a handle is the bytes themselves.
  TensorData hold(const Node& node, const Tensors& operands) const {
    const TensorData& added = operands[0];
    const int64_t kept = value_of(node.attributes.expr("kept")) * bit_width(added.dtype) / 8;
    if (kept < 0 || kept > operands.back().byte_size()) fail("a handle names too few elements");
    TensorData held = TensorData::zeros(DType::u8, {kept + added.byte_size()});
    std::byte* next = writable_bytes(held);
    next = std::copy_n(operands.back().bytes.get(), kept, next);
    std::copy_n(added.bytes.get(), added.byte_size(), next);
    return held;
  }

  TensorData fetch(const Node& node, const TensorData& held) const {
    TensorData data{node.types[0].dtype, sizes_of(node.types[0]), held.bytes};
    if (data.byte_size() != held.byte_size()) fail("a handle names a tensor of another size");
    return data;
  }

  bool holds(const Node& node, const Shadowed& predicate) {
    watcher_.see_predicate(node, predicate);
    return integer_of(predicate.value) != 0;
  }

  Results run_control(const Node& node, Results operands) {
    switch (node.prim) {
      case Prim::cond:
        return run_region(node.regions[holds(node, operands[0]) ? 0 : 1], {});
      case Prim::while_loop:
        while (holds(node, run_region(node.regions[0], operands)[0])) {
          operands = run_region(node.regions[1], operands);
        }
        return operands;
      case Prim::scan:
        return run_scan(node, operands);
      default:
        return run_region(node.regions[0], std::move(operands));
    }
  }

  Results run_scan(const Node& node, const Results& operands) {
    int64_t carried = node.attributes.integer("carried");
    int64_t length = value_of(node.attributes.expr("length"));
    Results results(operands.begin(), operands.begin() + carried);
    for (size_t i = carried; i < node.types.size(); ++i) {
      results.push_back({TensorData::zeros(node.types[i].dtype, sizes_of(node.types[i]))});
    }
    for (int64_t step = 0; step < length; ++step) {
      Results arguments(results.begin(), results.begin() + carried);
      for (size_t i = carried; i < operands.size(); ++i) {
        arguments.push_back(
            {slice_of(operands[i].value, step), slice_of(operands[i].shadow, step)});
      }
      Results yielded = run_region(node.regions[0], std::move(arguments));
      std::copy_n(yielded.begin(), carried, results.begin());
      for (size_t i = carried; i < yielded.size(); ++i) {
        Shadowed& stacked = results[i];
        put_slice(stacked.value, step, yielded[i].value);
        if (!yielded[i].has_shadow()) continue;
        if (!stacked.has_shadow()) {
          stacked.shadow = TensorData::zeros(DType::f64, stacked.value.sizes);
        }
        put_slice(stacked.shadow, step, yielded[i].shadow);
      }
    }
    return results;
  }

  const Graph& graph_;
  Watcher& watcher_;
  std::vector<Results> results_;  // by node id
  absl::flat_hash_map<Expr, int64_t> symbols_;
};

}  // namespace

Tensors Watcher::call_routine(const Step& step) {
  fail("the interpreter cannot call the routine '", step.node.attributes.text("name"), "'");
}

Results interpret(const Graph& graph, const Tensors& inputs, Watcher& watcher) {
  return Interpreter(graph, watcher).run(inputs);
}

Tensors values_of(std::span<const Shadowed> tensors) {
  Tensors values;
  values.reserve(tensors.size());
  for (const Shadowed& tensor : tensors) values.push_back(tensor.value);
  return values;
}

}  // namespace tensmith::interpreter

namespace tensmith {

using interpreter::Tensors;

Tensors interpret(const Graph& graph, const Tensors& inputs) {
  interpreter::Watcher nobody;
  return values_of(interpret(graph, inputs, nobody));
}

Tensors interpret(const Node& node, const Tensors& operands) {
  if (has_trait(node.prim, trait::control) || has_trait(node.prim, trait::effect) ||
      has_trait(node.prim, trait::opaque)) {
    bug(name_of(node.prim), " cannot be interpreted alone");
  }
  if (!std::ranges::equal(operands, node.operands, {}, &TensorData::type, &Value::type)) {
    bug("the operands given for ", name_of(node.prim), " do not have its operands' types");
  }
  return interpreter::with_origin(node, [&] {
    const auto value_of = [](const Expr& expr) { return expr.constant(); };
    return Tensors{interpreter::run_case(node, operands, value_of)};
  });
}

}  // namespace tensmith
