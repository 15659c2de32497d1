#include "runtime/cuda/loader.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/cuda/device_code.h"

namespace tensmith::runtime::cuda {

Driver driver;
Cublas cublas;

namespace {

constexpr int open_flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
constexpr int64_t versions_per_major = 1000;

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
bool has_driver;
bool has_cublas;
pid_t opener;  // the process that first asked for the driver

const char* setting(const char* name) {
  const char* value = getenv(name);
  return value && *value ? value : nullptr;
}

// Keeps the name of a missing symbol.
template <class... Parameters>
void find(void* library, Function<Parameters...>& function, const char* name, const char* symbol,
          const char*& missing) {
  function = {name, reinterpret_cast<int (*)(Parameters...)>(dlsym(library, symbol))};
  if (!function.call && !missing) missing = symbol;
}

TensmithStatus status_of(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return TENSMITH_OUT_OF_MEMORY;
    case CUDA_ERROR_NO_DEVICE:
      return TENSMITH_NO_DEVICE;
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
      return TENSMITH_UNSUPPORTED_MACHINE;
    case CUDA_ERROR_STUB_LIBRARY:
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return TENSMITH_NO_DRIVER;
    default:
      return TENSMITH_DEVICE_ERROR;
  }
}

const char* meaning_of(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return "the GPU is out of memory: ";
    case CUDA_ERROR_NO_DEVICE:
      return "the CUDA driver finds no GPU: ";
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return "the CUDA driver is too old to translate this model's PTX for the GPU; update it: ";
    default:
      return "";
  }
}

// A cubin loads on every driver of its compiler's major version, and on later ones.
bool check_version(Outcome outcome) {
  int version = 0;
  if (!outcome.check("cuDriverGetVersion", driver.cuDriverGetVersion.call(&version))) return false;
  const int64_t needed = code().toolkit;
  if (version / versions_per_major >= needed) return true;
  outcome.fail(TENSMITH_NO_DRIVER)
      << "the CUDA driver is too old: it supports CUDA " << version / versions_per_major << '.'
      << version % versions_per_major / 10 << ", and this model needs CUDA " << needed
      << "; update it, or compile with an older NVRTC";
  return false;
}

// One that the process has loaded already is known to suit its driver.
void* find_cublas() {
  constexpr int attempts[] = {open_flags | RTLD_NOLOAD, open_flags};
  for (const int flags : attempts) {
    if (void* library = dlopen("libcublas.so.13", flags)) return library;
    if (void* library = dlopen("libcublas.so.12", flags)) return library;
  }
  return nullptr;
}

}  // namespace

Failure Outcome::fail(TensmithStatus status) const {
  const Failure failure(error(), status);
  if (*this) status_ = status;
  return failure;
}

bool Outcome::out_of_host_memory(int64_t bytes) const {
  if (*this) status_ = out_of_memory(error_, bytes);
  return false;
}

void Outcome::report(const char* call, CUresult result) const {
  Failure failure = fail(status_of(result));
  failure << meaning_of(result) << call << " failed with ";
  const char* text = nullptr;
  if (driver.cuGetErrorName.call && driver.cuGetErrorName.call(result, &text) == CUDA_SUCCESS) {
    failure << text;
  } else {
    failure << "error " << int64_t{result};
  }
  if (driver.cuGetErrorString.call && driver.cuGetErrorString.call(result, &text) == CUDA_SUCCESS) {
    failure << " (" << text << ')';
  }
}

Lock::Lock() {
  pid_t none = 0;
  __atomic_compare_exchange_n(&opener, &none, getpid(), false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  pthread_mutex_lock(&mutex);
}

Lock::~Lock() { pthread_mutex_unlock(&mutex); }

bool open_driver(Outcome outcome) {
  if (has_driver) return true;
  const char* path = setting("TENSMITH_CUDA_DRIVER");
  void* library = dlopen(path ? path : "libcuda.so.1", open_flags);
  if (!library) {
    outcome.fail(TENSMITH_NO_DRIVER) << "this model needs NVIDIA's CUDA driver, which cannot be "
                                     << "loaded: " << dlerror();
    return false;
  }
  const char* missing = nullptr;
#define TENSMITH_FIND(name, symbol, ...) find(library, driver.name, #name, #symbol, missing);
  TENSMITH_CUDA_CALLS(TENSMITH_FIND)
#undef TENSMITH_FIND
  if (driver.cuDriverGetVersion.call && !check_version(outcome)) return false;
  if (missing) {
    outcome.fail(TENSMITH_NO_DRIVER) << "the library loaded as the CUDA driver lacks " << missing;
    return false;
  }
  has_driver = outcome(driver.cuInit, 0);
  return has_driver;
}

bool open_cublas(Outcome outcome) {
  const char* path = setting("TENSMITH_CUBLAS");
  if (path && strcmp(path, "none") == 0) return false;
  if (has_cublas) return true;
  void* library = path ? dlopen(path, open_flags) : find_cublas();
  if (!library) {
    if (path) outcome.fail(TENSMITH_NO_DRIVER) << "cannot load TENSMITH_CUBLAS: " << dlerror();
    return false;
  }
  const char* missing = nullptr;
#define TENSMITH_FIND(name, symbol, ...) find(library, cublas.name, #name, #symbol, missing);
  TENSMITH_CUBLAS_CALLS(TENSMITH_FIND)
#undef TENSMITH_FIND
  if (missing) {
    outcome.fail(TENSMITH_NO_DRIVER) << "the library loaded as cuBLAS lacks " << missing;
  }
  has_cublas = !missing;
  return has_cublas;
}

bool is_forked() {
  const pid_t first = __atomic_load_n(&opener, __ATOMIC_SEQ_CST);
  return first != 0 && first != getpid();
}

bool refuse_if_forked(Outcome outcome) {
  if (!is_forked()) return false;
  outcome.fail(TENSMITH_DEVICE_ERROR) << "CUDA cannot be used in a process that was forked after "
                                         "its first use; start a new program";
  return true;
}

}  // namespace tensmith::runtime::cuda
