// Branches and loops that depend on the values of tensors. Each function is traced once. It may
// capture tensors, and cannot assign to those.
#pragma once

#include "tensmith/tree.h"

namespace tensmith {
namespace detail {

Tensors cond(const Tensor& predicate, Body then, Body otherwise);
Tensors while_loop(Body proceed, Body step, const Tensors& initial);
Tensors scan(Body step, const Tensors& initial, const Tensors& stacked);

}  // namespace detail

// `then()` if the predicate's one element is not zero, else `otherwise()`. Both give the same tree.
template <class Then, class Otherwise>
auto cond(const Tensor& predicate, Then then, Otherwise otherwise) {
  using Result = detail::ResultOf<Then>;
  detail::Returned<Result> returned;
  return returned.with(detail::cond(
      predicate, [&](const Tensors& /*none*/) { return returned.keep(then()); },
      [&](const Tensors& /*none*/) {
        const detail::Flat other = detail::flatten<Result>(otherwise());
        detail::require_same_structure(detail::flatten(returned.tree()), other,
                                       "the result of the second branch");
        return other.tensors;
      }));
}

// `while (proceed(state)) state = step(state);` and then the state.
template <class Proceed, class Step, class State>
State while_loop(Proceed proceed, Step step, const State& initial) {
  const detail::Flat flat = detail::flatten(initial);
  const Tensors last = detail::while_loop(
      [&](const Tensors& carried) {
        return Tensors{proceed(detail::with_tensors(initial, carried))};
      },
      [&](const Tensors& carried) {
        const detail::Flat next =
            detail::flatten<State>(step(detail::with_tensors(initial, carried)));
        detail::require_same_structure(flat, next, "the next state");
        return next.tensors;
      },
      flat.tensors);
  return detail::with_tensors(initial, last);
}

// Runs `step(state, slice)` for each slice of `sequence` along its first axis. A step gives a pair:
// the next state and an output. The result is a pair too: the last state and the stacked outputs.
template <class Step, class State, class Sequence>
auto scan(Step step, const State& initial, const Sequence& sequence) {
  using Output = std::tuple_element_t<1, std::invoke_result_t<Step&, State, Sequence>>;
  detail::Returned<std::pair<State, Output>> returned;
  const detail::Flat flat = detail::flatten(initial);
  return returned.with(detail::scan(
      [&](const Tensors& inputs) {
        auto [next, output] =
            std::apply(step, detail::with_tensors(std::make_tuple(initial, sequence), inputs));
        detail::require_same_structure(flat, detail::flatten<State>(next), "the next state");
        return returned.keep({std::move(next), std::move(output)});
      },
      flat.tensors, tensmith::leaves(sequence)));
}

}  // namespace tensmith
