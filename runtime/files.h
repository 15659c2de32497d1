// Steps on files that the runtime and the loader of packages share.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "runtime/status.h"

namespace tensmith::runtime {

// Without a reason, it is that of `errno`.
inline TensmithStatus file_error(TensmithError* error, const char* action, const char* path,
                                 const char* reason = nullptr) {
  const int code = errno;
  return Failure(error, !reason && code == ENOMEM ? TENSMITH_OUT_OF_MEMORY : TENSMITH_FILE_ERROR)
         << "cannot " << action << " '" << path << "': " << (reason ? reason : strerror(code));
}

// False, with `errno`, after a failure.
inline bool write_all(int file, const void* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = write(file, static_cast<const char*>(data) + done, bytes - done);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}

// The start of a file of /proc or /sys. Leaves `text` empty if that cannot be read.
inline void read_text(const char* path, char* text, size_t capacity) {
  ssize_t length = 0;
  if (int file = open(path, O_RDONLY | O_CLOEXEC); file >= 0) {
    length = read(file, text, capacity - 1);
    close(file);
  }
  text[length > 0 ? length : 0] = '\0';
}

}  // namespace tensmith::runtime
