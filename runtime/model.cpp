#include "runtime/model.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/call.h"
#include "runtime/cpu_features.h"
#include "runtime/device.h"
#include "runtime/parameter_names.h"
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

bool is_held(int64_t stored) { return descriptor.stored[stored].offset >= 0; }

// Fills an empty model with new parameters, all that is prepared from them, and the base's blocks.
class Derivation {
 public:
  Derivation(Model& model, const Model& base, const NewParameters& given, TensmithError* error)
      : model_(model),
        base_(base),
        given_(given),
        error_(error),
        addresses_(zeroed<void*>(descriptor.stored_count)),
        is_new_(zeroed<bool>(descriptor.stored_count)),
        uses_(zeroed<int64_t>(descriptor.stored_count)) {}

  TensmithStatus run(const TensmithContext* context) {
    if (!addresses_ || !is_new_ || !uses_) return out_of_memory(error_, sizeof(Model));
    TensmithStatus status = plan();
    for (int64_t stored = 0; !status && stored < descriptor.stored_count; ++stored) {
      if (is_held(stored)) status = fetch(stored);
    }
    for (int64_t i = 0; !status && i < descriptor.preparation_count; ++i) {
      const PreparationDescriptor& preparation = descriptor.preparations[i];
      if (is_new_[preparation.result]) status = prepare(preparation, context);
    }
    for (int64_t stored = 0; base_.replacements && stored < descriptor.stored_count; ++stored) {
      Replacement* shared = base_.replacements[stored];
      if (!shared || model_.replacements[stored]) continue;
      __atomic_add_fetch(&shared->references, 1, __ATOMIC_RELAXED);
      model_.replacements[stored] = shared;
    }
    return status;
  }

 private:
  // Finds the preparations to run, and refuses one that lacks a source before any work is done.
  TensmithStatus plan() {
    for (int64_t stored = 0; stored < descriptor.stored_count; ++stored) {
      is_new_[stored] = given_.is_given[stored];
      addresses_[stored] = stored_address(base_, stored);
    }
    for (int64_t i = 0; i < descriptor.preparation_count; ++i) {
      const PreparationDescriptor& preparation = descriptor.preparations[i];
      int64_t k = 0;
      while (k < preparation.source_count && !is_new_[preparation.sources[k]]) ++k;
      if (k == preparation.source_count) continue;
      if (TensmithStatus status = require_sources(preparation, preparation.sources[k]))
        return status;
      is_new_[preparation.result] = true;
      for (k = 0; k < preparation.source_count; ++k) ++uses_[preparation.sources[k]];
    }
    return TENSMITH_OK;
  }

  TensmithStatus require_sources(const PreparationDescriptor& preparation, int64_t replaced) const {
    const int64_t* sources = preparation.sources;
    auto missing = [&](int64_t i) { return !is_held(sources[i]) && !is_new_[sources[i]]; };
    int64_t first = 0;
    while (first < preparation.source_count && !missing(first)) ++first;
    if (first == preparation.source_count) return TENSMITH_OK;

    Failure failure(error_);
    failure << "parameter '" << descriptor.stored[replaced].info.name
            << "' was merged with others that the library holds no copy of; also supply ";
    for (int64_t i = first; i < preparation.source_count; ++i) {
      if (!missing(i)) continue;
      failure << (i > first ? ", '" : "'") << descriptor.stored[sources[i]].info.name << "'";
    }
    return failure;
  }

  TensmithStatus add_replacement(int64_t stored) {
    const int64_t bytes = descriptor.stored[stored].bytes;
    auto* replacement = zeroed<Replacement>(1);
    if (!replacement) return out_of_memory(error_, bytes);
    *replacement = {1, allocate(bytes), bytes};
    model_.replacements[stored] = replacement;
    addresses_[stored] = replacement->data;
    return replacement->data ? TENSMITH_OK : out_of_memory(error_, bytes);
  }

  TensmithStatus fetch(int64_t stored) {
    if (!given_.is_given[stored] || model_.replacements[stored]) return TENSMITH_OK;
    if (TensmithStatus status = add_replacement(stored)) return status;
    return given_.read(given_.self, stored, addresses_[stored]);
  }

  TensmithStatus prepare(const PreparationDescriptor& preparation, const TensmithContext* context) {
    for (int64_t k = 0; k < preparation.source_count; ++k) {
      if (TensmithStatus status = fetch(preparation.sources[k])) return status;
    }
    if (TensmithStatus status = add_replacement(preparation.result)) return status;
    // As at compile time, bytes that the preparation skips are zero.
    memset(addresses_[preparation.result], 0, descriptor.stored[preparation.result].bytes);
    const TensmithStatus status = run_preparation(preparation, addresses_, context, error_);
    for (int64_t k = 0; k < preparation.source_count; ++k) {
      const int64_t source = preparation.sources[k];
      if (--uses_[source] > 0 || is_held(source)) continue;
      release_replacement(model_.replacements[source]);
      model_.replacements[source] = nullptr;
    }
    return status;
  }

  Model& model_;
  const Model& base_;
  const NewParameters& given_;
  TensmithError* error_;
  // By stored tensor:
  Owned<void*> addresses_;
  Owned<bool> is_new_;
  Owned<int64_t> uses_;  // by the preparations that are still to run
};

// The caller's tensors, by stored tensor.
struct GivenTensors {
  const TensmithTensor** values;
  TensmithError* error;

  static TensmithStatus read(void* self, int64_t stored, void* dense) {
    const auto [values, error] = *static_cast<const GivenTensors*>(self);
    if (!descriptor.device) {
      copy_to_dense(*values[stored], dense);
      return TENSMITH_OK;
    }
    const char* name = descriptor.stored[stored].info.name;
    return descriptor.device->download(*values[stored], name, dense, error);
  }
};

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

TensmithStatus begin_deriving(const TensmithModel** derived, TensmithError* error) {
  if (!derived) return Failure(error) << "the pointer for the derived model is null";
  *derived = nullptr;
  if (TensmithStatus status = check_weights(error)) return status;
  return check_cpu_features(descriptor.features, error);
}

TensmithStatus derive_with(const Model& base, const NewParameters& parameters,
                           const TensmithContext* context, const TensmithModel** derived,
                           TensmithError* error) {
  auto* model = zeroed<Model>(1);
  auto* replacements = zeroed<Replacement*>(descriptor.stored_count);
  if (!model || !replacements) {
    free_all(model, replacements);
    return out_of_memory(error, sizeof(Model));
  }
  *model = {{base.api}, replacements, 1};
  const TensmithStatus status = Derivation(*model, base, parameters, error).run(context);
  if (status) {
    release_model(model);
  } else {
    *derived = model;
  }
  return status;
}

TensmithStatus derive_model(const TensmithModel* base, const char* const* names,
                            const TensmithTensor* values, int64_t count,
                            const TensmithContext* context, const TensmithModel** derived,
                            TensmithError* error) {
  if (TensmithStatus status = begin_deriving(derived, error)) return status;
  if (count < 0 || (count > 0 && (!names || !values))) {
    return Failure(error) << "the parameters' names or values are missing";
  }
  const Owned is_given(zeroed<bool>(descriptor.stored_count));
  const Owned by_stored(zeroed<const TensmithTensor*>(descriptor.stored_count));
  if (!is_given || !by_stored) return out_of_memory(error, sizeof(Model));
  for (int64_t i = 0; i < count; ++i) {
    const int64_t stored = parameter_named(names[i]);
    if (stored < 0) {
      return Failure(error) << "the model has no parameter named '" << names[i] << "'";
    }
    if (is_given[stored]) return Failure(error) << "parameter '" << names[i] << "' is given twice";
    const TensmithTensorInfo& info = descriptor.stored[stored].info;
    if (TensmithStatus status = check_tensor(values[i], info, "parameter", error, model_device())) {
      return status;
    }
    is_given[stored] = true;
    by_stored[stored] = &values[i];
  }
  GivenTensors tensors = {by_stored, error};
  return derive_with(as_model(base), {is_given, &tensors, GivenTensors::read}, context, derived,
                     error);
}

}  // namespace tensmith::runtime
