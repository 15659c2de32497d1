// A stage that one task runs whole, as a part of a larger kernel.
#pragma once

#include <functional>

#include "codegen/cpu/bodies/body.h"

namespace tensmith::cpu {

struct StageCode {
  Expr cycles;
  std::function<void(const Point& outer)> emit;  // call it once
};

}  // namespace tensmith::cpu
