#include "runtime/binding.h"

#include "runtime/device.h"
#include "runtime/instance.h"
#include "runtime/status.h"

namespace tensmith::runtime {
namespace {

const ModelDescriptor& descriptor = tensmith_descriptor;

void release_binding(const Instance& instance, Binding* binding) {
  if (!binding) return;
  if (binding->weights) descriptor.device->unbind(instance, *binding);
  release_model(binding->model);
  free_all(binding->stored, binding);
}

}  // namespace

void take_binding(Instance& instance) {
  if (Binding* waiting = __atomic_exchange_n(&instance.binding, nullptr, __ATOMIC_ACQUIRE)) {
    release_binding(instance, instance.taken_binding);
    instance.taken_binding = waiting;
  }
  instance.stored = instance.taken_binding->stored;
}

void return_binding(Instance& instance) {
  Binding* taken = instance.taken_binding;
  Binding* none = nullptr;
  instance.taken_binding = nullptr;
  if (!__atomic_compare_exchange_n(&instance.binding, &none, taken, false, __ATOMIC_RELEASE,
                                   __ATOMIC_RELAXED)) {
    release_binding(instance, taken);
  }
}

TensmithStatus switch_model(TensmithInstance* handle, const TensmithModel* model,
                            TensmithError* error) {
  if (!model || model->api != handle->api) {
    return Failure(error) << "an instance can only switch to a model of its own library";
  }
  Instance& instance = as_instance(handle);
  auto* binding = zeroed<Binding>(1);
  auto* stored = zeroed<void*>(descriptor.stored_count);
  if (!binding || !stored) {
    free_all(binding, stored);
    return out_of_memory(error, sizeof(Binding));
  }
  *binding = {&as_model(model), stored};
  retain_model(*binding->model);
  for (int64_t i = 0; i < descriptor.stored_count; ++i) {
    stored[i] = stored_address(*binding->model, i);
  }
  const TensmithStatus status =
      descriptor.device ? descriptor.device->bind(instance, *binding, error) : TENSMITH_OK;
  if (!status) binding = __atomic_exchange_n(&instance.binding, binding, __ATOMIC_ACQ_REL);
  release_binding(instance, binding);
  return status;
}

void release_bindings(Instance& instance) {
  release_binding(instance, instance.taken_binding);
  release_binding(instance, instance.binding);
}

}  // namespace tensmith::runtime
