// What a call has overwritten in its inputs and state so far, so that a failure can put it back.
#pragma once

#include "runtime/list.h"

namespace tensmith::runtime {

// Runs of a tensor's elements, and a dense copy of them.
struct SavedRuns {
  char* tensor;
  const int64_t* places;  // of each run's first element
  char* copy;
  int64_t runs;
  int64_t run_bytes;
  int64_t width;   // of an element
  int64_t launch;  // on a GPU: the number of the launch that makes the copy
};

// All zeros is empty. The methods are for host memory.
struct UndoLog {
  List<SavedRuns> entries;
  bool is_paused;  // the call is asking its poll
  bool is_hidden;  // the tensors have their old values for now, and the copies the new ones

  bool save(const SavedRuns& saved);  // false when there is no memory
  // Ends the call, either way. A forked process also rolls back the call of a thread that it lacks.
  void roll_back();
  void forget();

  // Whoever reads the state during a pause sees it as it was before the call.
  void hide_if_paused();
  void resume();
};

}  // namespace tensmith::runtime
