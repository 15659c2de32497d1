// A model: the compiled weights, and the blocks that take their place in a derived one.
#pragma once

#include "runtime/generated_code.h"

namespace tensmith::runtime {

struct Replacement;

struct Model : TensmithModel {
  Replacement** replacements;  // by stored tensor, null where none; null in the compiled model
  mutable int64_t references;
};

inline const Model& as_model(const TensmithModel* model) {
  return *static_cast<const Model*>(model);
}

// Null for a tensor of which the artifact has no copy.
void* stored_address(const Model& model, int64_t stored);

void retain_model(const Model& model);
void release_model(const TensmithModel* handle);

// The values for a derived model. Each is read once at most, when it is needed, so that those which
// only preparations use are never all in memory.
struct NewParameters {
  const bool* is_given;  // by stored tensor
  void* self;
  TensmithStatus (*read)(void* self, int64_t stored, void* dense);
};

// The first comes before the second, and before any check of the caller's own.
TensmithStatus begin_deriving(const TensmithModel** derived, TensmithError* error);
TensmithStatus derive_with(const Model& base, const NewParameters& parameters,
                           const TensmithContext* context, const TensmithModel** derived,
                           TensmithError* error);

TensmithStatus derive_model(const TensmithModel* base, const char* const* names,
                            const TensmithTensor* values, int64_t count,
                            const TensmithContext* context, const TensmithModel** derived,
                            TensmithError* error);

}  // namespace tensmith::runtime
