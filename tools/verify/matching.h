// Checks, by their reports, that a library and its reference take, return and keep the same.
#pragma once

#include <string>
#include <vector>

#include "tools/printing.h"

namespace tensmith::tools {

// An Error if the two cannot be compared. Gives warnings of lesser differences.
std::vector<std::string> match_reports(const Json& library, int64_t entry, const Json& reference);

// Whether the library's weights were codes in its model file, and the reference's are not.
bool comes_from_codes(const Json& library, const Json& reference);

// Whether the model itself computes in 16 bits, to judge by its weights.
bool has_short_floats(const Json& report);

}  // namespace tensmith::tools
