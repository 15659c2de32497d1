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
LibraryParts make_room_for_weights(std::string library, int64_t bytes);

// Nothing if there is no such section. An Error unless the file is a whole, 64-bit ELF file.
std::optional<std::string> read_section(const File& file, std::string_view name);

}  // namespace tensmith
