#include "runtime/files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

namespace tensmith::runtime {

TensmithStatus file_error(TensmithError* error, const char* action, const char* path,
                          const char* reason) {
  const int code = errno;
  return Failure(error, !reason && code == ENOMEM ? TENSMITH_OUT_OF_MEMORY : TENSMITH_FILE_ERROR)
         << "cannot " << action << " '" << path << "': " << (reason ? reason : strerror(code));
}

bool write_all(int file, const void* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = write(file, static_cast<const char*>(data) + done, bytes - done);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}

void read_text(const char* path, char* text, size_t capacity) {
  ssize_t length = 0;
  if (int file = open(path, O_RDONLY | O_CLOEXEC); file >= 0) {
    length = read(file, text, capacity - 1);
    close(file);
  }
  text[length > 0 ? length : 0] = '\0';
}

}  // namespace tensmith::runtime
