#include "ir/kernel_body.h"

#include <algorithm>
#include <limits>

namespace tensmith {

bool uses_counter(const Op& op, const Expr& counter) {
  const auto depends = [&](const Expr& expr) { return depends_on(expr, counter); };
  return (op.kind != Op::Kind::lookup && depends(op.index)) ||
         std::ranges::any_of(op.guard, depends);
}

bool uses_any(const Body& body, const Exprs& counters) {
  return std::ranges::any_of(body, [&](const Op& op) {
    return std::ranges::any_of(counters,
                               [&](const Expr& counter) { return uses_counter(op, counter); });
  });
}

bool has_lookup(const Body& body) {
  return std::ranges::count(body, Op::Kind::lookup, &Op::kind) != 0;
}

bool is_looked_up(const Op& access, const Body& body) {
  return std::ranges::any_of(body, [&](const Op& op) {
    return op.kind == Op::Kind::lookup && uses_counter(access, op.index);
  });
}

Exprs guard_at(const Op& op, const Substitution& point) {
  Exprs guard;
  for (const Expr& term : op.guard) guard.push_back(substitute(term, point));
  return guard;
}

const Op* plain_load(const Body& body) {
  const bool is_plain = body.size() == 1 && body[0].kind == Op::Kind::load && body[0].guard.empty();
  return is_plain ? body.data() : nullptr;
}

bool fills_local_row(const Stage& stage, const Kernel& kernel) {
  const Body& body = stage.epilogue;
  const Op& store = body.back();
  return stage.parallel.size() == 1 && std::ranges::count(body, Op::Kind::store, &Op::kind) == 1 &&
         !has_lookup(body) && kernel.buffers[store.buffer].local_size &&
         store.index == stage.parallel[0] && store.guard.empty();
}

bool is_written(const Kernel& kernel, int buffer) {
  if (kernel.routine) return buffer >= kernel.routine_operands;
  return std::ranges::any_of(kernel.stages, [&](const Stage& stage) {
    return std::ranges::any_of(stage.epilogue, [&](const Op& op) {
      return op.kind == Op::Kind::store && op.buffer == buffer;
    });
  });
}

std::optional<ScoreMask> score_mask_at(const Body& body, int position) {
  if (!computes(body[position], Prim::where)) return std::nullopt;
  const std::vector<int>& operands = body[position].operands;
  const auto hides = [&](int at) {
    return is_float_constant(body[at], -std::numeric_limits<double>::infinity());
  };
  if (hides(operands[2])) return ScoreMask{operands[0], operands[1], true};
  if (hides(operands[1])) return ScoreMask{operands[0], operands[2], false};
  return std::nullopt;
}

bool contracts_into(Prim combiner, const Op& term) {
  return combiner == Prim::add && computes(term, Prim::mul) && is_float(term.dtype) &&
         compute_type(term.dtype) == term.dtype;
}

DType running_total_type(const Stage& stage) {
  const DType dtype = stage.term.back().dtype;
  return is_float(dtype) ? DType::f64 : dtype;
}

int append_body(Body& whole, Body part) {
  const int first = static_cast<int>(whole.size());
  for (Op& op : part) {
    for (int& operand : op.operands) operand += first;
    whole.push_back(std::move(op));
  }
  return first;
}

Body needed_for(const Body& body, const std::vector<int>& roots) {
  std::vector<bool> live(body.size());
  for (const int root : roots) live[root] = true;
  std::vector<size_t> other_lookups;
  for (size_t at = 0; at < body.size(); ++at) {
    if (body[at].kind == Op::Kind::lookup && !live[at]) other_lookups.push_back(at);
  }
  for (size_t at = body.size(); at-- > 0;) {
    if (!live[at]) continue;
    for (const int operand : body[at].operands) live[operand] = true;
    for (const size_t lookup : other_lookups) {
      if (lookup < at && uses_counter(body[at], body[lookup].index)) live[lookup] = true;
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
  // Another root came after it.
  if (moved[roots[0]] + 1 != std::ssize(needed)) keep(roots[0]);
  return needed;
}

}  // namespace tensmith
