// Runs a program from its description, with no code generation. That tests fusion and the memory
// plan on many more graphs than compiling could, and checks every access against its buffer.
#pragma once

#include "codegen/random_case.h"
#include "ir/program.h"

namespace tensmith::testing {

// Takes and gives what `interpret` does. The memory must be planned. A fault is an Error.
Tensors simulate(const Program& program, const Tensors& inputs);

}  // namespace tensmith::testing
