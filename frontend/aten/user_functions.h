// Custom operators that a C function of the user computes.
#pragma once

#include <vector>

#include "frontend/captured.h"
#include "ops/schema.h"

namespace tensmith::aten {

// Each argument reaches the function as tensors, as docs/pytorch.md lays down.
Values call_user_function(Graph& graph, const captured::UserFunction& function,
                          const ops::Arguments& arguments, const std::vector<Type>& results);

}  // namespace tensmith::aten
