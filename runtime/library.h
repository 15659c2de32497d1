// Loads a compiled model into this process.
#pragma once

#include <dlfcn.h>

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

// Destroy the model's instances and derived models first.
class Library {
 public:
  explicit Library(const char* path) : handle_(dlopen(path, RTLD_NOW | RTLD_LOCAL)) {
    if (void* symbol = handle_ ? dlsym(handle_, "tensmith_model") : nullptr) {
      model_ = reinterpret_cast<decltype(&tensmith_model)>(symbol)();
    } else {
      error_ = dlerror();
    }
  }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library() {
    if (handle_) dlclose(handle_);
  }

  // Null if loading failed. Ask for the reason at once: the next use of the loader discards it.
  const TensmithModel* model() const { return model_; }
  const char* error() const { return error_; }

 private:
  void* handle_;
  const TensmithModel* model_ = nullptr;
  const char* error_ = nullptr;
};

}  // namespace tensmith::runtime
