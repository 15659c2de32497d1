// Compiles a graph and calls it with every input, output and the workspace against a page that
// faults, so that a stray access ends the test program. A GPU's stand-in guards its own memory.
#pragma once

#include "codegen/random_case.h"
#include "codegen/targets.h"
#include "compiler/compile.h"
#include "runtime/tensmith_model.h"

namespace tensmith::testing {

class GuardedModel {
 public:
  GuardedModel(const Graph& graph, const Target& target);
  GuardedModel(const GuardedModel&) = delete;
  GuardedModel& operator=(const GuardedModel&) = delete;
  ~GuardedModel() { tensmith_instance_destroy(instance_); }

  // A `Runner`. From call to call, the faulting page changes sides and the tasks are shared out in
  // another way.
  Tensors operator()(const Tensors& inputs, const Tensors& expected);

 private:
  Signature signature_;
  std::shared_ptr<const TensmithModel> model_;
  TensmithInstance* instance_ = nullptr;
  int calls_ = 0;
};

}  // namespace tensmith::testing
