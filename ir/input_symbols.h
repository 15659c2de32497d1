// How a call's input sizes give the size symbols their values (see signature.h).
#pragma once

#include <vector>

#include "ir/type.h"

namespace tensmith {

// That input's size on that axis is `symbol * scale + offset`, so the symbol is
// `(size - offset) / scale`. The offset holds only symbols that were solved before.
struct SymbolSolution {
  Expr symbol;
  int input = 0;
  int axis = 0;
  int64_t scale = 1;  // not 0
  Expr offset;
};

// One solution per symbol of the types, in an order to evaluate them in; an Error if a symbol has
// none. The caller then checks each symbol's bounds, and every size against its expression.
std::vector<SymbolSolution> solve_input_symbols(const std::vector<Type>& inputs);

}  // namespace tensmith
