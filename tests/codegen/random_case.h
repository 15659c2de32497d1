// A seeded random graph with inputs for it, and the comparison of any way of running it with the
// interpreter.
#pragma once

#include <absl/functional/function_ref.h>

#include <string>
#include <vector>

#include "ir/graph.h"

namespace tensmith::testing {

using Tensors = std::vector<TensorData>;

struct RandomCase {
  Graph graph;
  std::vector<Tensors> calls;      // every input of the signature; only the first call has state
  std::vector<double> tolerances;  // absolute, for each output; 0 for most
};

// No tensor has many more elements than `element_limit`.
RandomCase make_random_case(uint64_t seed, int64_t element_limit);

// Takes every input and the expected outputs, for their sizes. Gives every output.
using Runner = absl::FunctionRef<Tensors(const Tensors& inputs, const Tensors& expected)>;

// Makes the case's calls in order. Describes the first difference or Error, or gives "".
std::string first_difference(const RandomCase& test, Runner run);

}  // namespace tensmith::testing
