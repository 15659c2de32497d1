// When each temporary of a function holds something that a later step may read.
#pragma once

#include <vector>

#include "ir/program.h"

namespace tensmith {

// Times count the steps as they are written, with joined launches as one. Both ends are inclusive.
// A buffer that is allocated outside a loop and used inside it lives through the whole loop.
struct Lifetime {
  int buffer = 0;
  int first = 0;
  int last = 0;
  bool sized_by_data = false;  // it then lives from its `Allocate`, else from its first use
};

std::vector<Lifetime> temporary_lifetimes(const Function& function);

// Gives `visit` each step's action, with `now` at its time. It must walk nested steps itself.
void walk_in_time(const Steps& steps, int& now, const auto& visit) {
  bool joined = false;
  for (const Step& step : steps) {
    if (!joined) ++now;
    std::visit(visit, step.action);
    const auto* launch = std::get_if<Launch>(&step.action);
    joined = launch != nullptr && launch->joins_next;
  }
}

}  // namespace tensmith
