// A model as a static archive: one object with its code, its runtime and its weights.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/file.h"
#include "ir/target.h"

namespace tensmith {

// What a library was linked from.
struct ModelObjects {
  std::vector<std::string> objects;
  Target host;
};

// `function` takes the place of `tensmith_model`. Every other symbol is local, so the archives of
// several models can meet in one program, and kernels keep their names.
void write_static_archive(const ModelObjects& code, std::string_view weights,
                          const std::string& function, const File& archive);

// Where the object starts in such an archive; 0 for a file that is no archive.
int64_t find_archived_object(const File& file);

}  // namespace tensmith
