#include "runtime/loader/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/files.h"

namespace tensmith::runtime::loader {
namespace {

constexpr int open_flags = RTLD_NOW | RTLD_LOCAL;

// A number in binary, as a part of a path that leads nowhere: "/" is 0 and "./" is 1. `dlopen`
// gives the library that it has loaded under a path before, whichever file is there now, so no two
// files may have the same spelling.
struct Detour {
  explicit Detour(uint64_t number) {
    for (char* end = text; number != 0; number /= 2) {
      if (number % 2 != 0) *end++ = '.';
      *end++ = '/';
    }
  }

  char text[2 * 64 + 1] = {};
};

// Null unless the file has a name. Even the first detour is not empty, since the program may itself
// load the plain path later, and mean another file.
void* open_by_name(int descriptor, const struct stat& file) {
  static uint64_t count = 0;
  if (file.st_nlink == 0) return nullptr;
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  char folder[PATH_MAX] = {};
  struct stat named = {};
  // `dlopen` would expand what follows a dollar sign.
  if (readlink(link, folder, sizeof folder - 1) < 0 || folder[0] != '/' || strchr(folder, '$') ||
      stat(folder, &named) != 0 || named.st_dev != file.st_dev || named.st_ino != file.st_ino) {
    return nullptr;
  }
  char* slash = strrchr(folder, '/');
  *slash = '\0';
  // An atomic sum may call libgcc. Two threads with one number cost at worst a name.
  const uint64_t number = __atomic_load_n(&count, __ATOMIC_RELAXED) + 1;
  __atomic_store_n(&count, number, __ATOMIC_RELAXED);
  const Detour detour(number);
  char path[sizeof folder + sizeof detour];
  const int length = snprintf(path, sizeof path, "%s/%s%s", folder, detour.text, slash + 1);
  return length < PATH_MAX ? dlopen(path, open_flags) : nullptr;
}

bool is_traced() {
  constexpr char field[] = "\nTracerPid:\t";
  char status[512];  // the field is in the eighth of its short lines
  read_text("/proc/self/status", status, sizeof status);
  const char* found = strstr(status, field);
  return found && found[sizeof field - 1] != '0';
}

// A second descriptor of the file, or -1 without a debugger. It leaves the program half of its
// descriptors, since the tracer may be a sandbox under which that loads thousands of models.
int hold_for_debugger(int descriptor) {
  rlimit limit = {};
  if (!is_traced() || getrlimit(RLIMIT_NOFILE, &limit) != 0) return -1;
  const int held = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (held < 0 || static_cast<rlim_t>(held) < limit.rlim_cur / 2) return held;
  close(held);
  return -1;
}

// Gives the descriptor of a new file in the folder, or -1 with `errno`. Each load needs its own,
// since a package's library remembers where its weights are.
int copy_into(const char* folder, int descriptor) {
  constexpr size_t most_at_once = 1 << 30;
  constexpr int suffix_length = sizeof ".so" - 1;
  mkdir(folder, 0777);  // if that was needed and has failed, so does the next step
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/tensmith-%d-XXXXXX.so", folder, getpid());
  const int copy = mkostemps(path, suffix_length, O_CLOEXEC);
  for (off_t offset = 0; copy >= 0;) {
    const ssize_t sent = sendfile(copy, descriptor, &offset, most_at_once);
    if (sent == 0) return copy;
    if (sent > 0 || errno == EINTR) continue;
    const int code = errno;
    unlink(path);
    close(copy);
    errno = code;
    break;
  }
  return -1;
}

}  // namespace

TensmithStatus Library::open(int descriptor, const char* name, TensmithError* error) {
  const char* folder = secure_getenv("TENSMITH_KEEP_CODE");
  struct stat file = {};
  if (!folder || !*folder || fstat(descriptor, &file) != 0 || file.st_nlink > 0) {
    return open_as_it_is(descriptor, name, error);
  }
  const int copy = copy_into(folder, descriptor);
  if (copy < 0) return file_error(error, "keep code for TENSMITH_KEEP_CODE in", folder);
  const TensmithStatus status = open_as_it_is(copy, name, error);
  ::close(copy);
  return status;
}

// The descriptor decides which file is loaded. Opening it by its name first only has tools see that
// name, as `dlopen` finds that both paths lead to one file.
TensmithStatus Library::open_as_it_is(int descriptor, const char* name, TensmithError* error) {
  struct stat file = {};
  if (fstat(descriptor, &file) != 0) return file_error(error, "load the code of", name);
  char process[24] = {};  // a debugger would take /proc/self for itself
  if (readlink("/proc/self", process, sizeof process - 1) < 0) {
    return file_error(error, "use /proc, which must be mounted, to load", name);
  }
  void* named = open_by_name(descriptor, file);
  // A debugger that is there now needs the path to last. Otherwise it goes through the descriptor
  // of /proc/self/fd, and so leads nowhere once that is closed. A plain one would lead to whatever
  // has its number by then, and a debugger that attaches later would wait forever to read a pipe.
  const int held = named ? -1 : hold_for_debugger(descriptor);
  const bool is_watched = held >= 0;
  const int own = is_watched ? held : ::open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC);
  char through[16] = {};
  if (!is_watched) snprintf(through, sizeof through, "%d/", own);
  char path[2 * sizeof(Detour) + 80];
  snprintf(path, sizeof path, "/proc/%s/%sfd/%s%s%d", process, Detour(file.st_dev).text, through,
           Detour(file.st_ino).text, is_watched ? own : descriptor);
  handle_ = own >= 0 ? dlopen(path, open_flags) : nullptr;
  TensmithStatus status = TENSMITH_OK;
  if (!handle_) {
    status = Failure(error, TENSMITH_FILE_ERROR)
             << "cannot load the code of '" << name
             << "': " << (own < 0 ? strerror(errno) : dlerror());
  }
  is_watched_ = is_watched && handle_;
  descriptor_ = own;
  if (own >= 0 && !is_watched_) ::close(own);
  if (named) dlclose(named);
  return status;
}

void Library::close() {
  if (handle_) dlclose(handle_);
  if (is_watched_) ::close(descriptor_);
  *this = {};
}

void* Library::address_of(const char* symbol) const { return dlsym(handle_, symbol); }

}  // namespace tensmith::runtime::loader
