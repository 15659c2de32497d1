#include "runtime/instance.h"

#include <string.h>

#include "runtime/cpu_features.h"
#include "runtime/device.h"
#include "runtime/status.h"
#include "runtime/weights.h"

namespace tensmith::runtime {
namespace {

const ModelDescriptor& descriptor = tensmith_descriptor;

void raise_to(int64_t& value, int64_t floor) {
  if (value < floor) value = floor;
}

bool allocate_slots(Instance& instance) {
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t arena_blocks = 0;
  int64_t rank = 0;
  for (int64_t e = 0; e < descriptor.entry_count; ++e) {
    const EntryDescriptor& entry = descriptor.entries[e];
    raise_to(inputs, entry.signature_input_count);
    raise_to(outputs, entry.info.output_count);
    raise_to(arena_blocks, entry.arena_blocks);
    for (int64_t i = 0; i < entry.signature_input_count; ++i) {
      raise_to(rank, entry.inputs[i].info.rank);
    }
    for (int64_t i = 0; i < entry.info.output_count; ++i) raise_to(rank, entry.outputs[i].rank);
  }
  instance.inputs = zeroed<InputSlot>(inputs);
  instance.input_addresses = zeroed<void*>(inputs);
  instance.input_sizes = zeroed<const int64_t*>(inputs);
  instance.outputs = zeroed<OutputSlot>(outputs);
  instance.sizes = zeroed<int64_t>((inputs + outputs) * rank);
  if (!instance.inputs || !instance.input_addresses || !instance.input_sizes || !instance.outputs ||
      !instance.sizes) {
    return false;
  }
  instance.input_capacity = inputs;
  instance.output_capacity = outputs;
  for (int64_t i = 0; i < inputs; ++i) instance.inputs[i].sizes = instance.sizes + i * rank;
  for (int64_t i = 0; i < outputs; ++i) {
    instance.outputs[i].sizes = instance.sizes + (inputs + i) * rank;
  }
  return instance.temporaries.reserve_arena(arena_blocks);
}

// The block holds zeros.
void copy_initial_state(const Instance& instance) {
  for (int64_t state = 0; state < descriptor.state_count; ++state) {
    if (int64_t offset = descriptor.states[state].offset; offset >= 0) {
      memcpy(instance.state_addresses[state], weights_at(offset), state_bytes(state));
    }
  }
}

int64_t state_room(int64_t state) {
  return round_up(state_bytes(state), descriptor.device ? device_alignment : block_alignment);
}

TensmithStatus attach_to_host(Instance& instance, TensmithError* error) {
  auto* block = static_cast<char*>(allocate(instance.state_bytes));
  if (!block) return out_of_memory(error, instance.state_bytes);
  place_state(instance, block);
  zero(block, instance.state_bytes);
  copy_initial_state(instance);
  return TENSMITH_OK;
}

TensmithStatus find_state(const char* name, const TensmithTensor* value, int64_t& state,
                          TensmithError* error) {
  if (!value) return Failure(error) << "the tensor for state '" << name << "' is null";
  state = state_named(name);
  if (state >= 0) return TENSMITH_OK;
  return Failure(error) << "the model has no state named '" << name << "'";
}

TensmithStatus check_state_copy(const Instance& instance, int64_t state,
                                const TensmithTensor& value, TensmithError* error) {
  const TensmithTensorInfo& info = descriptor.states[state].info;
  if (TensmithStatus status = check_tensor(value, info, "state", error, model_device())) {
    return status;
  }
  Span own = span_of(instance.state_addresses[state], state_bytes(state));
  if (!span_of(value).overlaps(own)) return TENSMITH_OK;
  // A GPU copies in no order.
  if (is_dense(value) && (!descriptor.device || value.data == instance.state_addresses[state])) {
    return TENSMITH_OK;
  }
  return Failure(error) << "state '" << info.name << "' overlaps the "
                        << (is_dense(value) ? "" : "strided ") << "tensor to copy";
}

}  // namespace

int64_t state_bytes(int64_t state) {
  const TensmithTensorInfo& info = descriptor.states[state].info;
  return dense_bytes(info.dtype, info.rank, info.sizes);
}

int64_t state_named(const char* name) {
  for (int64_t state = 0; name && state < descriptor.state_count; ++state) {
    if (strcmp(descriptor.states[state].info.name, name) == 0) return state;
  }
  return -1;
}

void place_state(Instance& instance, char* block) {
  instance.state = block;
  for (int64_t state = 0; state < descriptor.state_count; ++state) {
    instance.state_addresses[state] = block;
    block += state_room(state);
  }
  if (int64_t state = state_named(random_state); state >= 0 && state_bytes(state) == 16) {
    instance.random = reinterpret_cast<uint64_t*>(instance.state_addresses[state]);
  }
}

TensmithStatus create_instance(const TensmithModel* model, int32_t device_index,
                               TensmithInstance** created, TensmithError* error) {
  if (!created) return Failure(error) << "the pointer for the new instance is null";
  *created = nullptr;
  if (TensmithStatus status = check_cpu_features(descriptor.features, error)) return status;
  if (TensmithStatus status = check_weights(error)) return status;
  auto* instance = zeroed<Instance>(1);
  if (!instance) return out_of_memory(error, sizeof(Instance));
  instance->api = model->api;
  instance->state_addresses = zeroed<char*>(descriptor.state_count);
  for (int64_t state = 0; state < descriptor.state_count; ++state) {
    instance->state_bytes += state_room(state);
  }
  TensmithStatus status = TENSMITH_OK;
  if (!instance->state_addresses || !allocate_slots(*instance)) {
    status = out_of_memory(error, sizeof(Instance));
  } else if (descriptor.device) {
    status = descriptor.device->attach(*instance, device_index, error);
  } else {
    status = attach_to_host(*instance, error);
  }
  if (!status) status = switch_model(instance, model, error);
  if (status) {
    destroy_instance(instance);
  } else {
    *created = instance;
  }
  return status;
}

TensmithStatus create_instance_on(const TensmithModel* model, int32_t device_index,
                                  TensmithInstance** created, TensmithError* error) {
  if (descriptor.device ? device_index >= 0 : device_index == 0) {
    return create_instance(model, device_index, created, error);
  }
  if (created) *created = nullptr;
  return Failure(error) << (descriptor.device
                                ? "the number of a GPU is at least 0, not "
                                : "a model for the CPU takes only the device number 0, not ")
                        << int64_t{device_index};
}

void destroy_instance(TensmithInstance* handle) {
  Instance& instance = as_instance(handle);
  release_bindings(instance);
  if (descriptor.device) descriptor.device->detach(instance);
  for (int64_t i = 0; i < instance.input_capacity; ++i) instance.inputs[i].copy.clear();
  for (int64_t i = 0; i < instance.output_capacity; ++i) {
    for (Block& block : instance.outputs[i].blocks) block.clear();
  }
  instance.temporaries.clear();
  release(instance.state, instance.state_bytes);
  free_all(instance.state_addresses, instance.inputs, instance.input_addresses,
           instance.input_sizes, instance.outputs, instance.sizes, &instance);
}

TensmithStatus read_state(TensmithInstance* handle, const char* name, TensmithTensor* value,
                          TensmithError* error) {
  Instance& instance = as_instance(handle);
  int64_t state = 0;
  if (TensmithStatus status = find_state(name, value, state, error)) return status;
  instance.temporaries.undo.hide_if_paused();
  if (is_left_to_library(*value)) {
    if (descriptor.device) {
      if (TensmithStatus status = descriptor.device->expose_state(instance, error)) return status;
    }
    const TensmithTensorInfo& info = descriptor.states[state].info;
    *value = provided_tensor(instance.state_addresses[state], info, info.sizes);
    value->device = model_device();
    value->device_index = instance.device_index;
    return TENSMITH_OK;
  }
  if (TensmithStatus status = check_state_copy(instance, state, *value, error)) return status;
  if (may_overlap_itself(*value)) {
    return Failure(error) << "the tensor for state '" << name << "' overlaps itself";
  }
  if (descriptor.device) {
    return descriptor.device->read_state(instance, instance.state_addresses[state], *value, error);
  }
  copy_from_dense(instance.state_addresses[state], *value);
  return TENSMITH_OK;
}

TensmithStatus write_state(TensmithInstance* handle, const char* name, const TensmithTensor* value,
                           TensmithError* error) {
  Instance& instance = as_instance(handle);
  int64_t state = 0;
  if (TensmithStatus status = find_state(name, value, state, error)) return status;
  if (TensmithStatus status = check_state_copy(instance, state, *value, error)) return status;
  if (descriptor.device) {
    return descriptor.device->write_state(instance, *value, instance.state_addresses[state], error);
  }
  instance.temporaries.undo.roll_back();
  copy_to_dense(*value, instance.state_addresses[state]);
  return TENSMITH_OK;
}

void reset_state(TensmithInstance* handle) {
  Instance& instance = as_instance(handle);
  if (descriptor.device) return descriptor.device->reset_state(instance);
  const uint64_t seed = instance.random ? instance.random[0] : 0;
  instance.temporaries.undo.roll_back();
  zero(instance.state, instance.state_bytes);
  copy_initial_state(instance);
  set_seed(handle, seed, 0);
}

void set_seed(TensmithInstance* handle, uint64_t seed, uint64_t counter) {
  const Instance& instance = as_instance(handle);
  if (!instance.random) return;
  if (descriptor.device) return descriptor.device->set_seed(instance, seed, counter);
  instance.random[0] = seed;
  instance.random[1] = counter;
}

}  // namespace tensmith::runtime
