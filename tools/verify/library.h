// Verifies a library against the float form of its model, and ranks the layers that lose the most.
#pragma once

#include "tools/verify/command.h"
#include "tools/verify/findings.h"

namespace tensmith::tools {

Findings verify_library(const VerifyCommand& command, const Artifact& artifact);

}  // namespace tensmith::tools
