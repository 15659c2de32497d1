#include "compiler/linking/system_libraries.h"

#include <absl/strings/str_split.h>

#include <map>
#include <mutex>

#include "codegen/cpu/host.h"
#include "compiler/linking/lld_driver.h"
#include "ir/error.h"

namespace tensmith {
namespace {

// Functions by their default version in glibc 2.34: {minor, patch} of "GLIBC_2.minor.patch". A
// function that is older than an architecture's port has the version of the port.
using Version = std::pair<int, int>;
using Functions = std::vector<std::pair<Version, const char*>>;

Functions libc_functions() {
  return {
      {{0, 0},
       "__cxa_finalize __errno_location bcmp calloc close fchmod free fsync getenv getpid madvise "
       "malloc memchr memcmp memmove memset mmap munmap open posix_memalign pread read realloc "
       "rename sched_yield sigfillset snprintf strchr strcmp strerror strlen strncmp strrchr "
       "strstr strtoll syscall sysconf unlink vsnprintf write _setjmp longjmp pthread_self "
       "pthread_mutex_lock pthread_mutex_unlock"},
      {{3, 0}, "realpath"},
      {{3, 2}, "__register_atfork"},
      {{3, 4}, "sched_getaffinity"},
      {{14, 0}, "memcpy"},
      {{16, 0}, "getauxval"},
      {{17, 0}, "clock_gettime"},
      {{32, 0}, "pthread_sigmask"},
      {{33, 0}, "fstat stat"},
      {{34, 0}, "dlclose dlerror dlopen dlsym pthread_create pthread_join"},
  };
}

// With those that LLVM may call in place of others, such as sincos and exp2.
Functions libm_functions() {
  return {
      {{0, 0},
       "ceil ceilf cos cosf erf erff exp10 expm1 expm1f floor floorf fma fmaf fmax fmaxf fmin "
       "fminf fmod fmodf ldexp ldexpf log1p log1pf nearbyint nearbyintf rint rintf round roundf "
       "sin sincos sincosf sinf sqrt sqrtf tanh tanhf trunc truncf cabs csqrt frexp hypot"},
      {{25, 0}, "roundeven roundevenf"},
      {{27, 0}, "exp2f expf log2f logf powf"},
      {{29, 0}, "exp exp2 log log2 pow"},
      {{32, 0}, "exp10f"},
  };
}

std::string link_stand_in(const std::string& soname, const Functions& functions,
                          const Target& target) {
  const Version port =
      target.architecture == Target::Architecture::x86_64 ? Version{2, 5} : Version{17, 0};
  std::vector<std::string> names;
  std::map<Version, std::string> members;
  for (const auto& [version, list] : functions) {
    for (const absl::string_view name : absl::StrSplit(list, ' ')) {
      members[std::max(version, port)] += names.emplace_back(name) + "; ";
    }
  }
  std::string script;
  for (const auto& [version, list] : members) {
    const auto [minor, patch] = version;
    script += concat("GLIBC_2.", minor, patch == 0 ? "" : concat(".", patch), " { ", list, "};\n");
  }
  LinkCommand command;
  command.add({"-soname", soname, "--version-script", command.hold(script),
               command.hold(cpu::compile_placeholders(names, target))});
  return command.run();
}

}  // namespace

const std::vector<std::string>& system_libraries(const Target& target) {
  static std::mutex mutex;
  static std::map<Target::Architecture, std::vector<std::string>> made;
  const std::scoped_lock lock(mutex);
  std::vector<std::string>& libraries = made[target.architecture];
  if (libraries.empty()) {
    libraries = {link_stand_in("libc.so.6", libc_functions(), target),
                 link_stand_in("libm.so.6", libm_functions(), target)};
  }
  return libraries;
}

}  // namespace tensmith
