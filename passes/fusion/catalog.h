// What the functions of a program share: its stored tensors and its kernels.
#pragma once

#include "ir/program.h"

namespace tensmith::fusion {

class Catalog {
 public:
  virtual ~Catalog() = default;

  // The slot of a parameter, a literal or a prepared value.
  virtual int stored_slot(Value value) = 0;
  // Has the launch run this kernel, or an earlier one that does the same.
  virtual void choose_kernel(Launch& launch, Kernel kernel) = 0;
};

}  // namespace tensmith::fusion
