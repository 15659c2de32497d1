// A call of a C function, for the work that no loop nest expresses, such as sorting.
#pragma once

#include <string>

#include "ir/attributes.h"

namespace tensmith {

// The function is `tensmith_routine_<name>`, of the type in runtime/routines/routine.h. It gets the
// operands and then the results, all dense and row-major. Threads share out its tasks.
struct RoutineCall {
  std::string name;
  Exprs integers;  // the sizes and options that the function reads
  Expr tasks = 1;  // may be 0
  Expr scratch;    // bytes for each thread
  Expr cycles;     // a rough cost of all tasks on one core

  static RoutineCall of(const Attributes& attributes) {
    return {attributes.text("name"), attributes.exprs("integers"), attributes.expr("tasks"),
            attributes.expr("scratch"), attributes.expr("cycles")};
  }
  bool operator==(const RoutineCall&) const = default;
};

}  // namespace tensmith
