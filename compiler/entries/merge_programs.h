// Puts the entry points of several programs into one.
#pragma once

#include "ir/program.h"

namespace tensmith {

// Appends the other's entries. Equal kernels, literals and prepared tensors, and parameters of one
// name, are held once.
void merge_program(Program& program, Program other);

}  // namespace tensmith
