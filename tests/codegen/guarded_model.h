// Compiles a graph and calls it with every input, output and the workspace against a page that
// faults, so that a stray access ends the test program.
#pragma once

#include "codegen/random_case.h"
#include "compiler/compile.h"
#include "ir/target.h"
#include "runtime/library.h"

namespace tensmith::testing {

// Every CPU target. One that this machine cannot run keeps its vector width, register count and
// caches, but takes this machine's instruction set. TENSMITH_TARGET narrows the list to one name.
std::vector<Target> runnable_targets();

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
  runtime::Library library_;
  TensmithInstance* instance_ = nullptr;
  int calls_ = 0;
};

}  // namespace tensmith::testing
