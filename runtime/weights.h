// Where the compiled weights lie: in the library, or wherever a package's loader has them.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

// Takes the offset of a stored tensor or of a state's initial value.
const char* weights_at(int64_t offset);

// Fails in a package's library that no loader has given its weights.
TensmithStatus check_weights(TensmithError* error);

// The rest is part of the package format, which docs/deployment.md describes.

// What such a library holds in place of its weights.
inline constexpr char weights_mark[] = "the weights are in a .tsm package";

struct PlacedBlock {
  int64_t offset;  // in the library's weights
  const char* data;
};

// Comes before any use of the model, and fails if this processor cannot run it. The blocks ascend,
// and must last until the library is unloaded.
extern "C" TensmithStatus tensmith_attach_weights(const PlacedBlock* blocks, int64_t count,
                                                  TensmithError* error);

}  // namespace tensmith::runtime
