// Opens the driver and cuBLAS, and turns what their functions return into messages.
#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/status.h"

namespace tensmith::runtime::cuda {

// Call one directly only to free something, where nobody could be told of a failure.
template <class... Parameters>
struct Function {
  const char* name;
  int (*call)(Parameters...);
};

#define TENSMITH_MEMBER(name, symbol, ...) Function<__VA_ARGS__> name;
struct Driver {
  TENSMITH_CUDA_CALLS(TENSMITH_MEMBER)
};
struct Cublas {
  TENSMITH_CUBLAS_CALLS(TENSMITH_MEMBER)
};
#undef TENSMITH_MEMBER

extern Driver driver;
extern Cublas cublas;

// The first failure of a series of calls, after which the others are not made.
class Outcome {
 public:
  Outcome(TensmithStatus& status, TensmithError* error) : status_(status), error_(error) {}

  explicit operator bool() const { return status_ == TENSMITH_OK; }

  template <class Callee, class... Operands>
  bool operator()(const Callee& function, Operands... operands) const {
    return *this && check(function.name, function.call(operands...));
  }
  bool check(const char* call, CUresult result) const {
    if (result != CUDA_SUCCESS) report(call, result);
    return static_cast<bool>(*this);
  }

  // Starts the message, unless there is one already.
  Failure fail(TensmithStatus status) const;
  bool out_of_host_memory(int64_t bytes) const;
  TensmithError* error() const { return *this ? error_ : nullptr; }

 private:
  void report(const char* call, CUresult result) const;

  TensmithStatus& status_;
  TensmithError* error_;
};

// Guards the two functions below, and all that instances share.
class Lock {
 public:
  Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock();
};

// A library that is opened stays so. A failure is not remembered.
bool open_driver(Outcome outcome);
// False, and no failure, if the machine has none.
bool open_cublas(Outcome outcome);

// The driver does not survive `fork`, and a lock may not. Ask before either is touched.
bool is_forked();
bool refuse_if_forked(Outcome outcome);

}  // namespace tensmith::runtime::cuda
