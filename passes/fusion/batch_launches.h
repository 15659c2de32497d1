// Lets neighbouring launches that do not depend on each other run as one: the query, key and value
// products, say, or the updates of an optimizer. The threads then meet once, and each takes a long
// run of tasks. Unlike merged weights, this keeps each product's epilogue and parameter its own.
#pragma once

#include "ir/program.h"

namespace tensmith::fusion {

// Sets `Launch::joins_next`. Call it before the memory plan.
void batch_launches(Function& function, const std::vector<Kernel>& kernels);

}  // namespace tensmith::fusion
