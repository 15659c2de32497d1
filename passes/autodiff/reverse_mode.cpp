// Reverse mode: copies a region's nodes, and later walks them backwards. A linear primitive is
// transposed directly, and any other node by transposing its forward rule.
#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/known_values.h"
#include "ir/replay.h"
#include "ops/movement.h"
#include "ops/shapes.h"
#include "passes/autodiff/dependence.h"
#include "passes/autodiff/recomputation.h"
#include "passes/autodiff/rules.h"

namespace tensmith::autodiff {
namespace {

// A tensor that is zero outside a range of one axis, as the cotangent of a slice is.
struct Band {
  Value padded;
  int64_t axis = 0;

  Value contents() const { return padded.node->operands[0]; }
  Expr start() const { return padded.node->attributes.exprs("low")[axis]; }
};

std::optional<Band> as_band(Value value) {
  const Node& node = *value.node;
  if (node.prim != Prim::pad || splat_value(node.operands[1]) != Element(0.0)) return std::nullopt;
  Ints padded;
  for (int64_t axis = 0; axis < value.rank(); ++axis) {
    if (value.size(axis) != node.operands[0].size(axis)) padded.push_back(axis);
  }
  if (padded.size() != 1) return std::nullopt;
  return Band{value, padded[0]};
}

// The bands as one concatenation, if they lie apart. A sum would visit each at every element.
OptionalValue join_bands(std::vector<Band> bands) {
  const Band first = bands[0];
  // Sizes are not negative, so where the starts can be ordered, any values of theirs order them.
  std::ranges::sort(bands, {}, [](const Band& band) {
    return evaluate(band.start(), [](const Expr& symbol) {
      return std::clamp<int64_t>(2, symbol.bounds().low, symbol.bounds().high);
    });
  });
  Values parts;
  Expr end = 0;
  const auto skip_to = [&](const Expr& start) {
    if (start == end) return;
    const Shape gap = ops::with_size(first.padded.shape(), first.axis, start - end);
    parts.push_back(prims::full(first.padded.graph(), {first.padded.dtype(), gap}, 0.0));
  };
  for (const Band& band : bands) {
    if (band.axis != first.axis || !provably_less_equal(end, band.start())) return std::nullopt;
    skip_to(band.start());
    parts.push_back(band.contents());
    end = band.start() + band.contents().size(band.axis);
  }
  skip_to(first.padded.size(first.axis));
  return prims::cat(parts, first.axis);
}

// The cotangent of one value, while its users contribute to it.
class Sum {
 public:
  void add(Value term) {
    if (const std::optional<Band> band = as_band(term)) {
      bands_.push_back(*band);
    } else {
      total_ = ops::plus(total_, term);
    }
  }

  OptionalValue finish() const {
    if (bands_.size() > 1) {
      if (const OptionalValue whole = join_bands(bands_)) return ops::plus(total_, whole);
    }
    OptionalValue total = total_;
    for (const Band& band : bands_) total = ops::plus(total, band.padded);
    return total;
  }

 private:
  OptionalValue total_;
  std::vector<Band> bands_;
};

// None if a size is bound in the region, since a value of that size could not leave it.
Values products_of(const Region& region) {
  Values products;
  for (const Node* node : region.nodes) {
    if (node->prim == Prim::bind) return {};
    if (has_trait(node->prim, trait::contraction)) products.push_back(node->result());
  }
  return products;
}

Values reversed(Values stacks) {
  for (Value& stack : stacks) stack = ops::flip(stack, {0});
  return stacks;
}

// The inverse of `chosen`.
template <class Items>
Tangents spread_out(const Items& items, const Wanted& wanted) {
  Tangents all(wanted.size());
  auto next = items.begin();
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) all[i] = *next++;
  }
  return all;
}

}  // namespace

class Tape {
 public:
  // The pullback of a linear function is its transpose, at whatever point it is taken.
  enum class Kind : uint8_t { general, linear };

  Tape(Function function, const Values& inputs, const Wanted& wanted, Kind kind)
      : region_(trace(function, inputs)),
        active_(region_, chosen(region_.arguments, wanted),
                kind == Kind::linear ? Dependence::Kind::any : Dependence::Kind::derivative),
        formulas_(region_, active_),
        replay_(inputs[0].graph()),
        kind_(kind) {
    replay_.define(region_.arguments, inputs);
    for (const Node* node : region_.nodes) record(*node);
    outputs_ = replay_(region_.results);
  }

  Values inputs() const { return replay_(region_.arguments); }
  const Values& outputs() const { return outputs_; }

  Tangents pull(const Tangents& seeds) const {
    absl::flat_hash_map<Value, Sum> sums;
    const auto contribute = [&](const Values& values, const Tangents& terms) {
      for (size_t i = 0; i < values.size(); ++i) {
        const OptionalValue& term = terms[i];
        if (term && active_.contains(values[i])) sums[values[i]].add(*term);
      }
    };
    const auto collect = [&](const Values& values) {
      Tangents totals;
      for (Value value : values) {
        const auto found = sums.find(value);
        totals.push_back(found == sums.end() ? std::nullopt : found->second.finish());
      }
      return totals;
    };
    Replay again = replay_.nested();
    absl::flat_hash_set<Value> recomputed;
    const auto values_for = [&](const Node& node) -> const Replay& {
      const std::optional<Value> source = formulas_.source_of(node);
      if (!source) return replay_;
      if (recomputed.insert(*source).second) {
        const Region& formula = formulas_.formula_of(*source);
        again.define(formula.results,
                     replay_.call(formula, {}, {*source}, {ops::barrier(replay_(*source))}));
      }
      return again;
    };
    contribute(region_.results, seeds);
    for (size_t i = region_.nodes.size(); i-- > 0;) {
      const Node& node = *region_.nodes[i];
      const OriginScope origin(graph(), node);
      Tangents cotangents = collect(node.results());
      if (std::ranges::none_of(cotangents, &OptionalValue::has_value)) continue;
      // As the epilogue of the product that gives the cotangent, it would take three times as long.
      if (formulas_.ends_costly_formula(node)) cotangents = {ops::barrier(ops::only(cotangents))};
      const Values captured = active_.among(captured_values(node));
      contribute(joined(node.operands, captured),
                 pull_node(node, values_for(node), captured, cotangents));
    }
    return collect(region_.arguments);
  }

 private:
  Graph& graph() const { return replay_.graph(); }

  Wanted activity_of(const Values& values) const {
    Wanted wanted;
    for (Value value : values) wanted.push_back(active_.contains(value));
    return wanted;
  }

  // A tape of an inner region, whose inputs are its arguments and then the captured values. It may
  // be given the values of the region's products.
  Tape inner_tape(const Region& region, const Values& arguments, const Values& captured,
                  const Values& products = {}) const {
    const Values slots = joined(region.arguments, captured);
    const auto function = [&](const Values& inputs) {
      Replay inner = replay_.nested();
      inner.define(slots, inputs);
      auto product = products.begin();
      for (const Node* node : region.nodes) {
        const Values results = inner.copy(*node);
        if (product == products.end() || !has_trait(node->prim, trait::contraction)) continue;
        inner.define(node->results(), {ops::with_derivative_of(results[0], *product++)});
      }
      return inner(region.results);
    };
    return {function, joined(arguments, replay_(captured)), activity_of(slots), kind_};
  }

  bool is_seen_through(const Node& node) const {
    return node.prim == Prim::composite &&
           (kind_ == Kind::linear || kind_of(node) == CompositeKind::plain);
  }

  void require_linear(const Node& node) const {
    const Wanted varied = activity_of(node.operands);
    const bool multiplies = node.prim == Prim::mul || has_trait(node.prim, trait::contraction);
    if (is_linear_in(node.prim, varied) && is_inexact(node.types[0].dtype) &&
        !(multiplies && varied[0] && varied[1])) {
      return;
    }
    fail("cannot turn a custom rule around for the other mode of differentiation: it applies ",
         name_of(node.prim), " to its seeds, which is not linear\n  in ",
         to_string(graph().origin()));
  }

  void record(const Node& node) {
    const bool active = active_.contains_any(node.results());
    const OriginScope origin(graph(), node);
    if (active && kind_ == Kind::linear && node.regions.empty()) require_linear(node);
    if (active && node.prim == Prim::scan) {
      record_scan(node);
    } else if (active && is_seen_through(node)) {
      std::unique_ptr<const Tape>& tape = composites_[&node];
      tape = std::make_unique<Tape>(inner_tape(node.regions[0], replay_(node.operands), {}));
      replay_.define(node.results(), tape->outputs());
    } else {
      replay_.copy(node);
    }
  }

  // Keeps what each step started from, and its products. The backward scan computes the rest again.
  void record_scan(const Node& node) {
    const size_t carried = node.attributes.integer("carried");
    const Values operands = replay_(node.operands);
    Region body = node.regions[0];
    body.results =
        joined(joined(body.results, part(body.arguments, 0, carried)), products_of(body));
    const Values results = prims::scan(
        graph(), replay_.renamed(node.attributes).expr("length"), part(operands, 0, carried),
        part(operands, carried), [&](const Values& step) { return replay_.call(body, step); });
    replay_.define(node.results(), results);
    const Values kept = part(results, node.types.size());
    steps_[&node] =
        joined(joined(part(kept, 0, carried), part(operands, carried)), part(kept, carried));
  }

  // Gives the cotangents of the operands, and then of the captured values.
  Tangents pull_node(const Node& node, const Replay& forward, const Values& captured,
                     const Tangents& cotangents) const {
    const Wanted wanted = activity_of(node.operands);
    switch (node.prim) {
      case Prim::cond:
        return pull_cond(node, captured, cotangents);
      case Prim::scan:
        return pull_scan(node, captured, cotangents);
      case Prim::while_loop:
        fail("cannot take a gradient through a while loop, whose number of trips is not known ",
             "before it runs; use a scan, or stop the gradient\n  in ",
             to_string(graph().origin()));
      case Prim::composite:
        if (is_seen_through(node)) return composites_.at(&node)->pull(cotangents);
        return pull_composite(*forward(node.result()).node, cotangents, wanted);
      default:
        return pull_primitive(node, forward, cotangents, wanted);
    }
  }

  static Tangents pull_primitive(const Node& node, const Replay& forward,
                                 const Tangents& cotangents, const Wanted& wanted) {
    const Attributes attributes = forward.renamed(node.attributes);
    const Application at{attributes, forward(node.operands), forward(node.results())};
    if (is_linear_in(node.prim, wanted)) {
      return transpose_rule(node.prim, at, ops::only(cotangents), wanted);
    }
    return transpose(
        [&](const Tangents& tangents) { return Tangents{forward_rule(node.prim, at, tangents)}; },
        at.operands, wanted, cotangents);
  }

  Tangents pull_cond(const Node& node, const Values& captured, const Tangents& cotangents) const {
    const auto branch = [&](size_t number) {
      return or_zeros(inner_tape(node.regions[number], {}, captured).pull(cotangents),
                      replay_(captured));
    };
    const Values gradients = prims::cond(
        replay_(node.operands[0]), [&] { return branch(0); }, [&] { return branch(1); });
    return joined(Tangents(1), Tangents(gradients.begin(), gradients.end()));
  }

  // The backward scan carries the cotangents of the carried values, and the sums of those of the
  // captured ones. It runs along the forward steps' arguments and the stacked results' cotangents.
  Tangents pull_scan(const Node& node, const Values& captured, const Tangents& cotangents) const {
    const Region& body = node.regions[0];
    const size_t carried = node.attributes.integer("carried");
    const size_t arguments = body.arguments.size();
    const Wanted carries = activity_of(part(body.arguments, 0, carried));
    const Wanted slices = activity_of(part(body.arguments, carried));
    const Wanted seeded = present(part(cotangents, carried));
    const Values seeds = or_zeros(cotangents, replay_(node.results()));

    const Values carried_seeds = chosen(seeds, carries);
    const Values initial =
        joined(carried_seeds, or_zeros(Tangents(captured.size()), replay_(captured)));
    const Values stacked = joined(steps_.at(&node), chosen(part(seeds, carried), seeded));
    const auto step = [&](const Values& state) {
      const Values at = part(state, initial.size(), initial.size() + arguments);
      const size_t kept = initial.size() + steps_.at(&node).size();
      const Tangents found =
          inner_tape(body, at, captured, part(state, initial.size() + arguments, kept))
              .pull(joined(spread_out(state, carries), spread_out(part(state, kept), seeded)));
      const Values gradients = or_zeros(found, at);
      Values next = chosen(gradients, carries);
      for (size_t i = 0; i < captured.size(); ++i) {
        next.push_back(ops::only({ops::plus(state[next.size()], found[arguments + i])}));
      }
      return joined(next, chosen(part(gradients, carried), slices));
    };
    const Values results = prims::scan(graph(), replay_.renamed(node.attributes).expr("length"),
                                       initial, reversed(stacked), step);
    const Values sums = part(results, carried_seeds.size(), initial.size());
    return joined(joined(spread_out(results, carries),
                         spread_out(reversed(part(results, initial.size())), slices)),
                  Tangents(sums.begin(), sums.end()));
  }

  Region region_;
  Dependence active_;
  Formulas formulas_;
  Replay replay_;
  Kind kind_;
  Values outputs_;
  absl::flat_hash_map<const Node*, std::unique_ptr<const Tape>> composites_;
  absl::flat_hash_map<const Node*, Values> steps_;  // of a scan: arguments and products, stacked
};

Tangents pull_back(Function function, const Values& inputs, const Wanted& wanted,
                   const Tangents& cotangents) {
  return Tape(function, inputs, wanted, Tape::Kind::general).pull(cotangents);
}

// The forward half of the tape, at zero, is dead code.
Tangents transpose(LinearMap map, const Values& like, const Wanted& wanted,
                   const Tangents& cotangents) {
  const Values varied = chosen(like, wanted);
  Wanted reached;
  const auto function = [&](const Values& inputs) {
    const Tangents results = map(spread_out(inputs, wanted));
    reached = present(results);
    Values values;
    for (const OptionalValue& result : results) {
      if (result) values.push_back(*result);
    }
    return values;
  };
  const Tape tape(function, or_zeros(Tangents(varied.size()), varied), Wanted(varied.size(), true),
                  Tape::Kind::linear);
  return spread_out(tape.pull(chosen(cotangents, reached)), wanted);
}

const Values& Pullback::outputs() const { return tape_->outputs(); }

Values Pullback::operator()(const Tangents& cotangents) const {
  return or_zeros(tape_->pull(accept(cotangents, outputs(), "cotangent", "output")),
                  tape_->inputs());
}

Pullback vjp(Function function, const Values& inputs) {
  return Pullback(
      std::make_shared<Tape>(function, inputs, Wanted(inputs.size(), true), Tape::Kind::general));
}

Gradients value_and_grad(Function function, const Values& inputs) {
  const Pullback pullback = vjp(function, inputs);
  const Values& outputs = pullback.outputs();
  if (outputs.empty() || outputs[0].rank() != 0 || !is_float(outputs[0].dtype())) {
    fail("a gradient needs a function that gives a float of rank 0, but this one gives ",
         outputs.empty() ? "nothing" : to_string(outputs[0].type()), "; sum it, or use vjp");
  }
  Tangents seeds(outputs.size());
  seeds[0] = prims::full_like(outputs[0], 1.0);
  return {outputs, pullback(seeds)};
}

}  // namespace tensmith::autodiff
