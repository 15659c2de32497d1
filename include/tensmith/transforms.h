// Derivatives and batching of functions over trees. They nest to any order, in and out of `jit`.
// A tensor that a function captures is a constant to the transform of that function.
#pragma once

#include "tensmith/tree.h"

namespace tensmith {

// For each argument, the axis that `vmap` maps over, or `std::nullopt` for one that is shared.
using Axes = std::vector<std::optional<int64_t>>;

namespace detail {

struct Derived {
  Tensors outputs, derivatives;
};
using Rule = Callback<Tensors(const Tensors& inputs, const Tensors& outputs, const Tensors& seeds)>;
enum class Mode : uint8_t { forward, reverse };

Derived value_and_grad(Body function, const Tensors& inputs);
Derived vjp(Body function, const Tensors& inputs, const Tensors& cotangents);
Derived jvp(Body function, const Tensors& inputs, const Tensors& tangents);
Tensor jacobian(Body function, const Tensor& input);
Tensors vmap(Body function, const Flat& arguments, const Axes& axes);
Tensors stop_gradient(const Tensors& tensors);
Tensors checkpoint(Body function, const Tensors& inputs);
Tensors with_rule(Mode mode, Body function, Rule rule, const Tensors& inputs);

// The function, as one from the arguments' tensors to the result's.
template <class F, class Result, class... Arguments>
auto flat_function(F& function, Returned<Result>& returned, const Arguments&... arguments) {
  return [&function, &returned, &arguments...](const Tensors& inputs) {
    auto copies = detail::with_tensors(Copies<Arguments...>(arguments...), inputs);
    return returned.keep(std::apply(function, copies));
  };
}

template <size_t... Positions, class F, class... Arguments>
auto differentiate(F& function, const Arguments&... arguments) {
  static_assert(((Positions < sizeof...(Arguments)) && ...), "there is no such argument");
  Copies<Arguments...> copies(arguments...);
  const auto chosen = std::make_tuple(std::get<Positions>(copies)...);
  Returned<ResultOf<F, Arguments...>> returned;
  const Derived derived = detail::value_and_grad(
      [&](const Tensors& inputs) {
        std::tie(std::get<Positions>(copies)...) = detail::with_tensors(chosen, inputs);
        return returned.keep(std::apply(function, copies));
      },
      tensmith::leaves(chosen));
  auto gradients = detail::with_tensors(chosen, derived.derivatives);
  if constexpr (sizeof...(Positions) == 1) {
    return std::pair(returned.with(derived.outputs), std::get<0>(std::move(gradients)));
  } else {
    return std::pair(returned.with(derived.outputs), std::move(gradients));
  }
}

template <Mode mode, class F, class R>
auto custom(F function, R rule) {
  return [=]<class... Arguments>(const Arguments&... arguments) {
    Returned<ResultOf<const F, Arguments...>> returned;
    const Copies<Arguments...> copies(arguments...);
    const auto flat_rule = [&](const Tensors& inputs, const Tensors& outputs,
                               const Tensors& seeds) {
      auto known = std::tuple_cat(detail::with_tensors(copies, inputs),
                                  std::make_tuple(returned.with(outputs)));
      if constexpr (mode == Mode::forward) {
        return tensmith::leaves(
            std::apply(rule, std::tuple_cat(known, detail::with_tensors(copies, seeds))));
      } else {
        return tensmith::leaves(
            std::apply(rule, std::tuple_cat(known, std::make_tuple(returned.with(seeds)))));
      }
    };
    return returned.with(detail::with_rule(mode,
                                           detail::flat_function(function, returned, arguments...),
                                           flat_rule, tensmith::leaves(copies)));
  };
}

}  // namespace detail

// A function that gives a pair: the result of `function`, and the gradient of its first tensor,
// which is a float of rank 0. The gradient is a tree like the argument at that position. For
// several positions it is a tuple of them.
template <size_t Position = 0, size_t... More, class F>
auto value_and_grad(F function) {
  return [=](const auto&... arguments) {
    return detail::differentiate<Position, More...>(function, arguments...);
  };
}

// A function that gives only the gradient.
template <size_t Position = 0, size_t... More, class F>
auto grad(F function) {
  return [=](const auto&... arguments) {
    return detail::differentiate<Position, More...>(function, arguments...).second;
  };
}

// `function(input)`, and the product of `cotangent`, a tree like the result, with the Jacobian.
template <class F, class Input, class Result>
std::pair<Result, Input> vjp(F function, const Input& input, const Result& cotangent) {
  const detail::Flat seeds = detail::flatten(cotangent);
  const detail::Derived derived = detail::vjp(
      [&](const Tensors& inputs) {
        Input copy = detail::with_tensors(input, inputs);
        const Result result = function(copy);
        detail::require_same_structure(detail::flatten(result), seeds, "the cotangent");
        return tensmith::leaves(result);
      },
      tensmith::leaves(input), seeds.tensors);
  return {detail::with_tensors(cotangent, derived.outputs),
          detail::with_tensors(input, derived.derivatives)};
}

// `function(input)`, and the product of the Jacobian with `tangent`.
template <class F, class Input>
auto jvp(F function, const Input& input, const Input& tangent) {
  detail::require_same_structure(detail::flatten(input), detail::flatten(tangent), "the tangent");
  detail::Returned<detail::ResultOf<F, Input>> returned;
  const detail::Derived derived = detail::jvp(detail::flat_function(function, returned, input),
                                              tensmith::leaves(input), tensmith::leaves(tangent));
  return std::pair(returned.with(derived.outputs), returned.with(derived.derivatives));
}

// For a function whose first argument and result are tensors, one that gives all derivatives of the
// second by the first. The result's axes come before the argument's.
template <class F>
auto jacobian(F function) {
  return [=](const Tensor& x, const auto&... others) {
    return detail::jacobian(
        [&](const Tensors& inputs) { return Tensors{function(inputs[0], others...)}; }, x);
  };
}

template <class F>
auto hessian(F function) {
  return tensmith::jacobian(tensmith::jacobian(std::move(function)));
}

// A function that applies `function` to each slice of its arguments, and stacks the results along
// a new first axis. Without `axes`, every argument is sliced along its first axis.
template <class F>
auto vmap(F function, const Axes& axes = {}) {
  return [=]<class... Arguments>(const Arguments&... arguments) {
    detail::Returned<detail::ResultOf<const F, Arguments...>> returned;
    return returned.with(detail::vmap(detail::flat_function(function, returned, arguments...),
                                      detail::flatten(arguments...), axes));
  };
}

// The same values, as constants to every derivative.
template <class Tree>
Tree stop_gradient(const Tree& tree) {
  return detail::with_tensors(tree, detail::stop_gradient(tensmith::leaves(tree)));
}

// The same function, whose backward pass computes its values again instead of keeping them.
template <class F>
auto checkpoint(F function) {
  return [=]<class... Arguments>(const Arguments&... arguments) {
    detail::Returned<detail::ResultOf<const F, Arguments...>> returned;
    return returned.with(detail::checkpoint(detail::flat_function(function, returned, arguments...),
                                            detail::flatten(arguments...).tensors));
  };
}

// The same function, with a derivative of its own. `rule(arguments..., result, cotangent)` gives a
// tree with one gradient for each tensor of the arguments.
template <class F, class Rule>
auto custom_vjp(F function, Rule rule) {
  return detail::custom<detail::Mode::reverse>(std::move(function), std::move(rule));
}

// Likewise. `rule(arguments..., result, tangents...)` is linear in the tangents, one for each
// argument, and gives the result's.
template <class F, class Rule>
auto custom_jvp(F function, Rule rule) {
  return detail::custom<detail::Mode::forward>(std::move(function), std::move(rule));
}

}  // namespace tensmith
