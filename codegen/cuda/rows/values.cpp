#include "codegen/cuda/rows/values.h"

#include <algorithm>

#include "codegen/cuda/bodies/access_pattern.h"
#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/bodies/thread_points.h"
#include "ir/kernel_body.h"

namespace tensmith::cuda {
namespace {

class Forwarder {
 public:
  explicit Forwarder(HoldsPoints holds) : holds_(holds) {}

  void visit(const Stage& stage, size_t number, Body& body) {
    std::vector<Source> found;
    for (int position = 0; position < std::ssize(body); ++position) {
      Op& op = body[position];
      if (!is_in_memory(op)) continue;
      std::optional<Ownership> owned = ownership_of(op, stage, body);
      if (owned && owned->count != 1 && !holds_(owned->count)) owned.reset();
      if (op.kind == Op::Kind::store) {
        const auto is_stale = [&](const Source& source) {
          return source.owned.buffer == op.buffer;
        };
        std::erase_if(sources_, is_stale);
        std::erase_if(found, is_stale);
        if (owned) found.push_back({*owned, &body, op.operands[0], number});
      } else if (owned && !forward(op, *owned, number) && owned->count != 1) {
        found.push_back({*owned, &body, position, number});
      }
    }
    sources_.insert(sources_.end(), found.begin(), found.end());
  }

  std::vector<RowVariable> variables() const { return variables_; }

 private:
  // An operation of an earlier body that has the elements as its value.
  struct Source {
    Ownership owned;
    Body* body;
    int position;
    size_t stage;
    std::optional<int> variable;
  };

  bool forward(Op& load, const Ownership& owned, size_t stage) {
    const auto source = std::ranges::find(sources_, owned, &Source::owned);
    if (source == sources_.end()) return false;
    if (!source->variable) {
      source->variable = static_cast<int>(variables_.size());
      variables_.push_back({load.dtype, owned.count, source->stage});
      source->body->push_back({.kind = Op::Kind::store,
                               .dtype = load.dtype,
                               .operands = {source->position},
                               .buffer = ~*source->variable});
    }
    variables_[*source->variable].last_stage = stage;
    load = {.kind = Op::Kind::load, .dtype = load.dtype, .buffer = ~*source->variable};
    return true;
  }

  HoldsPoints holds_;
  std::vector<Source> sources_;
  std::vector<RowVariable> variables_;
};

// A map of one dimension that fills a local buffer from one row of no wider elements.
bool is_worth_repeating(const Stage& stage, const Kernel& kernel) {
  constexpr int64_t kMostCost = 32;  // about what a store and a load to device memory are worth
  const Body& body = stage.epilogue;
  if (stage.kind != Stage::Kind::map || !fills_local_row(stage, kernel) ||
      cost_of(body) > kMostCost) {
    return false;
  }
  const Op& store = body.back();
  int64_t loaded = 0;
  for (const Op& op : body) {
    if (op.kind == Op::Kind::load && depends_on(op.index, store.index))
      loaded += bytes_of(op.dtype);
  }
  return loaded <= bytes_of(store.dtype);
}

// The body, with the map's operations in place of each load of its result.
Body with_inlined(const Body& body, const Stage& map) {
  const Op& store = map.epilogue.back();
  Body result;
  std::vector<int> moved;
  for (Op op : body) {
    if (op.kind != Op::Kind::load || op.buffer != store.buffer) {
      for (int& operand : op.operands) operand = moved[operand];
      moved.push_back(static_cast<int>(result.size()));
      result.push_back(std::move(op));
      continue;
    }
    Stage copy = map;
    copy.epilogue.pop_back();
    substitute_in(copy, {{store.index, op.index}});
    moved.push_back(append_body(result, std::move(copy.epilogue)) + store.operands[0]);
  }
  // The last operation gives a term its value.
  if (!body.empty() && moved.back() + 1 != std::ssize(result))
    result.push_back(result[moved.back()]);
  return result;
}

bool has_load(const Kernel& kernel, absl::FunctionRef<bool(const Op&)> matches) {
  bool found = false;
  for (const Stage& stage : kernel.stages) {
    for_each_op(stage, [&](const Op& op) { found |= op.kind == Op::Kind::load && matches(op); });
  }
  return found;
}

}  // namespace

std::optional<Exprs> dealt_counters(const Stage& stage, const Body& body) {
  if (stage.kind == Stage::Kind::map) return stage.parallel;
  if (!stage.parallel.empty()) return std::nullopt;
  return &body == &stage.term ? stage.serial : Exprs();
}

std::optional<Ownership> ownership_of(const Op& access, const Stage& stage, const Body& body) {
  if (!access.guard.empty() || is_looked_up(access, body)) return std::nullopt;
  const std::optional<Exprs> dealt = dealt_counters(stage, body);
  const auto moves = std::bind_front(depends_on, access.index);
  if (std::ranges::none_of(stage.parallel, moves) && std::ranges::none_of(stage.serial, moves)) {
    if (access.kind == Op::Kind::store && dealt != Exprs()) return std::nullopt;
    return Ownership{access.buffer, access.index, 1};
  }
  if (!dealt) return std::nullopt;
  const Expr count = count_of(*dealt);
  const Substitution point = point_at(*dealt, Expr::counter("position", count));
  return Ownership{access.buffer, substitute(access.index, point), count};
}

std::vector<RowVariable> keep_in_variables(Kernel& kernel, HoldsPoints holds) {
  Forwarder forwarder(holds);
  for (size_t number = 0; number < kernel.stages.size(); ++number) {
    Stage& stage = kernel.stages[number];
    forwarder.visit(stage, number, stage.term);
    forwarder.visit(stage, number, stage.epilogue);
  }
  for (Stage& stage : kernel.stages) {
    for (Op& op : stage.epilogue) {
      if (op.kind != Op::Kind::store || !is_in_memory(op)) continue;
      if (kernel.buffers[op.buffer].local_size && !is_loaded(kernel, op.buffer))
        op = no_operation();
    }
  }
  return forwarder.variables();
}

void recompute_long_locals(Kernel& kernel, HoldsPoints holds) {
  for (auto stage = kernel.stages.begin(); stage != kernel.stages.end();) {
    const int buffer = stage->epilogue.back().buffer;
    if (holds(count_of(stage->parallel)) || !is_worth_repeating(*stage, kernel) ||
        has_load(kernel, [&](const Op& op) { return op.buffer == buffer && !op.guard.empty(); })) {
      ++stage;
      continue;
    }
    for (Stage& reader : std::span(stage + 1, kernel.stages.end())) {
      reader.term = with_inlined(reader.term, *stage);
      reader.epilogue = with_inlined(reader.epilogue, *stage);
    }
    stage = kernel.stages.erase(stage);
  }
}

bool is_loaded(const Kernel& kernel, int buffer) {
  return has_load(kernel, [&](const Op& op) { return op.buffer == buffer; });
}

}  // namespace tensmith::cuda
