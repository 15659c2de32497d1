// The transforms and the control flow of the C++ API, over those of passes/autodiff and ir/.
#include "tensmith/transforms.h"

#include "api/executable.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/lists.h"
#include "ops/creation.h"
#include "ops/promotion.h"
#include "ops/shapes.h"
#include "passes/autodiff/autodiff.h"
#include "tensmith/control_flow.h"

namespace tensmith::detail {
namespace {

using api::perform;
using api::Trace;

// Of outputs and then `count` derivatives.
Derived split(const Tensors& tensors, size_t count) {
  const size_t outputs = tensors.size() - count;
  return {part(tensors, 0, outputs), part(tensors, outputs)};
}

Values read_inputs(Trace& trace, const Tensors& inputs, std::string_view transform) {
  if (inputs.empty()) fail(transform, " needs an argument that holds a tensor");
  return trace.read(inputs);
}

Values read_differentiable(Trace& trace, const Tensors& inputs, std::string_view transform) {
  const Values values = read_inputs(trace, inputs, transform);
  if (std::ranges::none_of(values, is_inexact, &Value::dtype)) {
    fail(transform, " differentiates with respect to floats, but got ",
         to_string(values[0].type()));
  }
  return values;
}

// Tangents or cotangents, of exactly the types of their values. Those of integers are ignored.
Values conform_seeds(Values seeds, const Values& values, std::string_view role) {
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (!is_inexact(values[i].dtype())) continue;
    if (seeds[i].dtype() != values[i].dtype()) {
      fail(role, " of ", to_string(values[i].type()), " cannot be ", to_string(seeds[i].type()));
    }
    seeds[i] = ops::conform(seeds[i], values[i].shape(), role);
  }
  return seeds;
}

autodiff::Tangents as_tangents(const Values& seeds, size_t count) {
  autodiff::Tangents tangents(seeds.begin(), seeds.end());
  tangents.resize(count);
  return tangents;
}

// A user's function as one over values. What it assigns leaves it as further results.
class Effectful {
 public:
  Effectful(Trace& trace, Body function, const Tensors& inputs)
      : trace_(trace), function_(function), inputs_(inputs) {}

  auto callback() {
    return [this](const Values& arguments) {
      const Trace::Effects effects = trace_.run_nested(function_, arguments, inputs_);
      assigned_ = effects.assigned;
      return joined(effects.results, effects.assigned_values);
    };
  }

  // Makes the assignments, and gives the function's own results.
  Values settle(const Values& outputs) const {
    const size_t count = outputs.size() - assigned_.size();
    for (size_t i = 0; i < assigned_.size(); ++i) trace_.assign(assigned_[i], outputs[count + i]);
    return part(outputs, 0, count);
  }

 private:
  Trace& trace_;
  Body function_;
  const Tensors& inputs_;
  Tensors assigned_;
};

Values run_pure(Trace& trace, std::string_view owner, Body function, const Values& arguments,
                const Tensors& originals = {}) {
  Trace::Effects effects = trace.run_nested(function, arguments, originals);
  if (!effects.assigned.empty()) {
    fail("a function of ", owner, " assigns to a tensor ",
         to_string(effects.assigned_values[0].type()),
         " that was made outside it; return the new value, and assign it afterwards");
  }
  return std::move(effects.results);
}

Value as_predicate(Value x, std::string_view owner) {
  if (x.type().element_count() != 1) {
    fail("the predicate of ", owner, " must have one element, but is ", to_string(x.type()));
  }
  return prims::reshape(ops::to(x, DType::boolean), {});
}

}  // namespace

Derived value_and_grad(Body function, const Tensors& inputs) {
  const auto build = [&](Trace& trace) {
    const auto loss = [&](const Tensors& arguments) {
      Tensors results = function(arguments);
      if (results.empty() || results[0].dim() != 0 || !is_float(results[0].dtype())) {
        fail("grad needs a function whose first result is a float of rank 0, but that is ",
             results.empty() ? "missing" : to_string(Access::state(results[0]).type()),
             "; sum it, or use vjp or jacobian");
      }
      return results;
    };
    Effectful effectful(trace, loss, inputs);
    const auto [outputs, gradients] =
        autodiff::value_and_grad(effectful.callback(), read_differentiable(trace, inputs, "grad"));
    return joined(effectful.settle(outputs), gradients);
  };
  return split(perform("grad", build), inputs.size());
}

Derived vjp(Body function, const Tensors& inputs, const Tensors& cotangents) {
  const auto build = [&](Trace& trace) {
    const Values seeds = trace.read(cotangents);
    Effectful effectful(trace, function, inputs);
    const autodiff::Pullback pullback =
        autodiff::vjp(effectful.callback(), read_differentiable(trace, inputs, "vjp"));
    const Values outputs = effectful.settle(pullback.outputs());
    return joined(outputs, pullback(as_tangents(conform_seeds(seeds, outputs, "the cotangent"),
                                                pullback.outputs().size())));
  };
  return split(perform("vjp", build), inputs.size());
}

Derived jvp(Body function, const Tensors& inputs, const Tensors& tangents) {
  const Tensors results = perform("jvp", [&](Trace& trace) {
    const Values values = read_differentiable(trace, inputs, "jvp");
    const Values seeds = conform_seeds(trace.read(tangents), values, "the tangent");
    Effectful effectful(trace, function, inputs);
    const autodiff::Dual dual =
        autodiff::jvp(effectful.callback(), values, as_tangents(seeds, seeds.size()));
    const Values outputs = effectful.settle(dual.outputs);
    return joined(outputs, part(dual.tangents, 0, outputs.size()));
  });
  return split(results, results.size() / 2);
}

Tensor jacobian(Body function, const Tensor& input) {
  const Tensors inputs = {input};
  return perform("jacobian", [&](Trace& trace) {
    const Values values = read_differentiable(trace, inputs, "jacobian");
    Effectful effectful(trace, function, inputs);
    const autodiff::Pullback pullback = autodiff::vjp(effectful.callback(), values);
    const Value result = effectful.settle(pullback.outputs())[0];
    ops::require_float(result, "take the Jacobian of");
    const Expr count = result.type().element_count();
    const Value basis = prims::reshape(ops::eye(trace.graph(), count, count, result.dtype()),
                                       ops::join({count}, result.shape()));
    const Values rows = autodiff::vmap(
        [&](const Values& seed) { return pullback(as_tangents(seed, pullback.outputs().size())); },
        {basis}, {0});
    return Values{prims::reshape(rows[0], ops::join(result.shape(), values[0].shape()))};
  })[0];
}

Tensors vmap(Body function, const Flat& arguments, const Axes& axes) {
  if (!axes.empty() && axes.size() != arguments.ends.size()) {
    fail("vmap has axes for ", axes.size(), " arguments, but the call has ", arguments.ends.size());
  }
  Axes tensor_axes;
  for (size_t i = 0; i < arguments.ends.size(); ++i) {
    tensor_axes.resize(arguments.ends[i], axes.empty() ? 0 : axes[i]);
  }
  return perform("vmap", [&](Trace& trace) {
    return autodiff::vmap(
        [&](const Values& slices) {
          return run_pure(trace, "vmap", function, slices, arguments.tensors);
        },
        read_inputs(trace, arguments.tensors, "vmap"), tensor_axes);
  });
}

Tensors stop_gradient(const Tensors& tensors) {
  return perform("stop_gradient", [&](Trace& trace) {
    Values values = trace.read(tensors);
    std::ranges::transform(values, values.begin(), autodiff::stop_gradient);
    return values;
  });
}

Tensors checkpoint(Body function, const Tensors& inputs) {
  return perform("checkpoint", [&](Trace& trace) {
    Effectful effectful(trace, function, inputs);
    return effectful.settle(
        autodiff::checkpoint(effectful.callback(), read_inputs(trace, inputs, "checkpoint")));
  });
}

Tensors with_rule(Mode mode, Body function, Rule rule, const Tensors& inputs) {
  const bool is_forward = mode == Mode::forward;
  const std::string_view name = is_forward ? "custom_jvp" : "custom_vjp";
  return perform(name, [&](Trace& trace) {
    const auto forward = [&](const Values& arguments) {
      return run_pure(trace, name, function, arguments, inputs);
    };
    const auto derivative = [&](const Values& arguments, const Values& outputs,
                                const Values& seeds) {
      const auto call_rule = [&](const Tensors& all) {
        const size_t first_seed = arguments.size() + outputs.size();
        return rule(part(all, 0, arguments.size()), part(all, arguments.size(), first_seed),
                    part(all, first_seed, first_seed + seeds.size()));
      };
      const Values results =
          run_pure(trace, name, call_rule, joined(joined(arguments, outputs), seeds));
      const Values& wanted = is_forward ? outputs : arguments;
      if (results.size() != wanted.size()) {
        fail("the rule of ", name, " gives ", results.size(), " tensors, but must give ",
             wanted.size());
      }
      return conform_seeds(results, wanted, is_forward ? "the tangent" : "the gradient");
    };
    return (is_forward ? autodiff::custom_jvp : autodiff::custom_vjp)(
        forward, derivative, read_inputs(trace, inputs, name));
  });
}

Tensors cond(const Tensor& predicate, Body then, Body otherwise) {
  return perform("cond", [&](Trace& trace) {
    return prims::cond(
        as_predicate(trace.read(predicate), "cond"),
        [&] { return run_pure(trace, "cond", then, {}); },
        [&] { return run_pure(trace, "cond", otherwise, {}); });
  });
}

Tensors while_loop(Body proceed, Body step, const Tensors& initial) {
  return perform("while_loop", [&](Trace& trace) {
    return prims::while_loop(
        read_inputs(trace, initial, "while_loop"),
        [&](const Values& state) {
          return as_predicate(run_pure(trace, "while_loop", proceed, state)[0], "while_loop");
        },
        [&](const Values& state) { return run_pure(trace, "while_loop", step, state); });
  });
}

Tensors scan(Body step, const Tensors& initial, const Tensors& stacked) {
  return perform("scan", [&](Trace& trace) {
    Values sequence = trace.read(stacked);
    if (sequence.empty()) fail("scan needs a sequence that holds a tensor, such as arange(length)");
    for (Value& item : sequence) {
      if (item.rank() == 0)
        fail("cannot scan over ", to_string(item.type()), ", which has no axis");
      item = ops::conform(item, ops::with_size(item.shape(), 0, sequence[0].size(0)),
                          "a tensor of the sequence");
    }
    return prims::scan(trace.graph(), sequence[0].size(0), trace.read(initial), sequence,
                       [&](const Values& inputs) { return run_pure(trace, "scan", step, inputs); });
  });
}

}  // namespace tensmith::detail
