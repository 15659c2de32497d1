// The little that the compiler does to a library after linking it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "compiler/file.h"

namespace tensmith {

// A library whose file is `head`, the weights, and `tail`.
struct LibraryParts {
  std::string head;
  int64_t weight_bytes = 0;
  std::string tail;

  int64_t size() const { return std::ssize(head) + weight_bytes + std::ssize(tail); }
};

// Grows the placeholder for the weights, which is a linked library's last segment, to at least
// `bytes`. The result is an ordinary ELF file, which `strip` and linkers understand.
LibraryParts make_room_for_weights(std::string_view library, int64_t bytes);

// Where the weights start in a library's file.
size_t find_weights(std::string_view library);
std::string_view weights_of(std::string_view library);  // with their padding

// A library as a package holds it, and the weights that it had.
struct SplitLibrary {
  std::string code;
  std::string_view weights;
};

// Each undoes the other. `bytes` is the size that the report gives.
SplitLibrary take_out_weights(std::string_view library, int64_t bytes);
LibraryParts make_room_again(std::string_view code, int64_t bytes);

// Adds a section that is not loaded, to a library that is fresh from the linker.
void append_section(std::string& library, std::string_view name, std::string_view contents);

struct Section {
  uint64_t address = 0;
  std::string_view bytes;
};

std::optional<Section> find_section(std::string_view library, std::string_view name);

// Nothing if there is no such section. An Error unless the file is a whole, 64-bit ELF file from
// `start` on.
std::optional<std::string> read_section(const File& file, std::string_view name, int64_t start = 0);

}  // namespace tensmith
