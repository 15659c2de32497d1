// What `verify` and `minify` share: the model that they are given, and the calls that they make.
#pragma once

#include <string>
#include <vector>

#include "compiler/verification/case.h"
#include "tools/commands.h"
#include "tools/verify/calls.h"

namespace tensmith::tools {

// `library` may name a model here, and `target` is then the one to compile it for.
struct TrialOptions : CallOptions {
  CompileOptions reading;  // state, gradients, training and custom operators
  uint64_t seed = 0;
  int calls = 1;
  bool json = false;
};

struct GivenModel {
  explicit GivenModel(const TrialOptions& options);

  Graph graph;
  CompileOptions compiling;
  TrialOptions rest;  // without the sizes that the graph has fixed
};

// Makes up the inputs that have no files. `gives_nans` tries the calls, and throws an Error if they
// fail. A model that cannot take varied integers then gets ones, with a warning.
Calls choose_calls(const Session& session, const TrialOptions& options, const Graph& graph,
                   absl::FunctionRef<bool(const Calls&)> gives_nans,
                   std::vector<std::string>& warnings);

// A copy of a dense tensor, as the plain graph has it.
TensorData plain_copy(const TensmithTensor& tensor, const Type& plain_type);

// All inputs of the plain graph: those of one call, and the state that `state_of` gives by
// position.
verification::Tensors plain_inputs(const verification::PlainGraph& plain,
                                   const std::vector<Array>& passed,
                                   absl::FunctionRef<TensorData(size_t)> state_of);

}  // namespace tensmith::tools
