// Steps on files that the runtime and the loader of packages share.
#pragma once

#include "runtime/status.h"

namespace tensmith::runtime {

// Without a reason, it is that of `errno`.
TensmithStatus file_error(TensmithError* error, const char* action, const char* path,
                          const char* reason = nullptr);

// False, with `errno`, after a failure.
bool write_all(int file, const void* data, int64_t bytes);

// The start of a file of /proc or /sys. Leaves `text` empty if that cannot be read.
void read_text(const char* path, char* text, size_t capacity);

}  // namespace tensmith::runtime
