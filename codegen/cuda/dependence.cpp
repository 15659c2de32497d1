#include "codegen/cuda/dependence.h"

#include <algorithm>

namespace tensmith::cuda {
namespace {

bool uses(const Op& op, const Expr& counter) {
  const auto depends = [&](const Expr& expr) { return depends_on(expr, counter); };
  return (op.kind != Op::Kind::lookup && depends(op.index)) ||
         std::ranges::any_of(op.guard, depends);
}

}  // namespace

bool uses_any(const Body& body, const Exprs& counters) {
  return std::ranges::any_of(body, [&](const Op& op) {
    return std::ranges::any_of(counters, [&](const Expr& counter) { return uses(op, counter); });
  });
}

Body needed_for(const Body& body, const std::vector<int>& roots) {
  std::vector<bool> live(body.size());
  for (const int root : roots) live[root] = true;
  for (size_t at = body.size(); at-- > 0;) {
    if (!live[at]) continue;
    for (const int operand : body[at].operands) live[operand] = true;
    for (size_t earlier = 0; earlier < at; ++earlier) {
      const Op& op = body[earlier];
      if (op.kind == Op::Kind::lookup && uses(body[at], op.index)) live[earlier] = true;
    }
  }
  Body needed;
  std::vector<int> moved(body.size());
  const auto keep = [&](size_t at) {
    moved[at] = static_cast<int>(needed.size());
    needed.push_back(body[at]);
    for (int& operand : needed.back().operands) operand = moved[operand];
  };
  for (size_t at = 0; at < body.size(); ++at) {
    if (live[at]) keep(at);
  }
  if (moved[roots[0]] + 1 != std::ssize(needed)) keep(roots[0]);
  return needed;
}

}  // namespace tensmith::cuda
