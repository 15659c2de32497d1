// Derives a model from safetensors files.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

TensmithStatus derive_from_files(const TensmithModel* base, const TensmithWeightFiles* files,
                                 const TensmithContext* context, const TensmithModel** derived,
                                 TensmithError* error);

}  // namespace tensmith::runtime
