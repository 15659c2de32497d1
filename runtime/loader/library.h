// Loads the code in an open file so that debuggers and profilers can name its kernels. Both read
// symbols and unwind tables from the file, by its path, long after it was loaded; and a file in
// memory has no path. docs/profilers.md tells what comes of that for a user.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::runtime::loader {

// All zeros is closed.
class Library {
 public:
  // The caller may close the descriptor afterwards. `name` is for messages.
  TensmithStatus open(int descriptor, const char* name, TensmithError* error);
  void close();

  // Null if the library lacks it.
  template <class Function>
  Function* find(const char* function) const {
    return reinterpret_cast<Function*>(address_of(function));
  }

 private:
  TensmithStatus open_as_it_is(int descriptor, const char* name, TensmithError* error);
  void* address_of(const char* symbol) const;

  void* handle_;
  bool is_watched_;  // by a debugger, which reads the file through the next
  int descriptor_;
};

}  // namespace tensmith::runtime::loader
