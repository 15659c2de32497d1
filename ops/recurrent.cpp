#include "ops/recurrent.h"

#include <utility>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/creation.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/padding.h"
#include "ops/promotion.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

using Kind = RecurrentCell::Kind;

// Checks the cell and the state against an input of [..., batch, inputs].
void conform_all(RecurrentCell& cell, Value x, Values& state) {
  require_float(x, "run a recurrent layer on");
  const size_t states = cell.kind == Kind::lstm ? 2 : 1;
  if (state.size() != states) fail("expected ", states, " hidden states, but got ", state.size());
  require_rank(cell.hidden_weight, 2, "a hidden weight");
  const Expr hidden = floor_div(cell.hidden_weight.size(0), gate_count(cell.kind));
  const Expr rows = hidden * gate_count(cell.kind);
  const Expr outputs = cell.projection ? cell.hidden_weight.size(1) : hidden;

  const auto fit = [&](Value& tensor, const Shape& shape, std::string_view role) {
    require_same_dtype(x, tensor, "run a recurrent layer on");
    tensor = conform(tensor, shape, role);
  };
  fit(cell.input_weight, {rows, x.size(-1)}, "an input weight");
  fit(cell.hidden_weight, {rows, outputs}, "a hidden weight");
  if (cell.input_bias) fit(*cell.input_bias, {rows}, "a bias");
  if (cell.hidden_bias) fit(*cell.hidden_bias, {rows}, "a bias");
  if (cell.peepholes) fit(*cell.peepholes, {hidden * 3}, "peepholes");
  if (cell.projection) fit(*cell.projection, {outputs, hidden}, "a projection");
  fit(state[0], {x.size(-2), outputs}, "a hidden state");
  if (cell.kind == Kind::lstm) fit(state[1], {x.size(-2), hidden}, "a cell state");
}

// Like `linear`, but the sums are not rounded: a step rounds only its new state.
Value sums_of(Value x, Value weight, OptionalValue bias = {}) {
  const Value sums = prims::matmul(to(x, weight.dtype()), transpose(weight, 0, 1));
  return bias ? sums + widen(*bias) : sums;
}

// The part of every gate that needs no state, for [rows, inputs].
Value input_sums(const RecurrentCell& cell, Value x) {
  OptionalValue bias = cell.input_bias;
  const bool is_reset = cell.kind == Kind::gru && !cell.resets_before_product;
  if (cell.hidden_bias && !is_reset) {
    bias = bias ? widen(*bias) + *cell.hidden_bias : cell.hidden_bias;
  }
  return sums_of(x, cell.input_weight, bias);
}

Value gate_of(const RecurrentCell& cell, Value sums, int64_t gate) {
  const Expr hidden = floor_div(cell.hidden_weight.size(0), gate_count(cell.kind));
  const int64_t position = cell.gate_positions.empty() ? gate : cell.gate_positions.at(gate);
  return narrow(sums, 1, hidden * position, hidden);
}

Values lstm_step(const RecurrentCell& cell, Value inputs, Value previous, Value memory) {
  const Value sums = sums_of(previous, cell.hidden_weight) + inputs;
  const auto gate = [&](int64_t number, int64_t peephole, Value seen) {
    const Value sum = gate_of(cell, sums, number);
    if (!cell.peepholes) return cell.gate(sum);
    return cell.gate(sum +
                     seen * narrow(*cell.peepholes, 0, seen.size(1) * peephole, seen.size(1)));
  };
  const Value input = gate(0, 0, memory);
  const Value forget = cell.couples_gates ? 1 - input : gate(1, 2, memory);
  const Value next = forget * memory + input * cell.candidate(gate_of(cell, sums, 2));
  const Value output = gate(3, 1, next) * cell.output(next);
  return {cell.projection ? sums_of(output, *cell.projection) : output, next};
}

Value gru_step(const RecurrentCell& cell, Value inputs, Value previous) {
  const Expr hidden = previous.size(1);
  const Value weight = cell.hidden_weight;
  const Value sums = cell.resets_before_product
                         ? sums_of(previous, narrow(weight, 0, 0, hidden * 2))
                         : sums_of(previous, weight, cell.hidden_bias);
  const Value reset = cell.gate(gate_of(cell, inputs, 0) + gate_of(cell, sums, 0));
  const Value update = cell.gate(gate_of(cell, inputs, 1) + gate_of(cell, sums, 1));
  const Value recalled = cell.resets_before_product
                             ? sums_of(reset * previous, narrow(weight, 0, hidden * 2, hidden))
                             : reset * gate_of(cell, sums, 2);
  const Value candidate = cell.candidate(gate_of(cell, inputs, 2) + recalled);
  return (previous - candidate) * update + candidate;
}

Values step(const RecurrentCell& cell, Value inputs, const Values& state) {
  Values next;
  if (cell.kind == Kind::lstm) {
    next = lstm_step(cell, inputs, state[0], widen(state[1]));
  } else if (cell.kind == Kind::gru) {
    next = {gru_step(cell, inputs, state[0])};
  } else {
    next = {cell.candidate(sums_of(state[0], cell.hidden_weight) + inputs)};
  }
  for (Value& part : next) part = to(part, state[0].dtype());
  return next;
}

// PyTorch's operators

template <Kind kind, Value (*activation)(Value) = tanh>
Values one_step(Value x, Values state, Value input_weight, Value hidden_weight,
                OptionalValue input_bias, OptionalValue hidden_bias) {
  require_rank(x, 2, "an input");
  RecurrentCell cell{.kind = kind,
                     .input_weight = input_weight,
                     .hidden_weight = hidden_weight,
                     .input_bias = input_bias,
                     .hidden_bias = hidden_bias,
                     .candidate = activation};
  conform_all(cell, x, state);
  return step(cell, input_sums(cell, x), state);
}
#define CELL(state)                                    \
  "_cell(Tensor input, " state                         \
  " hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, " \
  "Tensor? b_hh=None)"
ATEN_OP(one_step<Kind::lstm>, "lstm" CELL("Tensor[]") " -> (Tensor, Tensor)");
ATEN_OP(one_step<Kind::gru>, "gru" CELL("Tensor") " -> Tensor");
ATEN_OP(one_step<Kind::plain>, "rnn_tanh" CELL("Tensor") " -> Tensor");
ATEN_OP(one_step<Kind::plain, relu>, "rnn_relu" CELL("Tensor") " -> Tensor");

// Each cell has two weights, then two biases, then an LSTM's projection.
std::vector<RecurrentCell> cells_of(const RecurrentCell& pattern, const Values& parameters,
                                    bool has_biases, int64_t count) {
  const int64_t given = std::ssize(parameters);
  const int64_t least = has_biases ? 4 : 2;
  const bool projects = pattern.kind == Kind::lstm && given == count * (least + 1);
  if (given != count * least && !projects) {
    fail("expected ", count * least, " weights and biases, but got ", given);
  }
  std::vector<RecurrentCell> cells(count, pattern);
  auto next = parameters.begin();
  for (RecurrentCell& cell : cells) {
    cell.input_weight = *next++;
    cell.hidden_weight = *next++;
    if (has_biases) {
      cell.input_bias = *next++;
      cell.hidden_bias = *next++;
    }
    if (projects) cell.projection = *next++;
  }
  return cells;
}

// Gives the outputs, and then each part of the last state. Time is the first axis.
Values run_layers(const RecurrentCell& pattern, Value x, OptionalValue lengths,
                  const Values& initial, const Values& parameters, bool has_biases,
                  int64_t layer_count, double probability, bool bidirectional) {
  if (layer_count < 1 || layer_count > std::ssize(parameters)) {
    fail("cannot make ", layer_count, " layers from ", parameters.size(), " weights and biases");
  }
  const int64_t directions = bidirectional ? 2 : 1;
  const std::vector<RecurrentCell> cells =
      cells_of(pattern, parameters, has_biases, layer_count * directions);
  std::vector<Values> states;  // by part of the state, then by cell
  for (const Value part : initial) {
    require_rank(part, 3, "a hidden state");
    states.push_back(
        unbind(conform(part, with_size(part.shape(), 0, std::ssize(cells)), "a hidden state"), 0));
  }

  for (int64_t first = 0; first < std::ssize(cells); first += directions) {
    if (first > 0) x = dropout(x, probability, probability != 0);
    Values outputs;
    for (int64_t cell = first; cell < first + directions; ++cell) {
      Values state;
      for (const Values& part : states) state.push_back(part[cell]);
      const Recurrence run = recur(
          cells[cell], x, state, cell == first ? Direction::forward : Direction::reverse, lengths);
      outputs.push_back(run.outputs);
      for (size_t part = 0; part < states.size(); ++part) states[part][cell] = run.state[part];
    }
    x = cat(outputs, 2);
  }
  Values results = {x};
  for (const Values& part : states) results.push_back(stack(part, 0));
  return results;
}

template <Kind kind, Value (*activation)(Value) = tanh>
Values layers(Value x, const Values& initial, const Values& parameters, bool has_biases,
              int64_t layer_count, double probability, bool train, bool bidirectional,
              bool batch_first) {
  require_rank(x, 3, "an input");
  Values results = run_layers({.kind = kind, .candidate = activation},
                              batch_first ? transpose(x, 0, 1) : x, {}, initial, parameters,
                              has_biases, layer_count, train ? probability : 0, bidirectional);
  if (batch_first) results[0] = transpose(results[0], 0, 1);
  return results;
}
#define LAYERS(state)                                       \
  ".input(Tensor input, " state                             \
  " hx, Tensor[] params, bool has_biases, int num_layers, " \
  "float dropout, bool train, bool bidirectional, bool batch_first)"
ATEN_OP(layers<Kind::lstm>, "lstm" LAYERS("Tensor[]") " -> (Tensor, Tensor, Tensor)");
ATEN_OP(layers<Kind::gru>, "gru" LAYERS("Tensor") " -> (Tensor, Tensor)");
ATEN_OP(layers<Kind::plain>, "rnn_tanh" LAYERS("Tensor") " -> (Tensor, Tensor)");
ATEN_OP(layers<Kind::plain, relu>, "rnn_relu" LAYERS("Tensor") " -> (Tensor, Tensor)");

// Packed sequences hold the rows of one step after another. The longest sequence comes first, and
// `batch_sizes` tells how many reach each step.

void require_descending(Value counts, const Expr& most, std::string_view name) {
  require_rank(counts, 1, name);
  if (!is_integer(counts.dtype())) fail("expected integers, but got ", to_string(counts.type()));
  const auto message = [&] {
    return concat("expected ", name, " in decreasing order, from at most ", to_string(most),
                  " to at least 1");
  };
  require(counts.graph(), is_at_most(1, counts.size(0)), message);
  require_all((counts >= 1) & (counts <= most), message);
  require_all(slice(counts, 0, 1, {}) <= slice(counts, 0, {}, -1), message);
}

Values pack_sequences(Value x, Value lengths, bool batch_first) {
  if (x.rank() < 2) fail("cannot pack ", to_string(x.type()), ": it needs two axes");
  if (batch_first) x = transpose(x, 0, 1);
  lengths = conform(lengths, {x.size(1)}, "sequence lengths");
  require_descending(lengths, x.size(0), "sequence lengths");
  const Expr longest = prims::bind(select(lengths, 0, 0), {.low = 0});
  const Value is_within = unsqueeze(prims::iota(x.graph(), longest), 1) < lengths;
  return {index(narrow(x, 0, 0, longest), {is_within}), sum(is_within, {1})};
}
ATEN_OP(
    pack_sequences,
    "_pack_padded_sequence(Tensor input, Tensor lengths, bool batch_first) -> (Tensor, Tensor)");

struct PaddedSequences {
  Value steps;      // [length, batch, ...]
  Value is_within;  // [length, batch]
};

PaddedSequences unpack_sequences(Value data, Value batch_sizes, const Expr& batch,
                                 const Scalar& fill) {
  require_descending(batch_sizes, batch, "batch sizes");
  require_all(eq(sum(batch_sizes), data.size(existing_axis(data, 0))), [&] {
    return concat("the batch sizes do not add up to the rows of ", to_string(data.type()));
  });
  const Value sequence = prims::iota(data.graph(), batch);
  const Value is_within = sequence < unsqueeze(batch_sizes, 1);
  const Value rows = unsqueeze(cumsum(batch_sizes, 0) - batch_sizes, 1) + sequence;
  const Value steps = take_axis(data, 0, where(is_within, rows, 0));
  const Shape placed = join(is_within.shape(), Shape(data.rank() - 1, 1));
  return {masked_fill(steps, ~reshape(is_within, placed), fill), is_within};
}

Values pad_packed_sequence(Value data, Value batch_sizes, bool batch_first, const Scalar& fill,
                           const Expr& total_length) {
  const Expr batch = prims::bind(select(batch_sizes, 0, 0), {.low = 0});
  auto [steps, is_within] = unpack_sequences(data, batch_sizes, batch, fill);
  const Expr length = select(is_less(0, total_length), total_length, steps.size(0));
  require(data.graph(), is_at_most(steps.size(0), length), [&] {
    return concat("the total length ", to_string(total_length), " is less than a sequence's");
  });
  Exprs amounts(2 * steps.rank());
  amounts.back() = length - steps.size(0);
  steps = pad(steps, amounts, "constant", fill);
  return {batch_first ? transpose(steps, 0, 1) : steps, sum(is_within, {0})};
}
ATEN_OP(pad_packed_sequence,
        "_pad_packed_sequence(Tensor data, Tensor batch_sizes, bool batch_first, "
        "Scalar padding_value, int total_length) -> (Tensor, Tensor)");

template <Kind kind, Value (*activation)(Value) = tanh>
Values packed_layers(Value data, Value batch_sizes, const Values& initial, const Values& parameters,
                     bool has_biases, int64_t layer_count, double probability, bool train,
                     bool bidirectional) {
  require_rank(data, 2, "packed data");
  if (initial.empty()) fail("expected a hidden state");
  require_rank(initial[0], 3, "a hidden state");
  const auto [steps, is_within] = unpack_sequences(data, batch_sizes, initial[0].size(1), 0);
  Values results =
      run_layers({.kind = kind, .candidate = activation}, steps, sum(is_within, {0}), initial,
                 parameters, has_biases, layer_count, train ? probability : 0, bidirectional);
  results[0] = conform(index(results[0], {is_within}), {data.size(0), results[0].size(2)}, "rows");
  return results;
}
#define PACKED_LAYERS(state)                                \
  ".data(Tensor data, Tensor batch_sizes, " state           \
  " hx, Tensor[] params, bool has_biases, int num_layers, " \
  "float dropout, bool train, bool bidirectional)"
ATEN_OP(packed_layers<Kind::lstm>, "lstm" PACKED_LAYERS("Tensor[]") " -> (Tensor, Tensor, Tensor)");
ATEN_OP(packed_layers<Kind::gru>, "gru" PACKED_LAYERS("Tensor") " -> (Tensor, Tensor)");
ATEN_OP(packed_layers<Kind::plain>, "rnn_tanh" PACKED_LAYERS("Tensor") " -> (Tensor, Tensor)");
ATEN_OP(packed_layers<Kind::plain, relu>,
        "rnn_relu" PACKED_LAYERS("Tensor") " -> (Tensor, Tensor)");

// One direction of one layer, as PyTorch traces an LSTM. The workspace is for oneDNN's gradient.
Values traced_lstm_layer(Value x, Value input_weight, Value hidden_weight, Value input_bias,
                         Value hidden_bias, Value output, Value memory, bool is_reversed,
                         const Ints& batch_sizes, int64_t mode, const Expr& /*hidden*/,
                         int64_t /*layers*/, bool has_biases, bool /*bidirectional*/,
                         bool batch_first, bool /*train*/) {
  constexpr int64_t kLstmMode = 2;
  if (mode != kLstmMode || !batch_sizes.empty() || batch_first)
    fail("expected an LSTM layer over a padded sequence, with time as its first axis");
  RecurrentCell cell{Kind::lstm, input_weight, hidden_weight};
  if (has_biases) {
    cell.input_bias = input_bias;
    cell.hidden_bias = hidden_bias;
  }
  const auto [outputs, state] = recur(cell, x, {flatten(output, 0, -2), flatten(memory, 0, -2)},
                                      is_reversed ? Direction::reverse : Direction::forward);
  return {outputs, reshape(state[0], output.shape()), reshape(state[1], memory.shape()),
          zeros(x.graph(), {0}, DType::u8)};
}
ATEN_OP(traced_lstm_layer,
        "mkldnn_rnn_layer(Tensor input, Tensor weight0, Tensor weight1, Tensor weight2, Tensor "
        "weight3, Tensor hx_, Tensor cx_, bool reverse, int[] batch_sizes, int mode, int "
        "hidden_size, int num_layers, bool has_biases, bool bidirectional, bool batch_first, bool "
        "train) -> (Tensor, Tensor, Tensor, Tensor)");

}  // namespace

int64_t gate_count(RecurrentCell::Kind kind) {
  if (kind == Kind::plain) return 1;
  return kind == Kind::gru ? 3 : 4;
}

// The directions are separate loops, so that the cache holds the weights of only one at a time.
Recurrence recur(RecurrentCell cell, Value x, Values state, Direction direction,
                 OptionalValue lengths) {
  require_rank(x, 3, "an input");
  conform_all(cell, x, state);
  const Expr length = x.size(0);
  const Expr batch = x.size(1);
  const auto in_order = [&](Value steps) {
    return direction == Direction::reverse ? flip(steps, {0}) : steps;
  };
  const Value sums = input_sums(cell, flatten(x, 0, 1));
  Values stacked = {in_order(prims::reshape(sums, {length, batch, sums.size(1)}))};
  OptionalValue is_within;
  if (lengths) {
    is_within = along_axis(prims::iota(x.graph(), length), 0, 3) <
                along_axis(conform(*lengths, {batch}, "sequence lengths"), 1, 3);
    stacked.push_back(in_order(*is_within));
  }

  const size_t carried = state.size();
  state = prims::scan(x.graph(), length, state, stacked, [&](const Values& arguments) {
    const Values last(arguments.begin(), arguments.begin() + static_cast<ptrdiff_t>(carried));
    Values next = step(cell, arguments[carried], last);
    for (size_t part = 0; is_within && part < carried; ++part) {
      next[part] = where(arguments.back(), next[part], last[part]);
    }
    next.push_back(next[0]);
    return next;
  });
  const Value outputs = in_order(state.back());
  state.pop_back();
  return {is_within ? where(*is_within, outputs, 0) : outputs, std::move(state)};
}

}  // namespace tensmith::ops
