// Orders the work of one function: its buffers, its kernel launches and its control flow.
#pragma once

#include "passes/fusion.h"
#include "passes/preparable.h"

namespace tensmith::fusion {

// What the functions of a program share.
class Catalog {
 public:
  virtual ~Catalog() = default;

  // The slot of a parameter, a literal or a prepared value.
  virtual int stored_slot(Value value) = 0;
  // Has the launch run this kernel, or an earlier one that does the same.
  virtual void choose_kernel(Launch& launch, Kernel kernel) = 0;
};

// `preparable` is null for a function that computes everything itself, as a preparation does.
Function schedule(const Region& body, const Signature& signature, const Preparable* preparable,
                  Catalog& catalog, const FusionOptions& options);

}  // namespace tensmith::fusion
