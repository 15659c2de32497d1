// A library asks of a processor only the extensions that its code uses.
#pragma once

#include "ir/target.h"

namespace tensmith {

// The same target without its other extensions, and named accordingly.
Target with_only_features(const Target& target, const std::vector<std::string>& features);

}  // namespace tensmith
