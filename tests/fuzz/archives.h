// A changed zip archive mostly fails its checksums, so a target also takes its entries as text:
// "\n@@NAME\n" and then the contents, for each.
#pragma once

#include <string>
#include <string_view>

namespace tensmith::fuzz {

// Bytes that do not begin with an entry stay as they are.
std::string as_archive(std::string_view bytes);

}  // namespace tensmith::fuzz
