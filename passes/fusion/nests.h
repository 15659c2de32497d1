// The loop nests that compute a root of the storage plan into its buffer.
#pragma once

#include <functional>
#include <vector>

#include "ir/kernel.h"
#include "passes/fusion/storage_plan.h"

namespace tensmith::fusion {

// A stage whose operations name the function's buffers. Its dimensions still follow the axes of
// the tensors, with the constant 0 for a size of 1.
struct Nest {
  Stage stage;
  int buffer = 0;        // the one that it writes
  bool by_rows = false;  // it writes the whole buffer, in the order of its parallel dimensions
  bool chains =
      false;  // a product of two run-time matrices, which can work on a few rows at a time
  std::vector<OriginRef> origins;
  std::vector<OriginRef> faults;
};

// They run in order. With `holds_base`, a scatter's base is in the buffer already.
std::vector<Nest> nests_for(const Node& root, int buffer, bool holds_base, const StoragePlan& plan,
                            const std::function<int(Value)>& buffer_of);

}  // namespace tensmith::fusion
