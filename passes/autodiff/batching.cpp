// vmap: copies a region's nodes, giving a leading axis to each value that differs between examples.

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/replay.h"
#include "ops/ops.h"
#include "passes/autodiff/dependence.h"
#include "passes/autodiff/rules.h"

namespace tensmith::autodiff {
namespace {

using namespace ops;

Values map_leading_axis(Function function, const Values& inputs, const Wanted& mapped,
                        const Expr& count);

Value repeated(Value x, const Expr& count) {
  return prims::broadcast(unsqueeze(x, 0), join({count}, x.shape()));
}

// The attributes of the same node, on operands with one more leading axis.
Attributes with_leading_axis(Prim prim, Attributes attributes, const Expr& count) {
  const auto prepend = [&](const char* name, const Expr& item) {
    attributes.set(name, join({item}, attributes.exprs(name)));
  };
  if (attributes.find("axis") != nullptr) attributes.set("axis", attributes.expr("axis") + 1);
  if (attributes.find("axes") != nullptr) {
    Exprs axes = attributes.exprs("axes");
    for (Expr& axis : axes) axis = axis + 1;
    attributes.set("axes", axes);
  }
  if (prim == Prim::reshape || prim == Prim::broadcast || prim == Prim::slice) {
    prepend("shape", count);
  }
  if (prim == Prim::transpose) prepend("axes", 0);
  if (prim == Prim::slice) {
    prepend("starts", 0);
    prepend("steps", 1);
  }
  if (prim == Prim::pad) {
    prepend("low", 0);
    prepend("high", 0);
  }
  return attributes;
}

class Batching {
 public:
  Batching(Graph& graph, const Region& region, const Values& mapped, Expr count)
      : graph_(graph),
        replay_(graph),
        mapped_(region, mapped, Dependence::Kind::any),
        count_(std::move(count)) {}

  Values run(const Region& region, const Values& arguments) {
    run_nodes(region, arguments);
    return lifted(region.results);
  }

 private:
  void run_nodes(const Region& region, const Values& arguments) {
    replay_.define(region.arguments, arguments);
    for (const Node* node : region.nodes) visit(*node);
  }

  // With the leading axis, whether or not it differs between examples.
  Value lifted(Value value) const {
    return mapped_.contains(value) ? replay_(value) : repeated(replay_(value), count_);
  }

  Values lifted(Values values) const {
    for (Value& value : values) value = lifted(value);
    return values;
  }

  // Each value as the `slot` that it goes to needs it.
  Values fitted(Values values, const Values& slots) const {
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = mapped_.contains(slots[i]) ? lifted(values[i]) : replay_(values[i]);
    }
    return values;
  }

  Values run_into(const Region& region, const Values& arguments, const Values& slots) {
    run_nodes(region, arguments);
    return fitted(region.results, slots);
  }

  void visit(const Node& node) {
    const Values captured = mapped_.among(captured_values(node));
    if (captured.empty() && !mapped_.contains_any(node.operands)) {
      replay_.copy(node);
      return;
    }
    const OriginScope origin(graph_, node);
    if (node.prim == Prim::bind && node.attributes.expr("symbol").bounds() == kVerdictBounds) {
      const Value verdicts = replay_(node.operands[0]);
      replay_.define(node.operands, {minimum(reduce(Prim::amin, verdicts, {0}, false), 0)});
      replay_.copy(node);
      return replay_.define(node.operands, {verdicts});
    }
    const Attributes attributes = replay_.renamed(node.attributes);
    if (node.prim == Prim::hold || node.prim == Prim::fetch) {
      fail("cannot batch a tensor whose size changes in control flow");
    }
    if (node.prim == Prim::routine) {
      const auto call = [&](const Values& example) {
        return graph_.emit(node.prim, example, attributes);
      };
      return replay_.define(node.results(),
                            prims::scan(graph_, count_, {}, lifted(node.operands), call));
    }
    replay_.define(node.results(), node.regions.empty() ? Values{primitive(node, attributes)}
                                                        : control(node, attributes, captured));
  }

  Value primitive(const Node& node, const Attributes& attributes) const {
    switch (node.prim) {
      case Prim::bind:
        fail("cannot map over a tensor whose size depends on the mapped data; use a mask of a ",
             "fixed size\n  in ", to_string(graph_.origin()));
      case Prim::pad:
        return pad(node, with_leading_axis(node.prim, attributes, count_));
      case Prim::gather:
      case Prim::scatter:
        return indexing(node, attributes);
      case Prim::matmul:
        return matmul(node.operands[0], node.operands[1], attributes);
      case Prim::convolution:
        return convolution(node.operands[0], node.operands[1], attributes);
      default:
        return graph_.emit(node.prim, lifted(node.operands),
                           with_leading_axis(node.prim, attributes, count_))[0];
    }
  }

  Value pad(const Node& node, const Attributes& attributes) const {
    const Value x = lifted(node.operands[0]);
    const Value fill = replay_(node.operands[1]);
    const auto padded = [&](Value inside, Value outside) {
      return graph_.emit(Prim::pad, {inside, outside}, attributes)[0];
    };
    if (fill.rank() == 0) return padded(x, fill);
    const Value inside =
        padded(full_like(x, true, DType::boolean), zeros(graph_, {}, DType::boolean));
    return where(inside, padded(x, zeros(graph_, {}, x.dtype())), along_axis(fill, 0, x.rank()));
  }

  Value indexing(const Node& node, const Attributes& attributes) const {
    Values operands = lifted(node.operands);
    if (node.prim == Prim::gather && !mapped_.contains(node.operands[0])) {
      operands[0] = replay_(node.operands[0]);
    } else {
      const Value example = prims::positions(graph_, operands.back().shape(), 0);
      operands.insert(operands.begin() + (node.prim == Prim::gather ? 1 : 2), example);
    }
    return graph_.emit(node.prim, operands, attributes)[0];
  }

  // With one operand shared, the examples are more rows or columns of one product.
  Value matmul(Value left, Value right, const Attributes& attributes) const {
    const auto multiply = [&](Value a, Value b) {
      return graph_.emit(Prim::matmul, {a, b}, attributes)[0];
    };
    const Value a = replay_(left);
    const Value b = replay_(right);
    if (!mapped_.contains(right)) {
      const Value rows = multiply(flatten(movedim(a, {0}, {-3}), -3, -2), b);
      return movedim(unflatten(rows, -2, {count_, a.size(-2)}), {-3}, {0});
    }
    if (mapped_.contains(left)) return multiply(a, b);
    const Value columns = multiply(a, flatten(movedim(b, {0}, {-2}), -2));
    return movedim(unflatten(columns, -1, {count_, b.size(-1)}), {-2}, {0});
  }

  // The examples are more images or, if each has its own weights, more groups.
  Value convolution(Value image, Value weight, const Attributes& attributes) const {
    const auto convolve = [&](Value x, Value w) {
      return graph_.emit(Prim::convolution, {x, w}, attributes)[0];
    };
    const Value x = lifted(image);
    const Value w = replay_(weight);
    if (!mapped_.contains(weight)) {
      return unflatten(convolve(flatten(x, 0, 1), w), 0, {count_, x.size(1)});
    }
    const Value sums = convolve(flatten(movedim(x, {0}, {-2}), -2), flatten(w, 0, 1));
    return movedim(unflatten(sums, -1, {count_, w.size(1) * w.size(-1)}), {-2}, {0});
  }

  Values control(const Node& node, const Attributes& attributes, const Values& captured) {
    if (node.prim == Prim::composite) return composite(node, attributes);
    if (node.prim == Prim::scan) return scan(node, attributes);
    const Region& first = node.regions[0];
    const Region& second = node.regions[1];
    const Value predicate = node.prim == Prim::cond ? node.operands[0] : first.results[0];
    if (mapped_.contains(predicate)) return one_by_one(node, captured);
    if (node.prim == Prim::cond) {
      return prims::cond(
          replay_(predicate), [&] { return run_into(first, {}, node.results()); },
          [&] { return run_into(second, {}, node.results()); });
    }
    return prims::while_loop(
        fitted(node.operands, node.results()),
        [&](const Values& carried) { return run_into(first, carried, first.results)[0]; },
        [&](const Values& carried) { return run_into(second, carried, node.results()); });
  }

  // Where examples take different paths, each takes only its own: another could fail or never end.
  Values one_by_one(const Node& node, const Values& captured) const {
    const Values varied = joined(mapped_.among(node.operands), captured);
    const Region alone{.nodes = {&node}, .results = node.results()};
    return prims::scan(graph_, count_, {}, replay_(varied), [&](const Values& example) {
      return replay_.call(alone, {}, varied, example);
    });
  }

  // Stacks keep the steps first, and the examples second.
  Values scan(const Node& node, const Attributes& attributes) {
    const Region& body = node.regions[0];
    const size_t carried = attributes.integer("carried");
    const auto swap_stacks = [&](Values values, const Values& slots) {
      for (size_t i = carried; i < values.size(); ++i) {
        if (mapped_.contains(slots[i])) values[i] = ops::transpose(values[i], 0, 1);
      }
      return values;
    };
    const Values operands = swap_stacks(fitted(node.operands, body.arguments), body.arguments);
    const Values results = prims::scan(
        graph_, attributes.expr("length"), part(operands, 0, carried), part(operands, carried),
        [&](const Values& step) { return run_into(body, step, node.results()); });
    return swap_stacks(results, node.results());
  }

  // A composite that matters to differentiation stays one. A rule sees the leading axis on all the
  // operands that it knows of.
  Values composite(const Node& node, const Attributes& attributes) {
    const Region& region = node.regions[0];
    const CompositeKind kind = kind_of(node);
    if (kind == CompositeKind::plain) {
      return run_into(region, replay_(node.operands), node.results());
    }
    const size_t known = operands_of_rule(node);
    Values operands;
    Wanted mapped;
    for (Value operand : node.operands) {
      mapped.push_back(operands.size() < known || mapped_.contains(operand));
      operands.push_back(mapped.back() ? lifted(operand) : replay_(operand));
    }
    const auto decomposition = [&](const Values& example) { return replay_.call(region, example); };
    return prims::composite(attributes.text("name"), operands, attributes, [&](const Values& all) {
      return map_leading_axis(decomposition, all, mapped, count_);
    });
  }

  Graph& graph_;
  Replay replay_;
  Dependence mapped_;
  Expr count_;
};

Values map_leading_axis(Function function, const Values& inputs, const Wanted& mapped,
                        const Expr& count) {
  Graph& graph = inputs[0].graph();
  Values examples = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (mapped[i]) examples[i] = zeros(graph, part(inputs[i].shape(), 1), inputs[i].dtype());
  }
  const Region region = trace(function, examples);
  return Batching(graph, region, chosen(region.arguments, mapped), count).run(region, inputs);
}

}  // namespace

Values vmap(Function function, const Values& inputs,
            const std::vector<std::optional<int64_t>>& axes) {
  if (axes.size() != inputs.size()) {
    fail("vmap needs an axis or none for each of ", inputs.size(), " inputs, but got ",
         axes.size());
  }
  Values moved = inputs;
  Wanted mapped;
  std::optional<Expr> count;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<int64_t>& axis = axes[i];
    mapped.push_back(axis.has_value());
    if (!axis) continue;
    moved[i] = movedim(inputs[i], {existing_axis(inputs[i], *axis)}, {0});
    const Expr expected = count.value_or(moved[i].size(0));
    count = agree(moved[i].graph(), expected, moved[i].size(0), [&] {
      return concat("vmap needs axes of one size, but axis ", *axis, " of input ", i, ", ",
                    to_string(inputs[i].type()), ", is not of size ", to_string(expected));
    });
  }
  if (!count) fail("vmap needs an input with an axis to map over");
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (mapped[i]) moved[i] = restate_axis(moved[i], 0, *count);
  }
  return map_leading_axis(function, moved, mapped, *count);
}

}  // namespace tensmith::autodiff
