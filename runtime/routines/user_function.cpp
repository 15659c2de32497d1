// Calls the C function of a custom operator.
#include <dlfcn.h>

#include "runtime/routines/routine.h"
#include "runtime/tensmith_model.h"

namespace {

enum Outcome : uint8_t { done, no_library, no_function, failed };

}  // namespace

// Buffers: the names of the library and the function, the inputs, the outputs, the `Outcome`.
// Integers: the numbers of inputs and outputs, then the dtype, rank and sizes of each.
TENSMITH_ROUTINE(user_function) {
  const int64_t inputs = call.integers[0];
  const int64_t outputs = call.integers[1];
  auto* tensors = static_cast<TensmithTensor*>(call.scratch);
  const int64_t* next = call.integers + 2;
  for (int64_t i = 0; i < inputs + outputs; ++i) {
    tensors[i] = {call.buffers[2 + i], static_cast<int32_t>(next[0]), static_cast<int32_t>(next[1]),
                  next + 2};
    next += 2 + next[1];
  }
  int64_t& outcome = *call.buffer<int64_t>(static_cast<int>(2 + inputs + outputs));
  // The library stays loaded, so only the first call reads its file.
  void* library = dlopen(call.buffer<char>(0), RTLD_NOW | RTLD_NODELETE);
  if (library == nullptr) {
    outcome = no_library;
    return;
  }
  auto* function =
      reinterpret_cast<TensmithOperatorFunction*>(dlsym(library, call.buffer<char>(1)));
  if (function == nullptr) {
    outcome = no_function;
  } else {
    outcome = function(tensors, inputs, tensors + inputs, outputs) == 0 ? done : failed;
  }
  dlclose(library);
}
