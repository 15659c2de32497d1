// Arrays of any framework in a GPU's memory, through DLPack's capsules.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>

namespace tensmith::python {

// 0 when the ABI has no such type.
int32_t dtype_of(nanobind::dlpack::dtype type);

void define_dlpack(nanobind::module_& module);

}  // namespace tensmith::python
