#include "passes/fusion/check_products.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <iterator>
#include <utility>

namespace tensmith::fusion {
namespace {

bool is_product_of_sizes(const Expr& expr) {
  const auto is_size = [](const Expr& factor) { return factor.bounds().low >= 0; };
  const auto is_counter = [](const Expr& symbol) { return symbol.extent().has_value(); };
  return expr.kind() == Expr::Kind::mul && std::ranges::all_of(expr.operands(), is_size) &&
         std::ranges::none_of(symbols_of(expr), is_counter);
}

void find_products(const Expr& expr, absl::flat_hash_set<Expr>& seen, Exprs& products) {
  if (expr.operands().empty() || !seen.insert(expr).second) return;
  if (is_product_of_sizes(expr)) {
    products.push_back(expr);
    return;
  }
  for (const Expr& operand : expr.operands()) find_products(operand, seen, products);
}

Exprs products_in(const Kernel& kernel) {
  absl::flat_hash_set<Expr> seen;
  Exprs products;
  for (const Stage& stage : kernel.stages) {
    for_each_op(stage, [&](const Op& op) {
      if (op.kind == Op::Kind::index) find_products(op.index, seen, products);
    });
  }
  return products;
}

}  // namespace

// A check comes right after the last `Bind`, where the call can fail anyway and no batch is open.
void check_products(Steps& steps, const std::vector<Kernel>& kernels) {
  Steps done;
  Steps waiting;
  const auto flush = [&] {
    std::ranges::move(waiting, std::back_inserter(done));
    waiting.clear();
  };
  absl::flat_hash_set<Expr> checked = {1};
  for (Step& step : steps) {
    for (Steps* inner : nested_steps(step)) check_products(*inner, kernels);
    if (const auto* launch = std::get_if<Launch>(&step.action)) {
      for (const Expr& product : products_in(kernels[launch->kernel])) {
        const Expr fits = is_less(substitute(product, launch->sizes), Bounds{}.high);
        if (!checked.insert(fits).second) continue;
        done.push_back({Check{.condition = fits, .message = "a size overflows 64 bits"}});
      }
    }
    const bool binds = std::holds_alternative<Bind>(step.action);
    waiting.push_back(std::move(step));
    if (binds) flush();
  }
  flush();
  steps = std::move(done);
}

}  // namespace tensmith::fusion
