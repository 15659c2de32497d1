#include "runtime/undo_log.h"

namespace tensmith::runtime {
namespace {

char* original(const SavedRuns& saved, int64_t run) {
  return saved.tensor + saved.places[run] * saved.width;
}

// Exchanges in the opposite order undo each other, even where runs repeat.
void exchange(const SavedRuns& saved, int64_t run) {
  char* here = original(saved, run);
  char* there = saved.copy + run * saved.run_bytes;
  for (int64_t i = 0; i < saved.run_bytes; ++i) {
    const char byte = here[i];
    here[i] = there[i];
    there[i] = byte;
  }
}

void hide(UndoLog& log) {
  if (log.is_hidden) return;
  log.is_hidden = true;
  for (int64_t entry = log.entries.count; entry-- > 0;) {
    for (int64_t run = log.entries[entry].runs; run-- > 0;) exchange(log.entries[entry], run);
  }
}

}  // namespace

bool UndoLog::save(const SavedRuns& saved) {
  SavedRuns* entry = entries.extend(1);
  if (!entry) return false;
  *entry = saved;
  for (int64_t run = 0; run < saved.runs; ++run) {
    __builtin_memcpy(saved.copy + run * saved.run_bytes, original(saved, run), saved.run_bytes);
  }
  return true;
}

void UndoLog::roll_back() {
  hide(*this);
  forget();
}

void UndoLog::forget() {
  entries.count = 0;
  is_paused = is_hidden = false;
}

void UndoLog::hide_if_paused() {
  if (is_paused) hide(*this);
}

void UndoLog::resume() {
  is_paused = false;
  if (!is_hidden) return;
  is_hidden = false;
  for (const SavedRuns& saved : entries) {
    for (int64_t run = 0; run < saved.runs; ++run) exchange(saved, run);
  }
}

}  // namespace tensmith::runtime
