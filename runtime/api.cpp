// The exported functions, and the table behind tensmith_model.h.
#include "runtime/checkpoint.h"
#include "runtime/cpu_features.h"
#include "runtime/device.h"
#include "runtime/entry.h"
#include "runtime/instance.h"
#include "runtime/pool.h"
#include "runtime/weight_files.h"
#include "runtime/weights.h"

namespace tensmith::runtime {
namespace {

const ModelDescriptor& descriptor = tensmith_descriptor;

bool within(int64_t index, int64_t count) { return index >= 0 && index < count; }

// The position of the `index`th item that is `wanted`, or -1.
template <class Item, class Predicate>
int64_t nth(const Item* items, int64_t count, int64_t index, Predicate wanted) {
  for (int64_t i = 0; i < count; ++i) {
    if (wanted(items[i]) && index-- == 0) return i;
  }
  return -1;
}

const TensmithEntryInfo* entry_info(const TensmithModel* /*model*/, int64_t index) {
  return within(index, descriptor.entry_count) ? &descriptor.entries[index].info : nullptr;
}

const TensmithTensorInfo* input_info(const TensmithModel* /*model*/, int64_t entry, int64_t index) {
  if (!within(entry, descriptor.entry_count)) return nullptr;
  const EntryDescriptor& called = descriptor.entries[entry];
  int64_t position = nth(called.inputs, called.signature_input_count, index,
                         [](const InputDescriptor& input) { return input.state < 0; });
  return position < 0 ? nullptr : &called.inputs[position].info;
}

const TensmithTensorInfo* optional_input_info(const TensmithModel* /*model*/, int64_t index) {
  const EntryDescriptor& form = widest_form();
  int64_t position = nth(form.inputs, form.signature_input_count, index,
                         [](const InputDescriptor& input) { return input.fallback >= 0; });
  return position < 0 ? nullptr : &form.inputs[position].info;
}

const TensmithTensorInfo* output_info(const TensmithModel* /*model*/, int64_t entry,
                                      int64_t index) {
  if (!within(entry, descriptor.entry_count)) return nullptr;
  const EntryDescriptor& called = descriptor.entries[entry];
  return within(index, called.info.output_count) ? &called.outputs[index] : nullptr;
}

const TensmithTensorInfo* state_info(const TensmithModel* /*model*/, int64_t index) {
  return within(index, descriptor.state_count) ? &descriptor.states[index].info : nullptr;
}

const TensmithTensorInfo* parameter_info(const TensmithModel* /*model*/, int64_t index) {
  int64_t position = nth(descriptor.stored, descriptor.stored_count, index,
                         [](const StoredDescriptor& stored) { return stored.info.name; });
  return position < 0 ? nullptr : &descriptor.stored[position].info;
}

int64_t weights(const TensmithModel* model, int64_t index, const void** data) {
  int64_t position = nth(descriptor.stored, descriptor.stored_count, index,
                         [](const StoredDescriptor& stored) { return stored.offset >= 0; });
  if (position < 0 || check_weights(nullptr)) return -1;
  if (data) *data = stored_address(as_model(model), position);
  return descriptor.stored[position].bytes;
}

constexpr TensmithApi api = {
    .version = TENSMITH_ABI_VERSION,
    .entry = entry_info,
    .input = input_info,
    .output = output_info,
    .state = state_info,
    .parameter = parameter_info,
    .report = [](const TensmithModel*) { return descriptor.report; },
    .weights = weights,
    .pool = shared_pool,
    .model_derive = derive_model,
    .model_release = release_model,
    .instance_create =
        [](const TensmithModel* model, TensmithInstance** created, TensmithError* error) {
          return create_instance(model, current_device, created, error);
        },
    .instance_destroy = destroy_instance,
    .call = call_entry,
    .workspace_needed =
        [](const TensmithInstance* instance) {
          return static_cast<const Instance*>(instance)->temporaries.workspace_needed;
        },
    .state_read = read_state,
    .state_write = write_state,
    .state_reset = reset_state,
    .seed = set_seed,
    .state_save = save_state,
    .state_load = load_state,
    .optional_input = optional_input_info,
    .device = [](const TensmithModel*) { return model_device(); },
    .instance_create_on = create_instance_on,
    .model_derive_from_files = derive_from_files,
    .instance_switch = switch_model,
};

constinit const Model compiled_model = {{&api}, nullptr, 0};

}  // namespace

[[gnu::visibility("default")]] TensmithStatus tensmith_run_preparation(int64_t preparation,
                                                                       void* const* stored,
                                                                       TensmithError* error) {
  if (TensmithStatus status = check_cpu_features(descriptor.features, error)) return status;
  return run_preparation(descriptor.preparations[preparation], stored, nullptr, error);
}

}  // namespace tensmith::runtime

[[gnu::visibility("default")]] const TensmithModel* tensmith_model() {
  return &tensmith::runtime::compiled_model;
}
