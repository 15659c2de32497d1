// Turns the conditions under which a model was exported into checks of its input sizes.
#pragma once

#include <string>
#include <vector>

#include "frontend/captured.h"

namespace tensmith::pt2 {

// One of the flattened arguments of the exported function.
struct UserInput {
  std::string name;
  Shape sizes;
  std::optional<Expr> integer;
};

// A guard that cannot be stated holds the sizes that it names to their `example` values, for which
// it is known to be true.
std::vector<captured::Guard> read_guards(const std::vector<std::string>& guards,
                                         const std::vector<UserInput>& inputs,
                                         const Substitution& example);

}  // namespace tensmith::pt2
