#include "passes/fusion/anonymous_kernel.h"

#include "ir/error.h"

namespace tensmith::fusion {
namespace {

// `names` gains the counters that it meets, since their extents hold sizes too.
Expr renamed(const Expr& expr, Substitution& names) {
  for (const Expr& symbol : symbols_of(expr)) {
    if (const std::optional<Expr> extent = symbol.extent(); extent && !names.contains(symbol)) {
      const Expr counter = Expr::counter(symbol.name(), renamed(*extent, names));
      names.emplace(symbol, counter);
    }
  }
  return substitute(expr, names);
}

}  // namespace

Kernel anonymous(Kernel kernel) {
  if (kernel.symbols.empty() || kernel.routine) return kernel;
  Substitution names;
  for (const Expr& symbol : kernel.symbols) {
    names.emplace(symbol, Expr::symbol(concat("size", names.size()), symbol.bounds()));
  }
  const auto rename = [&](Expr& expr) { expr = renamed(expr, names); };
  std::ranges::for_each(kernel.symbols, rename);
  std::ranges::for_each(kernel.outer, rename);
  for (KernelBuffer& buffer : kernel.buffers) {
    if (buffer.local_size) rename(*buffer.local_size);
  }
  for (Stage& stage : kernel.stages) {
    std::ranges::for_each(stage.parallel, rename);
    std::ranges::for_each(stage.serial, rename);
    for_each_op(stage, [&](Op& op) {
      rename(op.index);
      rename(op.limit);
      std::ranges::for_each(op.guard, rename);
    });
  }
  return kernel;
}

}  // namespace tensmith::fusion
