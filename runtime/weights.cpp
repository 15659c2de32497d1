#include "runtime/weights.h"

#include <string.h>

#include "runtime/cpu_features.h"
#include "runtime/generated_code.h"
#include "runtime/status.h"

namespace tensmith::runtime {
namespace {

bool is_attached;
const PlacedBlock* placed_blocks;
int64_t placed_count;

}  // namespace

const char* weights_at(int64_t offset) {
  if (placed_count == 0) return tensmith_descriptor.weights + offset;
  const PlacedBlock* block = placed_blocks;  // becomes the last that starts at or before the offset
  for (int64_t count = placed_count; count > 1; count -= count / 2) {
    if (block[count / 2].offset <= offset) block += count / 2;
  }
  return block->data + (offset - block->offset);
}

TensmithStatus check_weights(TensmithError* error) {
  if (is_attached || strncmp(tensmith_descriptor.weights, weights_mark, sizeof weights_mark) != 0) {
    return TENSMITH_OK;
  }
  return Failure(error, TENSMITH_FILE_ERROR)
         << "this library was taken out of a .tsm package and has no weights; load the package "
            "itself, or compile the model to a .so file";
}

[[gnu::visibility("default")]] TensmithStatus tensmith_attach_weights(const PlacedBlock* blocks,
                                                                      int64_t count,
                                                                      TensmithError* error) {
  if (TensmithStatus status = check_cpu_features(tensmith_descriptor.features, error))
    return status;
  placed_blocks = blocks;
  placed_count = count;
  is_attached = true;
  return TENSMITH_OK;
}

}  // namespace tensmith::runtime
