// How a library holds its explanation: compressed, in a section that is never loaded.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tensmith::explanation {

// In zlib's format.
std::string compress(std::string_view bytes);

// `library` is fresh from the linker.
void add_to_library(std::string& library, std::string_view explanation);

// Nothing if the library has none. An Error if it is damaged, or of a later format.
std::optional<std::string> read_from_library(std::string_view library);

}  // namespace tensmith::explanation
