#include "python/dlpack.h"

#include <nanobind/stl/vector.h>

#include <string_view>
#include <vector>

#include "ir/error.h"
#include "runtime/dtypes.h"

namespace nb = nanobind;

namespace tensmith::python {
namespace {

constexpr std::string_view kKinds = "iuf??cb";  // NumPy's letter for each of DLPack's codes
constexpr nb::dlpack::dtype kBfloat16 = {static_cast<uint8_t>(nb::dlpack::dtype_code::Bfloat), 16,
                                         1};

// Gives an owner of the memory, and the address, dtype, sizes and strides; or None.
template <class Array>
nb::object describe(nb::handle capsule) {
  Array array;
  if (!nb::try_cast(capsule, array, false)) return nb::none();
  const nb::capsule owner(new Array(array),
                          [](void* held) noexcept { delete static_cast<Array*>(held); });
  return nb::make_tuple(owner, reinterpret_cast<uintptr_t>(array.data()), dtype_of(array.dtype()),
                        std::vector(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                        std::vector(array.stride_ptr(), array.stride_ptr() + array.ndim()));
}

nb::object view_capsule(nb::handle capsule, bool is_written) {
  return is_written ? describe<nb::ndarray<>>(capsule) : describe<nb::ndarray<nb::ro>>(capsule);
}

nb::ndarray<nb::array_api> gpu_array(nb::handle owner, uintptr_t address, int32_t dtype,
                                     const std::vector<size_t>& sizes, int32_t gpu) {
  const runtime::DTypeFacts& facts = runtime::facts_of(dtype);
  const size_t code = kKinds.find(facts.kind);
  if (code == std::string_view::npos && dtype != TENSMITH_BF16) {
    fail("an output of ", facts.numpy_name, " cannot go through DLPack; pass NumPy arrays");
  }
  const nb::dlpack::dtype type = {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * facts.bytes),
                                  1};
  void* data = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  return {data,
          sizes.size(),
          sizes.data(),
          owner,
          nullptr,
          dtype == TENSMITH_BF16 ? kBfloat16 : type,
          nb::device::cuda::value,
          gpu};
}

}  // namespace

int32_t dtype_of(nb::dlpack::dtype type) {
  if (type == kBfloat16) return TENSMITH_BF16;
  const bool is_known = type.code < kKinds.size() && type.lanes == 1;
  return is_known ? runtime::find_dtype(kKinds[type.code], type.bits / 8) : 0;
}

void define_dlpack(nb::module_& module) {
  module.def("view_capsule", view_capsule);
  module.def("gpu_array", gpu_array);
}

}  // namespace tensmith::python
