// Which model's weights an instance uses. Any thread may change that, and no call takes a lock.
//
// A binding has one owner at a time: the instance's slot, or the call that took it from there. The
// call puts it back, unless a switch has filled the slot meanwhile. Whoever is left with the old
// binding releases it.
#pragma once

#include "runtime/model.h"

namespace tensmith::runtime {

namespace cuda {
struct Weights;
}
struct Instance;

struct Binding {
  const Model* model;      // retained
  void** stored;           // as in a `Frame`
  cuda::Weights* weights;  // null on the CPU
};

// These two enclose a call, and the first sets the instance's `stored`. A call that never ends, as
// in the child of a fork, leaves its binding to the next.
void take_binding(Instance& instance);
void return_binding(Instance& instance);

TensmithStatus switch_model(TensmithInstance* handle, const TensmithModel* model,
                            TensmithError* error);
void release_bindings(Instance& instance);

}  // namespace tensmith::runtime
