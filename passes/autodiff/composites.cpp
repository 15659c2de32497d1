// The derivatives of composites, and the composites that carry a user's wishes.
//
// One with a custom rule holds the function and the rule in its region. Its operands are the
// inputs, zeros that stand in for the outputs and the seeds, and then the values that the region
// captured. Its results are the outputs, and then the rule's, which nothing uses.
#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/replay.h"
#include "ir/rewrite.h"
#include "passes/autodiff/dependence.h"
#include "passes/autodiff/rules.h"

namespace tensmith::autodiff {
namespace {

constexpr const char* kCheckpoint = "checkpoint";
constexpr const char* kCustomJvp = "custom_jvp";
constexpr const char* kCustomVjp = "custom_vjp";
constexpr const char* kRuleLeftOut = "custom_rule_left_out";

// A rule may call its own function, whose rule is then traced too. Each level serves one order.
constexpr int kMaxRuleDepth = 4;

// Makes operands of the values that the region captures.
Values close_over(const char* name, const Region& region, const Values& operands,
                  Attributes attributes = {}) {
  const Values captured = captured_values({.regions = {region}});
  return prims::composite(
      name, joined(operands, captured), std::move(attributes), [&](const Values& inner) {
        return Replay(inner[0].graph()).call(region, inner, captured, part(inner, operands.size()));
      });
}

Values zeros_like(Graph& graph, const Values& values) {
  Values zeros;
  for (Value value : values) zeros.push_back(prims::full(graph, value.type(), int64_t{0}));
  return zeros;
}

Values with_custom_rule(const char* name, Function function, Rule rule, const Values& inputs) {
  thread_local int depth = 0;
  const Region primal = trace(function, inputs);
  if (depth == kMaxRuleDepth) return close_over(kRuleLeftOut, primal, inputs);
  ++depth;
  const absl::Cleanup leave = [] { --depth; };

  Graph& graph = inputs[0].graph();
  const bool forward = name == kCustomJvp;
  const size_t count = inputs.size();
  const size_t outputs = primal.results.size();
  const Values operands = joined(joined(inputs, zeros_like(graph, primal.results)),
                                 zeros_like(graph, forward ? inputs : primal.results));
  const Region whole = trace(
      [&](const Values& all) {
        const Values x = part(all, 0, count);
        const Values y = part(all, count, count + outputs);
        const Values given = rule(x, y, part(all, count + outputs));
        const Tangents accepted =
            accept({given.begin(), given.end()}, forward ? y : x,
                   forward ? "rule's tangent" : "rule's gradient", forward ? "output" : "input");
        return joined(inline_region(graph, primal, x), or_zeros(accepted, forward ? y : x));
      },
      operands);
  const Attributes counts = {{"inputs", Expr(std::ssize(inputs))},
                             {"outputs", Expr(std::ssize(primal.results))}};
  return part(close_over(name, whole, operands, counts), 0, outputs);
}

class CustomRule {
 public:
  // `varied` says which of the composite's operands are being differentiated.
  CustomRule(const Node& node, const Wanted& varied) : node_(node) {
    if (node.attributes.text("name") == kRuleLeftOut) {
      fail("cannot differentiate a custom rule that calls its own function more than ",
           kMaxRuleDepth, " times over; use the outputs that the rule is given\n  in ",
           to_string(node.origin));
    }
    inputs_ = part(node.operands, 0, node.attributes.integer("inputs"));
    outputs_ = part(node.results(), 0, node.attributes.integer("outputs"));
    if (std::ranges::count(part(varied, inputs_.size()), true) != 0) {
      fail("cannot differentiate a function with a custom rule with respect to a value that it ",
           "captures; pass that value as an input\n  in ", to_string(node.origin));
    }
  }

  Tangents push(const Tangents& tangents) const {
    const Tangents seeds = part(tangents, 0, inputs_.size());
    Tangents results = is_forward() ? apply(seeds) : apply_transposed(outputs_, seeds);
    results.resize(node_.types.size());
    return results;
  }

  Tangents pull(const Tangents& cotangents) const {
    const Tangents seeds = part(cotangents, 0, outputs_.size());
    Tangents results = is_forward() ? apply_transposed(inputs_, seeds) : apply(seeds);
    results.resize(node_.operands.size());
    return results;
  }

 private:
  bool is_forward() const { return node_.attributes.text("name") == kCustomJvp; }

  Tangents apply(const Tangents& seeds) const {
    const Values own =
        joined(joined(inputs_, outputs_), or_zeros(seeds, is_forward() ? inputs_ : outputs_));
    const Values results = inline_region(*node_.graph, node_.regions[0],
                                         joined(own, part(node_.operands, own.size())));
    return {results.begin() + std::ssize(outputs_), results.end()};
  }

  Tangents apply_transposed(const Values& like, const Tangents& seeds) const {
    Wanted floats;
    for (Value value : like) floats.push_back(is_inexact(value.dtype()));
    return transpose([&](const Tangents& given) { return apply(given); }, like, floats, seeds);
  }

  const Node& node_;
  Values inputs_, outputs_;
};

const ops::Derivative* derivative_of(const Node& composite) {
  return ops::find_derivative(composite.attributes.text("name"));
}

Application application_of(const Node& node) {
  return {node.attributes, node.operands, node.results()};
}

}  // namespace

CompositeKind kind_of(const Node& composite) {
  const std::string& name = composite.attributes.text("name");
  if (name == kCheckpoint) return CompositeKind::checkpoint;
  if (name == kCustomJvp || name == kCustomVjp || name == kRuleLeftOut) {
    return CompositeKind::custom;
  }
  return derivative_of(composite) != nullptr ? CompositeKind::ruled : CompositeKind::plain;
}

size_t operands_of_rule(const Node& composite) {
  if (kind_of(composite) == CompositeKind::ruled) return composite.operands.size();
  const Attributes& attributes = composite.attributes;
  if (attributes.find("inputs") == nullptr) return 0;
  const int64_t seeds =
      attributes.integer(attributes.text("name") == kCustomJvp ? "inputs" : "outputs");
  return attributes.integer("inputs") + attributes.integer("outputs") + seeds;
}

std::optional<Tangents> push_composite(const Node& composite, const Tangents& tangents) {
  if (kind_of(composite) == CompositeKind::custom) {
    return CustomRule(composite, present(tangents)).push(tangents);
  }
  const ops::Derivative* derivative = derivative_of(composite);
  if (derivative == nullptr || derivative->forward == nullptr) return std::nullopt;
  return derivative->forward(application_of(composite), tangents);
}

Tangents pull_composite(const Node& composite, const Tangents& cotangents, const Wanted& wanted) {
  const CompositeKind kind = kind_of(composite);
  if (kind == CompositeKind::custom) return CustomRule(composite, wanted).pull(cotangents);
  if (kind == CompositeKind::checkpoint) {
    Values inputs = composite.operands;
    std::ranges::transform(inputs, inputs.begin(), ops::barrier);
    const auto again = [&](const Values& arguments) {
      return inline_region(*composite.graph, composite.regions[0], arguments);
    };
    return pull_back(again, inputs, wanted, cotangents);
  }
  const ops::Derivative& derivative = *derivative_of(composite);
  const Application at = application_of(composite);
  if (derivative.backward != nullptr) return derivative.backward(at, cotangents, wanted);
  return transpose([&](const Tangents& tangents) { return derivative.forward(at, tangents); },
                   composite.operands, wanted, cotangents);
}

Value stop_gradient(Value x) { return ops::detach(x); }

Values checkpoint(Function function, const Values& inputs) {
  return close_over(kCheckpoint, trace(function, inputs), inputs);
}

Values custom_jvp(Function function, Rule rule, const Values& inputs) {
  return with_custom_rule(kCustomJvp, function, rule, inputs);
}

Values custom_vjp(Function function, Rule rule, const Values& inputs) {
  return with_custom_rule(kCustomVjp, function, rule, inputs);
}

}  // namespace tensmith::autodiff
