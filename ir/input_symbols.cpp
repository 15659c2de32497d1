#include "ir/input_symbols.h"

#include <absl/container/flat_hash_set.h>

#include <optional>

#include "ir/error.h"

namespace tensmith {
namespace {

Exprs unsolved_symbols(const Expr& size, const absl::flat_hash_set<Expr>& solved) {
  Exprs symbols = symbols_of(size);
  std::erase_if(symbols, [&](const Expr& symbol) { return solved.contains(symbol); });
  return symbols;
}

}  // namespace

std::vector<SymbolSolution> solve_input_symbols(const std::vector<Type>& inputs) {
  std::vector<SymbolSolution> solutions;
  absl::flat_hash_set<Expr> solved;
  auto sweep = [&](bool plain_only) {
    size_t before = solutions.size();
    for (int input = 0; input < std::ssize(inputs); ++input) {
      for (int axis = 0; axis < inputs[input].rank(); ++axis) {
        const Expr& size = inputs[input].shape[axis];
        Exprs open = unsolved_symbols(size, solved);
        if (open.size() != 1 || (plain_only && size != open[0])) continue;
        std::optional<Expr> scale = stride_along(size, open[0]);
        if (!scale || !scale->is_constant() || *scale == 0) continue;
        solutions.push_back({open[0], input, axis, scale->constant(), size - open[0] * *scale});
        solved.insert(open[0]);
      }
    }
    return solutions.size() > before;
  };
  // A size that is the symbol itself makes for the clearest messages.
  sweep(true);
  while (sweep(false)) {
  }
  for (const Type& type : inputs) {
    for (const Expr& size : type.shape) {
      for (const Expr& symbol : unsolved_symbols(size, solved)) {
        fail("no input size gives the value of '", symbol.name(), "' in ", to_string(type),
             ": fix it to a number, or make it the size of an input");
      }
    }
  }
  return solutions;
}

}  // namespace tensmith
