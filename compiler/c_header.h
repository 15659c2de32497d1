// The header that goes with a library: the C ABI, and this model's inputs and outputs.
#pragma once

#include <string>
#include <string_view>

namespace tensmith {

// The constants take their prefix from `stem`, the library's name without its extension.
std::string make_c_header(const std::string& report, std::string_view stem);

}  // namespace tensmith
