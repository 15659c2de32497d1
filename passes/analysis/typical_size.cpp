#include "passes/analysis/typical_size.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>

namespace tensmith {
namespace {

constexpr int64_t kTypicalSymbol = 384;

double combine(Expr::Kind kind, double a, double b) {
  if (kind == Expr::Kind::add) return a + b;
  if (kind == Expr::Kind::mul) return a * b;
  if (kind == Expr::Kind::min) return std::min(a, b);
  if (kind == Expr::Kind::max) return std::max(a, b);
  if (b == 0) return 0;
  return kind == Expr::Kind::floor_div ? std::floor(a / b) : a - (b * std::floor(a / b));
}

double guess(const Expr& expr, absl::flat_hash_map<Expr, double>& done) {
  if (expr.is_constant()) return static_cast<double>(expr.constant());
  if (expr.kind() == Expr::Kind::symbol) {
    return static_cast<double>(std::clamp(kTypicalSymbol, expr.bounds().low, expr.bounds().high));
  }
  if (const auto found = done.find(expr); found != done.end()) return found->second;
  double value = guess(expr.operands().front(), done);
  for (const Expr& operand : expr.operands().subspan(1)) {
    value = combine(expr.kind(), value, guess(operand, done));
  }
  return done[expr] = value;
}

}  // namespace

double typical_size(const Expr& size) {
  absl::flat_hash_map<Expr, double> done;
  const double value = guess(size, done);
  return value > 1 ? value : 1;
}

}  // namespace tensmith
