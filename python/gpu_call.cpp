#include "python/gpu_call.h"

#include <nanobind/stl/vector.h>

#include <vector>

namespace nb = nanobind;

namespace tensmith::python {

GpuCall::GpuCall(nb::handle memory)
    : memory_(memory),
      index_(nb::cast<int32_t>(memory.attr("gpu"))),
      stream_(as_pointer(memory.attr("stream"))),
      allocator_{sizeof allocator_, this,
                 [](void* self, size_t bytes, size_t /*alignment*/) {
                   return static_cast<GpuCall*>(self)->allocate_without_gil(bytes);
                 },
                 [](void*, void*) {}} {}

void* GpuCall::allocate(size_t bytes) const { return as_pointer(memory_.attr("allocate")(bytes)); }

TensmithTensor GpuCall::wanted_output() const {
  return {.device = TENSMITH_DEVICE_CUDA, .device_index = index_};
}

void GpuCall::join(TensmithContext& context, ReleasedGil& released) {
  released_ = &released;
  context.stream = stream_;
  context.device_allocator = &allocator_;
}

nb::object GpuCall::adopt(const TensmithTensor& output) const {
  return memory_.attr("adopt")(reinterpret_cast<uintptr_t>(output.data), output.dtype,
                               std::vector(output.sizes, output.sizes + output.rank));
}

void* GpuCall::allocate_without_gil(size_t bytes) noexcept {
  void* data = nullptr;
  released_->with_gil([&] {
    try {
      data = allocate(bytes);
    } catch (...) {
      raised_ = std::current_exception();
    }
  });
  return data;
}

}  // namespace tensmith::python
