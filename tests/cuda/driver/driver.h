// The state of a stand-in for NVIDIA's driver, and the frame around each of its functions. It
// follows the documentation in cuda.h, and shares no declaration with the runtime that it tests.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "cuda/machine/machine.h"

namespace tensmith::stand_in {

#define STAND_IN_RESULTS(X)          \
  X(INVALID_VALUE, 1)                \
  X(OUT_OF_MEMORY, 2)                \
  X(NOT_INITIALIZED, 3)              \
  X(DEINITIALIZED, 4)                \
  X(STUB_LIBRARY, 34)                \
  X(NO_DEVICE, 100)                  \
  X(INVALID_DEVICE, 101)             \
  X(INVALID_IMAGE, 200)              \
  X(INVALID_CONTEXT, 201)            \
  X(NO_BINARY_FOR_GPU, 209)          \
  X(INVALID_PTX, 218)                \
  X(UNSUPPORTED_PTX_VERSION, 222)    \
  X(INVALID_HANDLE, 400)             \
  X(ILLEGAL_STATE, 401)              \
  X(NOT_FOUND, 500)                  \
  X(NOT_READY, 600)                  \
  X(ILLEGAL_ADDRESS, 700)            \
  X(LAUNCH_TIMEOUT, 702)             \
  X(MISALIGNED_ADDRESS, 716)         \
  X(LAUNCH_FAILED, 719)              \
  X(NOT_SUPPORTED, 801)              \
  X(SYSTEM_DRIVER_MISMATCH, 803)     \
  X(STREAM_CAPTURE_UNSUPPORTED, 900) \
  X(STREAM_CAPTURE_INVALIDATED, 901) \
  X(STREAM_CAPTURE_ISOLATION, 905)   \
  X(STREAM_CAPTURE_IMPLICIT, 906)    \
  X(CAPTURED_EVENT, 907)             \
  X(UNKNOWN, 999)

enum Result : int {
  SUCCESS = 0,
#define X(name, number) name = (number),
  STAND_IN_RESULTS(X)
#undef X
};

// Passed as a pointer is. No number is given out twice.
using Handle = uint64_t;

// Ends the driver's call with that result.
struct Refusal {
  Result result;
  std::string mistake;  // the caller's; empty for an answer that a correct program may get
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  ((stream << parts), ...);
  return stream.str();
}

template <class... Parts>
void require(bool condition, Result result, const Parts&... mistake) {
  if (!condition) throw Refusal{result, text(mistake...)};
}

template <class T>
T& given(T* pointer) {
  require(pointer != nullptr, INVALID_VALUE, "a pointer is null");
  return *pointer;
}

// What a handle names. It ends with its device's context, if not before.
struct Object {
  virtual ~Object() = default;
  int device = 0;
  bool implicit = false;  // nobody has to destroy it
};

// A device's primary context.
struct Context {
  int references = 0;
  Result fault = SUCCESS;  // once set, the result of every call
};

struct Allocation {
  uint64_t address = 0;  // in the machine
  size_t bytes = 0;
  int device = 0;
  bool pinned = false;
};

struct Driver {  // NOLINT(bugprone-random-generator-seed): the setting `seed` decides
  std::mutex mutex;
  std::map<std::string, int64_t> settings, counters;
  std::string failing_function;  // the only one that `fail_call` counts, unless empty
  const char* (*edit_ptx)(const char*) = nullptr;
  std::string last_message;
  std::mt19937_64 random;

  bool initialized = false;
  std::map<int, Context> contexts;
  std::map<Handle, std::shared_ptr<Object>> objects;
  Handle next_handle = uint64_t{1} << 56;
  AddressSpace memory;
  std::map<uint64_t, Allocation> allocations;  // by the address that the caller has
};

Driver& driver();
inline int64_t setting(const char* name) { return driver().settings.at(name); }
inline void count(const char* name, int64_t amount = 1) { driver().counters.at(name) += amount; }

// Prints the message, and keeps it for the tests.
void report(const std::string& message);

enum class Needs : uint8_t { nothing, initialization, context };

// Runs the body of the function `name` under the lock.
Result serve(const char* name, Needs needs, const std::function<void()>& body);

uint64_t thread_number();
// The devices whose contexts are on the calling thread's stack.
std::vector<int>& context_stack();
int current_device();
Handle context_handle(int device);
void require_no_fault(int device);

// Of one block, on a card of that compute capability.
size_t most_shared_bytes(int capability);

// Null unless the address lies in an allocation.
const std::pair<const uint64_t, Allocation>* allocation_at(uint64_t address);

template <class T>
Handle add_object(const std::shared_ptr<T>& object) {
  object->device = current_device();
  driver().objects[driver().next_handle += 16] = object;
  return driver().next_handle;
}

template <class T>
std::shared_ptr<T> object(Handle handle) {
  const auto found = driver().objects.find(handle);
  auto typed =
      found == driver().objects.end() ? nullptr : std::dynamic_pointer_cast<T>(found->second);
  require(typed != nullptr, INVALID_HANDLE, "the handle names no live ", T::kName);
  return typed;
}

// As `object`, for one that must belong to the current context.
template <class T>
std::shared_ptr<T> local_object(Handle handle) {
  auto found = object<T>(handle);
  require(found->device == current_device(), INVALID_HANDLE, "the ", T::kName,
          " belongs to another context");
  return found;
}

template <class T>
void destroy(Handle handle) {
  object<T>(handle);
  driver().objects.erase(handle);
}

}  // namespace tensmith::stand_in
