// What a region gives is known only once it is lowered. So each is first a draft, which no node
// holds, and is copied into the graph when the types of its border are settled.
#include "frontend/onnx/regions.h"

#include <algorithm>
#include <exception>

#include "frontend/onnx/broadcasting.h"
#include "frontend/onnx/forms.h"
#include "frontend/onnx/operands.h"
#include "frontend/onnx/size_arithmetic.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/lists.h"
#include "ir/replay.h"
#include "ops/impossible_sizes.h"
#include "ops/reductions.h"
#include "ops/shapes.h"

namespace tensmith::onnx {
namespace {

struct Draft {
  Region region;
  Data results;
};

Draft draft_of(Graph& graph, absl::FunctionRef<Data()> lower) {
  Draft draft;
  draft.region = graph.build_region({}, [&](const Values&) {
    draft.results = lower();
    return Values{};
  });
  return draft;
}

void redirect(const Replay& replay, Sequence& sequence) {
  auto* tensors = std::get_if<PackedTensors>(&sequence);
  if (tensors == nullptr) {
    sequence = replay(std::get<Values>(sequence));
    return;
  }
  tensors->elements = replay(tensors->elements);
  tensors->shapes = replay(tensors->shapes);
  for (std::optional<Expr>& size : tensors->shared) {
    if (size) size = replay.renamed(Exprs{*size})[0];
  }
}

Data copy_of(Graph& graph, const Draft& draft) {
  Replay replay(graph);
  for (const Node* node : draft.region.nodes) replay.copy(*node);
  Data data = draft.results;
  for (Datum& datum : data) {
    if (auto* tensor = std::get_if<Value>(&datum.content)) *tensor = replay(*tensor);
    if (auto* sequence = std::get_if<Sequence>(&datum.content)) redirect(replay, *sequence);
    if (datum.is_present) datum.is_present = replay(*datum.is_present);
  }
  return data;
}

struct Branch {
  Draft draft;
  Forms forms;
  std::exception_ptr failure;  // if the sizes rule it out
  std::string message;
};

Branch branch_of(Graph& graph, absl::FunctionRef<Data()> lower) {
  Branch branch;
  try {
    branch.draft = draft_of(graph, lower);
  } catch (const ops::ImpossibleSizes& error) {
    branch.failure = std::current_exception();
    branch.message = error.what();
  }
  branch.forms = forms_of(branch.draft.results, branch.draft.region);
  return branch;
}

// Exporters fill in a constant for a value that a branch leaves undefined.
bool differs_by_placeholders(const Branch& branch, const Branch& other) {
  for (size_t i = 0; i < branch.forms.size(); ++i) {
    if (!ranks_differ({branch.forms[i]}, {other.forms[i]})) continue;
    const Value x = std::get<Value>(branch.draft.results[i].content);
    if (!constant_data(x)) return false;
  }
  return true;
}

// A size that is the constant 1 in a branch still broadcasts after it.
void keep_broadcasting(Data& results, const Forms& branch) {
  for (size_t i = 0; i < results.size(); ++i) {
    auto* x = std::get_if<Value>(&results[i].content);
    if (x == nullptr || branch[i].kind != Form::Kind::tensor) continue;
    for (int64_t axis = 0; axis < x->rank(); ++axis) {
      if (branch[i].tensors[0].sizes[axis] != Expr(1) || x->size(axis) == 1) continue;
      const Value size = prims::sizes(x->graph(), DType::i64, {}, {x->size(axis)});
      *x = ops::restate_axis(*x, axis, chosen_size(hidden(size)));
    }
  }
}

bool requires_equal(const Region& region, const Expr& a, const Expr& b) {
  const Exprs conditions = {is_equal(a, b), is_equal(b, a)};
  return std::ranges::any_of(region.nodes, [&](const Node* node) {
    return node->prim == Prim::check &&
           std::ranges::count(conditions, node->attributes.expr("condition")) != 0;
  });
}

// Gives the tensors after a trip the sizes from before it, where checks have made them equal.
void restore_sizes(Graph& graph, Draft& trip, const Data& before) {
  for (size_t i = 0; i < before.size(); ++i) {
    const auto* old = std::get_if<Value>(&before[i].content);
    auto* x = std::get_if<Value>(&trip.results[i].content);
    if (old == nullptr || x == nullptr || old->rank() != x->rank()) continue;
    const auto are_equal = [&](const Expr& a, const Expr& b) {
      return a == b || requires_equal(trip.region, a, b) || requires_equal(graph.body(), a, b);
    };
    if (!std::ranges::equal(old->shape(), x->shape(), are_equal)) continue;
    const Region restated = graph.build_region(
        {}, [&](const Values&) { return Values{ops::restate(*x, old->shape())}; });
    trip.region.nodes = joined(trip.region.nodes, restated.nodes);
    *x = restated.results[0];
  }
}

// Only a size that is the constant 1 broadcasts, so it cannot become a symbol.
bool stretches(const Forms& before, const Forms& after) {
  const auto keeps_one = [](const std::optional<Expr>& a, const std::optional<Expr>& b) {
    return a != Expr(1) || b == Expr(1);
  };
  return !std::ranges::equal(before, after, [&](const Form& a, const Form& b) {
    return a.kind != Form::Kind::tensor || b.kind != Form::Kind::tensor ||
           std::ranges::equal(a.tensors[0].sizes, b.tensors[0].sizes, keeps_one);
  });
}

// A loop over the given forms. It is of use only if `needed` fits in those.
struct LoopDraft {
  Region region;  // gives the results of its last node, the loop
  Forms needed;
  bool fits = false;
};

LoopDraft draft_loop(Graph& graph, const Data& initial, const Forms& forms,
                     const Repetition& loop) {
  LoopDraft draft;
  const auto proceed = [&](const Values& carried) { return loop.proceed(receive(carried, forms)); };
  const auto step = [&](const Values& carried) {
    Data state;
    Draft trip = draft_of(graph, [&] { return loop.step(state = receive(carried, forms)); });
    restore_sizes(graph, trip, state);
    draft.needed = forms_of(trip.results, trip.region);
    draft.fits = !ranks_differ(forms, draft.needed) && widened(forms, draft.needed) == forms;
    return draft.fits ? send(graph, copy_of(graph, trip), forms, carried) : carried;
  };
  draft.region = graph.build_region({}, [&](const Values&) {
    return prims::while_loop(send(graph, initial, forms), proceed, step);
  });
  return draft;
}

Values copy_of(Graph& graph, const LoopDraft& draft, const std::optional<Expr>& trips) {
  Replay replay(graph);
  if (!trips) return replay.call(draft.region, {});
  const Node& loop = *draft.region.results[0].node;
  for (const Node* node : draft.region.nodes) {
    if (node != &loop) replay.copy(*node);
  }
  return prims::scan(graph, *trips, replay(loop.operands), {},
                     [&](const Values& state) { return replay.call(loop.regions[1], state); });
}

// With `may_peel`, a first trip that is unlike the others may be lowered apart from them.
Data repeat_from(Graph& graph, const Data& initial, const Repetition& loop, bool may_peel) {
  Forms forms = forms_of(initial);
  while (true) {
    const LoopDraft draft = draft_loop(graph, initial, forms, loop);
    if (draft.fits) return receive(copy_of(graph, draft, loop.trips(initial)), forms);
    if (may_peel && stretches(forms, draft.needed)) {
      return choose(
          loop.proceed(initial),
          [&] { return repeat_from(graph, loop.step(initial), loop, false); },
          [&] { return initial; });
    }
    if (ranks_differ(forms, draft.needed)) fail("a value that the loop carries changes its rank");
    forms = widened(forms, draft.needed);
  }
}

}  // namespace

Data choose(Value condition, absl::FunctionRef<Data()> then, absl::FunctionRef<Data()> otherwise) {
  // Exporters guard on sizes with an If whose other branch may be invalid, so that one is skipped.
  if (const std::optional<bool> known = known_truth(condition))
    return *known ? then() : otherwise();
  Graph& graph = condition.graph();
  const Branch first = branch_of(graph, then);
  const Branch second = branch_of(graph, otherwise);
  const auto only = [&](bool truth, const std::string& failure) {
    ops::require_all(truth ? condition : prims::apply(Prim::bitwise_not, {condition}),
                     [&] { return failure; });
    return copy_of(graph, truth ? first.draft : second.draft);
  };
  if (first.failure && second.failure) std::rethrow_exception(first.failure);
  if (first.failure) return only(false, first.message);
  if (second.failure) return only(true, second.message);
  if (ranks_differ(first.forms, second.forms)) {
    const bool truth =
        !differs_by_placeholders(first, second) || differs_by_placeholders(second, first);
    return only(truth, concat("the condition is ", truth ? "false" : "true",
                              ", which would give a tensor of another rank than was compiled"));
  }
  const Forms forms = widened(first.forms, second.forms);
  Data results =
      receive(prims::cond(
                  condition, [&] { return send(graph, copy_of(graph, first.draft), forms); },
                  [&] { return send(graph, copy_of(graph, second.draft), forms); }),
              forms);
  keep_broadcasting(results, first.forms);
  keep_broadcasting(results, second.forms);
  return results;
}

Data run_loop(Graph& graph, const Data& initial, const Repetition& loop) {
  return repeat_from(graph, initial, loop, true);
}

std::optional<Values> try_scan(Graph& graph, const Expr& length, const Values& initial,
                               const Values& scanned,
                               absl::FunctionRef<std::optional<Data>(const Values&)> step) {
  bool fits = false;
  const auto run_trip = [&](const Values& arguments) {
    Values carried = part(arguments, 0, initial.size());
    Draft trip = draft_of(graph, [&] { return step(arguments).value_or(Data{}); });
    if (trip.results.empty()) return carried;
    restore_sizes(graph, trip, data_of(carried));
    const Forms forms = forms_of(trip.results, trip.region);
    fits = part(forms, 0, carried.size()) == forms_of(data_of(carried)) &&
           forms == forms_of(trip.results);
    return fits ? tensors_of(copy_of(graph, trip)) : carried;
  };
  const Region draft = graph.build_region(
      {}, [&](const Values&) { return prims::scan(graph, length, initial, scanned, run_trip); });
  return fits ? std::optional(Replay(graph).call(draft, {})) : std::nullopt;
}

}  // namespace tensmith::onnx
