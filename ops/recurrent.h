// Recurrent layers. Each direction of a layer is one scan, whose step holds only what needs the
// state: the input's product is taken for all steps at once, before the loop.
#pragma once

#include <cstdint>
#include <functional>

#include "ops/activations.h"
#include "ops/scalar.h"
#include "ops/transcendental.h"

namespace tensmith::ops {

// The weights are [gates * hidden, inputs], and the biases [gates * hidden].
struct RecurrentCell {
  enum class Kind : uint8_t { plain, gru, lstm };
  using Activation = std::function<Value(Value)>;

  Kind kind = Kind::plain;
  Value input_weight, hidden_weight;
  OptionalValue input_bias, hidden_bias;
  // Where each gate lies in the weights, unless that is PyTorch's order: for an LSTM the input,
  // forget, candidate and output gates; for a GRU the reset and update gates, with the candidate
  // last.
  Ints gate_positions;
  Activation gate = sigmoid;
  Activation candidate = tanh;  // also the one activation of a plain cell

  // GRU
  bool resets_before_product = false;

  // LSTM
  Activation output = tanh;
  bool couples_gates = false;  // the forget gate is 1 minus the input gate
  OptionalValue peepholes;     // [3 * hidden], for the input, output and forget gates
  OptionalValue projection;    // [outputs, hidden]
};

int64_t gate_count(RecurrentCell::Kind kind);

enum class Direction : uint8_t { forward, reverse };

struct Recurrence {
  Value outputs;  // [length, batch, outputs]
  Values state;
};

// `x` is [length, batch, inputs]. The state is the last output, [batch, outputs], and then an
// LSTM's memory, [batch, hidden]. Beyond its entry of `lengths`, a sequence keeps its state and
// gives zeros.
Recurrence recur(RecurrentCell cell, Value x, Values state, Direction direction,
                 OptionalValue lengths = {});

}  // namespace tensmith::ops
