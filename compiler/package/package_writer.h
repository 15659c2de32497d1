// Makes a .tsm package of libraries that were compiled from one model.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "compiler/file.h"

namespace tensmith {

struct LibraryImage {
  std::string_view bytes;
  std::string report;
};

// The order of the libraries does not matter, except that of those with one target, the first
// counts.
void write_package(std::span<const LibraryImage> libraries, const File& package);

}  // namespace tensmith
