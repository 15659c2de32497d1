#include "ir/kernel_work.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "ir/counters.h"

namespace tensmith {
namespace {

void include(Exprs& counters, const Exprs& more) {
  for (const Expr& counter : more) {
    if (std::ranges::count(counters, counter) == 0) counters.push_back(counter);
  }
}

Expr replace_counters(const Expr& expr, absl::FunctionRef<Expr(const Expr& extent)> by) {
  Substitution values;
  for (const Expr& symbol : symbols_of(expr)) {
    if (const std::optional<Expr> extent = symbol.extent()) values[symbol] = by(*extent);
  }
  return values.empty() ? expr : substitute(expr, values);
}

// An extent that varies with an outer counter is taken at that counter's middle.
Expr at_middle(const Expr& expr) {
  return replace_counters(expr,
                          [](const Expr& extent) { return floor_div(at_middle(extent) - 1, 2); });
}

Expr points_of(const Exprs& counters) { return at_middle(count_of(counters)); }

bool is_arithmetic(const Op& op) {
  return op.kind == Op::Kind::compute && is_float(op.dtype) && op.prim != Prim::convert &&
         op.prim != Prim::where;
}

// Visits each operation with the dimensions that its value, or the place it accesses, varies along.
// `accumulator` has those of the stage's result.
void for_each_with_dimensions(const Kernel& kernel, const Body& body, const Exprs& accumulator,
                              absl::FunctionRef<void(const Op&, const Exprs&)> visit) {
  absl::flat_hash_map<Expr, Exprs> looked_up;
  const auto follow = [&](Exprs& dimensions, const Expr& expr) {
    for (const Expr& symbol : symbols_of(expr)) {
      if (const auto found = looked_up.find(symbol); found != looked_up.end()) {
        include(dimensions, found->second);
      } else if (symbol.extent()) {
        include(dimensions, {symbol});
      }
    }
  };
  std::vector<Exprs> by_position;
  for (const Op& op : body) {
    Exprs dimensions = op.kind == Op::Kind::accumulator ? accumulator : Exprs();
    if (op.kind != Op::Kind::store) {
      for (const int operand : op.operands) include(dimensions, by_position[operand]);
    }
    if (op.kind == Op::Kind::lookup) {
      looked_up[op.index] = dimensions;
    } else {
      follow(dimensions, op.index);
    }
    if (is_access(op) && kernel.buffers[op.buffer].local_size) include(dimensions, kernel.outer);
    visit(op, dimensions);
    for (const Expr& condition : op.guard) follow(dimensions, condition);
    by_position.push_back(std::move(dimensions));
  }
}

}  // namespace

KernelWork::KernelWork(const Kernel& kernel) {
  for (const Stage& stage : kernel.stages) count(kernel, stage);
  is_routine_ = kernel.routine.has_value();
}

void KernelWork::count(const Kernel& kernel, const Stage& stage) {
  Exprs results = kernel.outer;
  include(results, stage.parallel);
  Exprs terms = results;
  include(terms, stage.serial);
  if (stage.kind == Stage::Kind::product ||
      (!stage.term.empty() && is_float(stage.term.back().dtype))) {
    flops_ = flops_ + points_of(terms) * (stage.kind == Stage::Kind::product ? 2 : 1);
  }

  const auto count_op = [&](const Op& op, const Exprs& dimensions) {
    if (is_arithmetic(op)) flops_ = flops_ + points_of(dimensions);
    if (!is_access(op) || kernel.buffers[op.buffer].local_size) return;
    const Region region{
        .buffer = op.buffer,
        .access = op.kind,
        .first = replace_counters(op.index, [](const Expr&) { return Expr(0); }),
        .bytes = Type{kernel.buffers[op.buffer].dtype, {points_of(dimensions)}}.byte_size()};
    if (std::ranges::count(regions_, region) == 0) regions_.push_back(region);
  };
  for (const Body* body : {&stage.term, &stage.factor, &stage.epilogue}) {
    for_each_with_dimensions(kernel, *body, stage.kind == Stage::Kind::ordered ? terms : results,
                             count_op);
  }
}

Expr KernelWork::bytes(std::span<const Expr> buffer_bytes, const Substitution& sizes) const {
  if (is_routine_) return std::accumulate(buffer_bytes.begin(), buffer_bytes.end(), Expr());
  std::map<std::pair<int, Op::Kind>, Expr> touched;
  for (const Region& region : regions_) {
    Expr& sum = touched[{region.buffer, region.access}];
    sum = sum + substitute(region.bytes, sizes);
  }
  Expr total;
  for (const auto& [key, sum] : touched) total = total + min(sum, buffer_bytes[key.first]);
  return total;
}

}  // namespace tensmith
