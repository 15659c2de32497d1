// The part of the extension module that runs compiled graphs on PyTorch's tensors.
#pragma once

#include <nanobind/nanobind.h>

namespace tensmith::python {

void define_torch_library(nanobind::module_& module);

}  // namespace tensmith::python
