// A library that is loaded in this process, for as long as this object lives.
#pragma once

#include "compiler/file.h"
#include "ir/error.h"
#include "runtime/loader/library.h"

namespace tensmith {

class LoadedLibrary {
 public:
  // It outlives the file.
  explicit LoadedLibrary(const File& file) : name_(file.name()) {
    TensmithError error;
    if (library_.open(file.descriptor(), name_.c_str(), &error) != TENSMITH_OK) fail(error.message);
  }
  LoadedLibrary(const LoadedLibrary&) = delete;
  LoadedLibrary& operator=(const LoadedLibrary&) = delete;
  ~LoadedLibrary() { library_.close(); }

  template <class Function>
  Function& function(const char* name) const {
    auto* found = library_.find<Function>(name);
    if (found == nullptr) fail("cannot load '", name_, "': it lacks the function ", name);
    return *found;
  }

 private:
  std::string name_;
  runtime::loader::Library library_ = {};
};

}  // namespace tensmith
