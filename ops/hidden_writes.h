// Some operators write to their arguments, whether or not their schemas say so, as batch_norm does
// to its running statistics. The registered operators are pure, so whoever calls them makes these
// writes.
#pragma once

#include <vector>

#include "ops/registration.h"

namespace tensmith::ops {

struct HiddenWrite {
  size_t position;  // of the argument
  Value value;
};

// There is an argument for each parameter. They are changed to those of the pure call that is left.
std::vector<HiddenWrite> take_hidden_writes(Graph& graph, const Schema& schema,
                                            Arguments& arguments);

// HIDDEN_WRITES, beside an operator, names the function that does this for one or more targets.
struct HiddenWritesRegistration {
  using Take = decltype(&take_hidden_writes);
  HiddenWritesRegistration(Take take, std::initializer_list<const char*> targets) noexcept;
};
#define HIDDEN_WRITES(take, ...) \
  static const HiddenWritesRegistration TENSMITH_REGISTRATION(__COUNTER__)(take, {__VA_ARGS__})

}  // namespace tensmith::ops
