// The type of the C functions that the `routine` primitive calls. A library holds only those that
// its model uses.
#pragma once

#include <stdint.h>

namespace tensmith::runtime {

struct RoutineArguments {
  void* const* buffers;     // operands, then results; aligned to their elements, or their parts
  const int64_t* integers;  // those of the `RoutineCall`
  int64_t begin, end;       // the tasks to run; other threads run the others
  void* scratch;            // the thread's own, aligned to 64 bytes
  int64_t vector_bytes;     // of the library's target: 32 promises AVX2 and FMA

  template <class T>
  T* buffer(int position) const {
    return static_cast<T*>(buffers[position]);
  }
};

}  // namespace tensmith::runtime

// Opens the definition of a routine, whose one parameter is `call`.
#define TENSMITH_ROUTINE(name) \
  extern "C" void tensmith_routine_##name(const tensmith::runtime::RoutineArguments& call)
