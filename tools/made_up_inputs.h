// Inputs for measuring a model when the user has none.
#pragma once

#include <vector>

#include "tools/commands.h"
#include "tools/session.h"

namespace tensmith::tools {

// Reads the inputs that have files, and makes up the others. Their dynamic sizes come from --dim,
// --shape and the files.
std::vector<Array> complete_inputs(const Session& session, const MeasureOptions& options);

}  // namespace tensmith::tools
