// The table of ATen operators, which each family fills through ATEN_OP (see registration.h).
#pragma once

#include <string_view>
#include <vector>

#include "ops/schema.h"

namespace tensmith::ops {

class Call;

struct Operator {
  Schema schema;
  void (*function)() = nullptr;  // of the type that `invoke` restores
  Values (*invoke)(void (*function)(), Call& call) = nullptr;
  bool gives_one_tensor = true;  // else a tuple or a list, which the schema's results tell apart

  // Gives every tensor that the operator returns, whether alone, in a tuple or in a list.
  Values call(Graph& graph, Arguments positional, const Keywords& keywords = {}) const;
};

// By a name such as "aten.add.Tensor" or "aten.relu.default"; null if there is none.
const Operator* find_operator(std::string_view target);
std::vector<const Operator*> all_operators();  // sorted by name

}  // namespace tensmith::ops
