// Inputs for measuring or verifying a model when the user has none.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/verification/integer_inputs.h"
#include "tools/commands.h"
#include "tools/session.h"

namespace tensmith::tools {

struct InputRecipe {
  uint64_t seed = 0;
  int call = 0;                                  // in a series of calls
  std::vector<IntegerUse> integers;              // for each input; without them, all integers are 1
  std::map<std::string, int64_t> default_sizes;  // by their text
};

// Reads the inputs that have files, and makes up the others. Their dynamic sizes come from --dim,
// --shape and the files, or else from the recipe.
std::vector<Array> complete_inputs(const Session& session, const CallOptions& options,
                                   const InputRecipe& recipe = {});

}  // namespace tensmith::tools
