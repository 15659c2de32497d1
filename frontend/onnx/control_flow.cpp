// If and Loop. Their subgraphs see the values of the enclosing ones.

#include <optional>

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/replay.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Value as_condition(Value value) {
  require_boolean(value);
  return as_scalar(value, "the condition");
}

// Exporters guard on sizes with an If whose other branch may be invalid, so that one is skipped.
Values lower_if(Operation& op) {
  const Value condition = as_condition(op.input(0));
  const captured::Block& then = op.block("then_branch");
  const captured::Block& otherwise = op.block("else_branch");
  if (then.results.size() != otherwise.results.size()) {
    fail("the branches give ", then.results.size(), " and ", otherwise.results.size(), " outputs");
  }
  if (const std::optional<bool> known = known_truth(condition)) {
    return op.lower(*known ? then : otherwise, {});
  }
  return prims::cond(
      condition, [&] { return op.lower(then, {}); }, [&] { return op.lower(otherwise, {}); });
}
ONNX_OP(If, lower_if);

Value keep_type(Value next, const Type& type) {
  const auto message = [&] {
    return concat("a value that the loop carries changes from ", to_string(type), " to ",
                  to_string(next.type()), ", which is not supported");
  };
  if (next.dtype() != type.dtype || next.rank() != type.rank()) fail(message());
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    require(next.graph(), is_equal(next.size(axis), type.shape[axis]), message);
  }
  return restate(next, type.shape);
}

// Takes the trip's number, the condition and the carried values. Gives the next number, the next
// condition, the carried values and then the scan outputs.
Values run_trip(Operation& op, const captured::Block& body, const Values& state) {
  Values next = op.lower(body, state);
  next.front() = as_condition(next.front());
  next.insert(next.begin(), state.front() + 1);
  for (size_t i = 2; i < state.size(); ++i) next[i] = keep_type(next[i], state[i].type());
  return next;
}

Expr trip_count(Value limit, Value condition) {
  return integers(where(condition, maximum(limit, 0), 0), 0, "the trips").front();
}

// A loop that turns out to run for its whole trip count becomes a scan, which has a gradient.
Values loop_while(Operation& op, const captured::Block& body, const OptionalValue& limit,
                  const Values& initial) {
  const bool heeds_condition = op.optional_input(1).has_value();
  const auto proceed = [&](const Values& state) {
    if (!limit) return state[1];
    return heeds_condition ? (state[0] < *limit) & state[1] : state[0] < *limit;
  };
  bool ends_early = false;
  const auto step = [&](Values state) {
    if (heeds_condition) state[1] = full_like(state[1], 1);
    Values next = run_trip(op, body, state);
    ends_early = heeds_condition && known_truth(next[1]) != true;
    return next;
  };
  const Region draft = op.graph().build_region(
      {}, [&](const Values&) { return prims::while_loop(initial, proceed, step); });
  Replay replay(op.graph());
  if (!limit || ends_early) return replay.call(draft, {});

  const Node& loop = *draft.results[0].node;
  for (const Node* node : draft.nodes) {
    if (node != &loop) replay.copy(*node);
  }
  Values results =
      prims::scan(op.graph(), trip_count(*limit, initial[1]), replay(loop.operands), {},
                  [&](const Values& state) { return replay.call(loop.regions[1], state); });
  results.resize(initial.size());
  return results;
}

// The number of trips sizes the scan outputs, so the body must not end the loop.
Values loop_with_scan_outputs(Operation& op, const captured::Block& body,
                              const OptionalValue& limit, const Values& initial) {
  constexpr std::string_view kRefusal =
      "scan outputs are supported only in a loop that has a trip count and cannot end early";
  if (!limit) fail(kRefusal);
  const bool heeds_condition = op.optional_input(1).has_value();
  return prims::scan(op.graph(), trip_count(*limit, initial[1]), initial, {}, [&](Values state) {
    if (heeds_condition) state[1] = full_like(state[1], 1);
    Values next = run_trip(op, body, state);
    if (heeds_condition && known_truth(next[1]) != true) fail(kRefusal);
    return next;
  });
}

Values lower_loop(Operation& op) {
  const captured::Block& body = op.block("body");
  OptionalValue limit = op.optional_input(0);
  const OptionalValue condition = op.optional_input(1);
  if (!limit && !condition)
    fail("the loop has neither a trip count nor a condition, so never ends");
  if (limit) limit = to(as_scalar(index_input(op, 0), "the trip count"), DType::i64);

  Values initial = {zeros(op.graph(), {}, DType::i64),
                    condition ? as_condition(*condition) : ones(op.graph(), {}, DType::boolean)};
  for (const Value carried : op.inputs(2)) initial.push_back(carried);
  const size_t least_results = initial.size() - 1;
  if (body.results.size() < least_results) {
    fail("the body gives ", body.results.size(), " outputs, but needs ", least_results);
  }
  const Values results = body.results.size() == least_results
                             ? loop_while(op, body, limit, initial)
                             : loop_with_scan_outputs(op, body, limit, initial);
  return {results.begin() + 2, results.end()};
}
ONNX_OP(Loop, lower_loop);

}  // namespace
}  // namespace tensmith::onnx
