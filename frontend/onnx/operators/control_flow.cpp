// If, Loop and Scan. Their subgraphs see the values of the enclosing ones.

#include <algorithm>
#include <optional>

#include "frontend/onnx/graph_reader.h"
#include "frontend/onnx/operands.h"
#include "frontend/onnx/packed_tensors.h"
#include "frontend/onnx/regions.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/lists.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Value as_condition(Value value) {
  require_boolean(value);
  return as_scalar(value, "the condition");
}

Data lower_if(Operation& op) {
  const Value condition = as_condition(op.input(0));
  const captured::Block& then = op.block("then_branch");
  const captured::Block& otherwise = op.block("else_branch");
  if (then.results.size() != otherwise.results.size()) {
    fail("the branches give ", then.results.size(), " and ", otherwise.results.size(), " outputs");
  }
  return choose(
      condition, [&] { return op.lower(then, {}); }, [&] { return op.lower(otherwise, {}); });
}
ONNX_OP(If, lower_if);

// After the next state, a step gives `count` tensors. Each is stacked with those of the other
// trips.
Data repeat_and_stack(Graph& graph, const Data& initial, size_t count, const Repetition& loop) {
  const size_t carried = initial.size();
  const auto step = [&](const Data& state) {
    Data next = loop.step(part(state, 0, carried));
    for (size_t i = carried; i < next.size(); ++i) {
      const Sequence& earlier = sequence_of(state[i]);
      const PackedTensors added = packed(Values{tensor_of(next[i])});
      next[i] = {length_of(earlier) == 0 ? added : appended(packed(earlier), added)};
    }
    return next;
  };
  Data results =
      run_loop(graph, joined(initial, Data(count, {Sequence()})), {loop.proceed, step, loop.trips});
  for (size_t i = carried; i < results.size(); ++i) {
    results[i] = {stacked(packed(sequence_of(results[i])))};
  }
  return results;
}

// A state is the trip's number, the condition, and the carried values. As in ONNX Runtime, the
// body's condition counts even if the node has none: exporters write `break` that way.
class LoopLowering {
 public:
  explicit LoopLowering(Operation& op)
      : op_(op), body_(op.block("body")), vector_inputs_(op.ints(kVectorInputs, Ints{})) {
    if (op.optional_input(0)) {
      limit_ = to(as_scalar(index_input(op, 0), "the trip count"), DType::i64);
    }
    const Value condition =
        op.optional_input(1) ? as_condition(op.input(1)) : ones(op.graph(), {}, DType::boolean);
    initial_ = joined(data_of({zeros(op.graph(), {}, DType::i64), condition}), op.data(2));
    if (body_.results.size() < initial_.size() - 1) {
      fail("the body gives ", body_.results.size(), " outputs, but needs ", initial_.size() - 1);
    }
  }

  Data run() {
    std::optional<Data> results = as_scan();
    if (!results) results = as_repetition();
    if (!limit_ && !ends_early_ && !op_.optional_input(1)) {
      fail("the loop has neither a trip count nor a condition, so never ends");
    }
    return part(*results, 2);
  }

 private:
  size_t scan_output_count() const { return body_.results.size() + 1 - initial_.size(); }

  // Gives the next state, and then the scan outputs.
  Data run_trip(const Data& state) {
    Data arguments = state;
    arguments[1] = {ones(op_.graph(), {}, DType::boolean)};
    for (const int64_t i : vector_inputs_) arguments[i] = {unsqueeze(tensor_of(arguments[i]), 0)};
    Data next = op_.lower(body_, arguments);
    const Value condition = as_condition(tensor_of(next[0]));
    ends_early_ |= known_truth(condition) != true;
    next[0] = {condition};
    return joined(Data{{tensor_of(state[0]) + 1}}, next);
  }

  Value proceeds(const Data& state) const {
    if (!limit_) return tensor_of(state[1]);
    return (tensor_of(state[0]) < *limit_) & tensor_of(state[1]);
  }

  std::optional<Expr> trips_from(const Data& state) const {
    if (!limit_ || ends_early_) return std::nullopt;
    return single_integer(where(proceeds(state), *limit_ - tensor_of(state[0]), 0), 0, "the trips");
  }

  // Writes the scan outputs in place, and has a gradient.
  std::optional<Data> as_scan() {
    const bool carries_tensors = std::ranges::all_of(initial_, [](const Datum& datum) {
      return std::holds_alternative<Value>(datum.content) && !datum.is_present;
    });
    if (scan_output_count() == 0 || !carries_tensors) return std::nullopt;
    const std::optional<Expr> trips = trips_from(initial_);
    if (!trips) return std::nullopt;
    const std::optional<Values> results =
        try_scan(op_.graph(), *trips, tensors_of(initial_), {}, [&](const Values& state) {
          const Data next = run_trip(data_of(state));
          return ends_early_ ? std::nullopt : std::optional(next);
        });
    return results ? std::optional(data_of(*results)) : std::nullopt;
  }

  Data as_repetition() {
    return repeat_and_stack(op_.graph(), initial_, scan_output_count(),
                            {[&](const Data& state) { return proceeds(state); },
                             [&](const Data& state) { return run_trip(state); },
                             [&](const Data& state) { return trips_from(state); }});
  }

  Operation& op_;
  const captured::Block& body_;
  Ints vector_inputs_;
  OptionalValue limit_;
  Data initial_;
  bool ends_early_ = false;
};
ONNX_OP(Loop, [](Operation& op) { return LoopLowering(op).run(); });

// An attribute of Scan with a number for each of `count` tensors.
Ints scan_option(Operation& op, const std::string& name, size_t count) {
  Ints values = op.ints(name, Ints(count, 0));
  if (values.size() != count)
    fail("'", name, "' must hold ", count, " numbers, not ", values.size());
  const auto is_flag = [](int64_t value) { return value == 0 || value == 1; };
  if (name.ends_with("directions") && !std::ranges::all_of(values, is_flag)) {
    fail("'", name, "' must hold only 0 and 1");
  }
  return values;
}

Values of_one_length(const Values& tensors, int64_t axis) {
  return agree_on_axis(tensors, axis, [] { return "the inputs of the scan differ in length"; });
}

Values run_scan_body(Operation& op, const Values& arguments, size_t state_count) {
  Values next = tensors_of(op.lower(op.block("body"), data_of(arguments)));
  for (size_t i = 0; i < state_count; ++i) {
    next[i] = conform(next[i], arguments[i].shape(), "a state of the scan");
  }
  return next;
}

Values scan_sequences(Operation& op, const Values& states, const Values& sequences) {
  Graph& graph = op.graph();
  const Expr length = sequences[0].size(0);
  const auto run_trip = [&](const Values& arguments) {
    return data_of(run_scan_body(op, arguments, states.size()));
  };
  if (std::optional<Values> results = try_scan(graph, length, states, sequences, run_trip)) {
    return *std::move(results);
  }

  // The data decides the size of a scan output. The position comes first.
  const auto step = [&](const Data& state) {
    const Value position = tensor_of(state[0]);
    Values arguments = tensors_of(part(state, 1));
    for (const Value x : sequences) arguments.push_back(take_axis(x, 0, position));
    return joined(Data{{position + 1}}, run_trip(arguments));
  };
  const Data results =
      repeat_and_stack(graph, data_of(joined(Values{zeros(graph, {}, DType::i64)}, states)),
                       op.block("body").results.size() - states.size(),
                       {[&](const Data& state) { return tensor_of(state[0]) < length; }, step,
                        [](const Data&) { return std::optional<Expr>(); }});
  return tensors_of(part(results, 1));
}

// Opset 8 has a batch axis in front of everything, and a length for each of its sequences.
Values scan_batch(Operation& op, const Values& inputs, size_t state_count) {
  Graph& graph = op.graph();
  const Ints directions = scan_option(op, "directions", inputs.size() - state_count);
  const Values sequences = of_one_length(part(inputs, state_count), 1);
  const Expr longest = sequences[0].size(1);
  const Value lengths = op.optional_input(0) ? to(index_input(op, 0), DType::i64)
                                             : full(graph, {sequences[0].size(0)}, longest);
  require_all((lengths >= 0) & (lengths <= longest),
              [] { return "sequence_lens holds a length that the inputs do not have"; });
  const Values batch =
      of_one_length(joined(joined(part(inputs, 0, state_count), sequences), {lengths}), 0);

  return prims::scan(graph, batch[0].size(0), {}, batch, [&](const Values& example) {
    const Value length = example.back();
    const Expr trips = prims::bind(length, {.low = 0});
    Values slices = part(example, state_count, inputs.size());
    for (size_t i = 0; i < slices.size(); ++i) {
      slices[i] = prims::slice_axis(slices[i], 0, 0, trips);
      if (directions[i] == 1) slices[i] = flip(slices[i], {0});
    }
    Values results = prims::scan(
        graph, trips, part(example, 0, state_count), slices,
        [&](const Values& arguments) { return run_scan_body(op, arguments, state_count); });
    for (size_t i = state_count; i < results.size(); ++i) {
      const Value rest =
          zeros(graph, with_size(results[i].shape(), 0, longest - trips), results[i].dtype());
      results[i] = prims::cat({results[i], rest}, 0);
    }
    return results;
  });
}

Values lower_scan(Operation& op) {
  const Values inputs = op.inputs(op.opset() < 9 ? 1 : 0);
  const int64_t scanned = op.integer("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(inputs)) {
    fail("num_scan_inputs must be in 1..", inputs.size(), ", not ", scanned);
  }
  const size_t state_count = inputs.size() - scanned;
  const size_t result_count = op.block("body").results.size();
  if (result_count < state_count) {
    fail("the body gives ", result_count, " outputs, but needs ", state_count);
  }
  if (op.opset() < 9) return scan_batch(op, inputs, state_count);

  Values sequences = part(inputs, state_count);
  const Ints input_axes = scan_option(op, "scan_input_axes", scanned);
  const Ints input_directions = scan_option(op, "scan_input_directions", scanned);
  for (int64_t i = 0; i < scanned; ++i) {
    Value& x = sequences[i];
    x = movedim(x, {existing_axis(x, input_axes[i])}, {0});
    if (input_directions[i] == 1) x = flip(x, {0});
  }
  Values results = scan_sequences(op, part(inputs, 0, state_count), of_one_length(sequences, 0));

  const Ints output_axes = scan_option(op, "scan_output_axes", result_count - state_count);
  const Ints output_directions = scan_option(op, "scan_output_directions", output_axes.size());
  for (size_t i = 0; i < output_axes.size(); ++i) {
    Value& x = results[state_count + i];
    x = movedim(output_directions[i] == 1 ? flip(x, {0}) : x, {0}, {output_axes[i]});
  }
  return results;
}
ONNX_OP(Scan, lower_scan);

}  // namespace
}  // namespace tensmith::onnx
