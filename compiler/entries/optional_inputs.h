// Inputs with a default. The main entry point holds them as constants, so that they are folded and
// packed; further entry points take them from the caller, and the runtime chooses among those.
#pragma once

#include <absl/functional/function_ref.h>

#include <map>
#include <string>

#include "frontend/captured.h"
#include "ir/program.h"

namespace tensmith {

// The optional inputs that cannot be fed, each with the reason.
using ConstantInputs = std::map<std::string, std::string>;

// Adds up to two entry points to the model's program. The first takes weights and other numbers;
// the second also takes what may decide a shape, and so knows fewer sizes.
ConstantInputs add_optional_inputs(Program& program, const captured::Model& model,
                                   absl::FunctionRef<Program(const captured::Model&)> compile);

// Whether it is such an entry point.
bool takes_optional_inputs(const Function& entry);

}  // namespace tensmith
