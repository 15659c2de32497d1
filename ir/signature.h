// How an entry point meets its caller. Tensors are dense and row-major inside a program.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/tensor_data.h"

namespace tensmith {

// A size symbol that no `bind` defines takes its value from the inputs: some input size must be
// `a * symbol + b`, with b known from the other symbols. Every size and bound is checked on a call.
struct Input {
  std::string name;
  // Present for state, which an instance owns and the caller does not pass.
  std::optional<TensorData> initial_state;
  // Set by `lower_complex`: the caller sees a complex tensor, without the last axis, of size 2.
  bool holds_pairs = false;
  // Set by `lower_narrow`: the caller sees this type, whose bits the graph takes as u8.
  std::optional<DType> narrow_type;
  // The caller may leave it out, and the stored tensor of the same name then stands in.
  bool is_optional = false;
};

// The state, an i64[2], that holds an instance's seed and counter once `random_state` is lowered.
inline constexpr const char* kRandomState = "tensmith.random";

struct Output {
  std::string name;
  // Present when this is the new value of that input or state. It is then written there, in place,
  // and is not returned.
  std::optional<int> updates_input;
  bool holds_pairs = false;  // as for an input, like the next
  std::optional<DType> narrow_type;
};

struct Signature {
  std::vector<Input> inputs;
  std::vector<Output> outputs;
};

}  // namespace tensmith
