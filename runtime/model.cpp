#include "runtime/model.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/call.h"
#include "runtime/cpu_features.h"
#include "runtime/device.h"
#include "runtime/status.h"
#include "runtime/tensor.h"
#include "runtime/weights.h"

namespace tensmith::runtime {

// Counted by itself, so that a long line of derived models keeps only the blocks still in use.
struct Replacement {
  int64_t references;
  void* data;
  int64_t bytes;
};

namespace {

const ModelDescriptor& descriptor = tensmith_descriptor;

void release_replacement(Replacement* replacement) {
  if (!replacement || __atomic_sub_fetch(&replacement->references, 1, __ATOMIC_ACQ_REL) > 0) return;
  release(replacement->data, replacement->bytes);
  free(replacement);
}

TensmithStatus add_replacement(Model& model, int64_t stored, TensmithError* error) {
  int64_t bytes = descriptor.stored[stored].bytes;
  auto* replacement = zeroed<Replacement>(1);
  if (!replacement) return out_of_memory(error, bytes);
  *replacement = {1, allocate(bytes), bytes};
  model.replacements[stored] = replacement;
  return replacement->data ? TENSMITH_OK : out_of_memory(error, bytes);
}

int64_t find_parameter(const char* name) {
  for (int64_t stored = 0; name && stored < descriptor.stored_count; ++stored) {
    const char* known = descriptor.stored[stored].info.name;
    if (known && strcmp(known, name) == 0) return stored;
  }
  return -1;
}

TensmithStatus copy_parameter(Model& model, const char* name, const TensmithTensor& value,
                              TensmithError* error) {
  int64_t stored = find_parameter(name);
  if (stored < 0) return Failure(error) << "the model has no parameter named '" << name << "'";
  if (model.replacements[stored]) {
    return Failure(error) << "parameter '" << name << "' is given twice";
  }
  const TensmithTensorInfo& info = descriptor.stored[stored].info;
  if (TensmithStatus status = check_tensor(value, info, "parameter", error, model_device())) {
    return status;
  }
  if (TensmithStatus status = add_replacement(model, stored, error)) return status;
  void* copy = model.replacements[stored]->data;
  if (descriptor.device) return descriptor.device->download(value, name, copy, error);
  copy_to_dense(value, copy);
  return TENSMITH_OK;
}

// A source of the preparation that has a new value, or -1.
int64_t replaced_source(const Model& model, const PreparationDescriptor& preparation) {
  for (int64_t i = 0; i < preparation.source_count; ++i) {
    if (model.replacements[preparation.sources[i]]) return preparation.sources[i];
  }
  return -1;
}

TensmithStatus require_sources(const PreparationDescriptor& preparation, int64_t replaced,
                               void* const* addresses, TensmithError* error) {
  auto missing = [&](int64_t i) { return !addresses[preparation.sources[i]]; };
  int64_t first = 0;
  while (first < preparation.source_count && !missing(first)) ++first;
  if (first == preparation.source_count) return TENSMITH_OK;

  Failure failure(error);
  failure << "parameter '" << descriptor.stored[replaced].info.name
          << "' was merged with others that the library holds no copy of; also supply ";
  for (int64_t i = first; i < preparation.source_count; ++i) {
    if (!missing(i)) continue;
    failure << (i > first ? ", '" : "'") << descriptor.stored[preparation.sources[i]].info.name
            << "'";
  }
  return failure;
}

// `model` holds just the new parameters, and gains the prepared tensors that depend on them.
TensmithStatus prepare_again(Model& model, const Model& base, void** addresses,
                             const TensmithContext* context, TensmithError* error) {
  for (int64_t stored = 0; stored < descriptor.stored_count; ++stored) {
    Replacement* replacement = model.replacements[stored];
    addresses[stored] = replacement ? replacement->data : stored_address(base, stored);
  }
  for (int64_t i = 0; i < descriptor.preparation_count; ++i) {
    const PreparationDescriptor& preparation = descriptor.preparations[i];
    int64_t replaced = replaced_source(model, preparation);
    if (replaced < 0) continue;
    TensmithStatus status = require_sources(preparation, replaced, addresses, error);
    if (!status) status = add_replacement(model, preparation.result, error);
    if (status) return status;
    // As at compile time, bytes that the preparation skips are zero.
    Replacement& result = *model.replacements[preparation.result];
    addresses[preparation.result] = memset(result.data, 0, result.bytes);
    status = run_preparation(preparation, addresses, context, error);
    if (status) return status;
  }
  return TENSMITH_OK;
}

// Drops the parameters that only preparations read, and shares the rest of the base's blocks.
void settle_replacements(Model& model, const Model& base) {
  for (int64_t stored = 0; stored < descriptor.stored_count; ++stored) {
    Replacement*& replacement = model.replacements[stored];
    if (descriptor.stored[stored].offset < 0) {
      release_replacement(replacement);
      replacement = nullptr;
    } else if (!replacement && base.replacements && base.replacements[stored]) {
      replacement = base.replacements[stored];
      __atomic_add_fetch(&replacement->references, 1, __ATOMIC_RELAXED);
    }
  }
}

}  // namespace

void* stored_address(const Model& model, int64_t stored) {
  if (model.replacements && model.replacements[stored]) return model.replacements[stored]->data;
  int64_t offset = descriptor.stored[stored].offset;
  return offset < 0 ? nullptr : const_cast<char*>(weights_at(offset));
}

void retain_model(const Model& model) {
  if (model.replacements) __atomic_add_fetch(&model.references, 1, __ATOMIC_RELAXED);
}

void release_model(const TensmithModel* handle) {
  const Model& model = as_model(handle);
  if (!model.replacements || __atomic_sub_fetch(&model.references, 1, __ATOMIC_ACQ_REL) > 0) return;
  for (int64_t stored = 0; stored < descriptor.stored_count; ++stored) {
    release_replacement(model.replacements[stored]);
  }
  free_all(model.replacements, &model);
}

TensmithStatus derive_model(const TensmithModel* base, const char* const* names,
                            const TensmithTensor* values, int64_t count,
                            const TensmithContext* context, const TensmithModel** derived,
                            TensmithError* error) {
  if (!derived) return Failure(error) << "the pointer for the derived model is null";
  *derived = nullptr;
  if (count < 0 || (count > 0 && (!names || !values))) {
    return Failure(error) << "the parameters' names or values are missing";
  }
  if (TensmithStatus status = check_cpu_features(descriptor.features, error)) return status;

  auto* model = zeroed<Model>(1);
  auto* replacements = zeroed<Replacement*>(descriptor.stored_count);
  auto* addresses = zeroed<void*>(descriptor.stored_count);
  if (!model || !replacements || !addresses) {
    free_all(model, replacements, addresses);
    return out_of_memory(error, sizeof(Model));
  }
  *model = {{base->api}, replacements, 1};

  TensmithStatus status = TENSMITH_OK;
  for (int64_t i = 0; i < count && !status; ++i) {
    status = copy_parameter(*model, names[i], values[i], error);
  }
  if (!status) status = prepare_again(*model, as_model(base), addresses, context, error);
  free_all(addresses);
  if (status) {
    release_model(model);
    return status;
  }
  settle_replacements(*model, as_model(base));
  *derived = model;
  return TENSMITH_OK;
}

}  // namespace tensmith::runtime
