// PyTorch's OpenMP threads as a pool. They spin after each of PyTorch's operators, so threads of
// our own would have to compete with them for the cores.
#pragma once

#include <string>

#include "runtime/tensmith_model.h"

namespace tensmith::python {

// Looks for the OpenMP runtime among the dependencies of a library that is loaded.
void find_openmp(const std::string& library);

// It keeps a pointer to `threads`. Without OpenMP, and in the child of a fork, where OpenMP would
// wait for threads that are gone, it is the process's own pool.
TensmithPool torch_pool(const int32_t& threads);

}  // namespace tensmith::python
