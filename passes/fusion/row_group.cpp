#include "passes/fusion/row_group.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "ir/counters.h"
#include "ir/error.h"
#include "passes/analysis/typical_size.h"
#include "passes/fusion/loop_shaping.h"

namespace tensmith::fusion {
namespace {

constexpr size_t kMaxNests = 24;
// A row is one task. It may be longer than this only when there are rows enough for the threads.
constexpr int64_t kShortRow = 16 << 10;
constexpr int64_t kManyRows = 16;

bool touches(const Nest& nest, int buffer) {
  bool found = false;
  for_each_op(nest.stage, [&](const Op& op) { found |= is_access(op) && op.buffer == buffer; });
  return found;
}

Expr row_length(const Nest& nest, size_t depth) {
  return count_of(std::span(nest.stage.parallel).subspan(depth));
}

bool makes_good_tasks(const Nest& nest, size_t depth) {
  const Expr rows = count_of(std::span(nest.stage.parallel).first(depth));
  const Expr work = row_length(nest, depth) * count_of(nest.stage.serial);
  if (provably_less_equal(work, kShortRow) || provably_less_equal(kManyRows, rows)) return true;
  return !work.is_constant() && rows != 1 && depth + 1 == nest.stage.parallel.size();
}

// The nest with the leader's row dimensions, if it has as many rows but splits them otherwise.
std::optional<Nest> with_rows_of(const Nest& leader, const Nest& nest) {
  if (nest.stage.parallel.empty()) return std::nullopt;
  const Exprs ours(leader.stage.parallel.begin(), leader.stage.parallel.end() - 1);
  const Exprs theirs(nest.stage.parallel.begin(), nest.stage.parallel.end() - 1);
  if (ours == theirs || count_of(ours) != count_of(theirs)) {
    return std::nullopt;
  }
  Nest renumbered = nest;
  Stage& stage = renumbered.stage;
  const Exprs row = unflatten(position_of(ours), extents_of(theirs));
  const Expr column = Expr::counter(concat("i", ours.size()), extent_of(stage.parallel.back()));
  Substitution replacements;
  for (size_t axis = 0; axis <= theirs.size(); ++axis) {
    const Expr& counter = stage.parallel[axis];
    if (!counter.is_constant()) replacements[counter] = axis < theirs.size() ? row[axis] : column;
  }
  substitute_in(stage, replacements);
  stage.parallel = ours;
  stage.parallel.push_back(column);
  const bool factor_moves = std::ranges::any_of(stage.factor, [&](const Op& op) {
    return !ours.back().is_constant() && depends_on(op.index, ours.back());
  });
  return factor_moves ? std::nullopt : std::optional(std::move(renumbered));
}

// The size symbols of a kernel, in order of appearance.
Exprs size_symbols(const Kernel& kernel) {
  Exprs symbols;
  const auto collect = [&](const Expr& expr) {
    for (const Expr& symbol : symbols_of(expr)) {
      if (!symbol.extent() && std::ranges::find(symbols, symbol) == symbols.end()) {
        symbols.push_back(symbol);
      }
    }
  };
  std::ranges::for_each(extents_of(kernel.outer), collect);
  for (const KernelBuffer& buffer : kernel.buffers) collect(buffer.local_size.value_or(0));
  for (const Stage& stage : kernel.stages) {
    std::ranges::for_each(extents_of(stage.parallel), collect);
    std::ranges::for_each(extents_of(stage.serial), collect);
    for_each_op(stage, [&](const Op& op) {
      collect(op.index);
      collect(op.limit);
      std::ranges::for_each(op.guard, collect);
    });
  }
  return symbols;
}

// Renumbers the function's buffers as the kernel's: the launch's by first use, then the local ones.
void number_buffers(Kernel& kernel, Launch& launch, const absl::flat_hash_map<int, Expr>& locals) {
  absl::flat_hash_map<int, int> numbers;
  for (const bool local : {false, true}) {
    for (const Stage& stage : kernel.stages) {
      for_each_op(stage, [&](const Op& op) {
        if (!is_access(op) || locals.contains(op.buffer) != local) return;
        if (!numbers.emplace(op.buffer, kernel.buffers.size()).second) return;
        kernel.buffers.push_back({.dtype = op.dtype});
        if (local) {
          kernel.buffers.back().local_size = locals.at(op.buffer);
        } else {
          launch.buffers.push_back(op.buffer);
        }
      });
    }
  }
  for (Stage& stage : kernel.stages) {
    for_each_op(stage, [&](Op& op) {
      if (is_access(op)) op.buffer = numbers.at(op.buffer);
    });
  }
}

}  // namespace

RowGroup::RowGroup(Nest first) {
  depth_ = first.by_rows && !first.stage.parallel.empty() ? first.stage.parallel.size() - 1 : 0;
  nests_.push_back(std::move(first));
}

bool RowGroup::conflicts_with(const Nest& nest) const {
  return std::ranges::any_of(nests_, [&](const Nest& member) {
    return touches(nest, member.buffer) || touches(member, nest.buffer);
  });
}

bool RowGroup::try_add(Nest& nest) {
  std::optional<Nest> renumbered = awaits_product() ? with_rows_of(nests_[0], nest) : std::nullopt;
  return try_add_as_it_is(renumbered ? *renumbered : nest);
}

bool RowGroup::try_add_as_it_is(Nest& nest) {
  const Exprs& ours = nests_[0].stage.parallel;
  const Exprs& theirs = nest.stage.parallel;
  // Nothing follows a second product, so that one may write its results in any order.
  const bool fits =
      nest.chains ? awaits_product() : nest.by_rows && (awaits_product() || !nests_[0].chains);
  if (!fits || !nests_[0].by_rows || theirs.empty() || nests_.size() >= kMaxNests) return false;
  // The last dimension stays inside the row, for the vectors.
  const auto common = static_cast<size_t>(std::ranges::mismatch(ours, theirs).in1 - ours.begin());
  const size_t depth = std::min({depth_, common, theirs.size() - 1});
  const auto good = [&](const Nest& member) { return makes_good_tasks(member, depth); };
  // Nests that already share rows do not give those up for longer ones.
  if ((nests_.size() > 1 || nests_[0].chains) && depth != depth_) return false;
  const auto is_ours = [&](const Op& op) {
    return is_access(op) && writer_of(op.buffer) != nullptr;
  };
  if (nest.chains &&
      (depth + 1 != theirs.size() || std::ranges::any_of(nest.stage.factor, is_ours)))
    return false;
  if (!good(nest) || !std::ranges::all_of(nests_, good) || !reads_own_rows(nest, depth))
    return false;
  depth_ = depth;
  nests_.push_back(std::move(nest));
  return true;
}

std::vector<RowGroup> RowGroup::pieces() const {
  const auto heaviest = std::ranges::max_element(nests_, {}, [](const Nest& nest) {
    return typical_size(row_length(nest, 0) * count_of(nest.stage.serial));
  });
  std::vector<RowGroup> pieces;
  bool is_open = false;
  for (const Nest& member : nests_) {
    const bool apart = nests_[0].chains ? member.chains : &member == &*heaviest;
    Nest nest = member;
    if (apart || !is_open || !pieces.back().conflicts_with(nest) || !pieces.back().try_add(nest)) {
      pieces.emplace_back(std::move(nest));
    }
    is_open = !apart;
  }
  return pieces;
}

const Nest* RowGroup::writer_of(int buffer) const {
  const auto found = std::ranges::find(nests_, buffer, &Nest::buffer);
  return found == nests_.end() ? nullptr : &*found;
}

// An unguarded access stays inside its buffer. So if it moves by one row from row to row, then the
// first and the last row keep it inside the row at hand.
bool RowGroup::reads_own_rows(const Nest& nest, size_t depth) const {
  const auto outer = std::span(nest.stage.parallel).first(depth);
  const Expr row = position_of(outer);
  bool own = true;
  for_each_op(nest.stage, [&](const Op& op) {
    const Nest* writer = op.kind == Op::Kind::load ? writer_of(op.buffer) : nullptr;
    if (writer == nullptr || row == 0) return;
    const Expr length = row_length(*writer, depth);
    const Expr within = op.index - row * length;
    for (const Expr& counter : outer) own &= counter.is_constant() || !depends_on(within, counter);
    // A looked-up index or a guard may move with the row in ways that the expression does not show.
    const bool plain = op.guard.empty() && nest.faults.empty();
    own &= plain || (provably_less_equal(0, within) && provably_less_equal(within, length - 1));
  });
  return own;
}

std::pair<Kernel, Launch> RowGroup::finish(absl::FunctionRef<bool(int)> is_private) const {
  const size_t depth = nests_.size() > 1 ? depth_ : 0;
  Kernel kernel;
  Launch launch;
  Substitution renamed;
  Substitution first_row;
  for (const Expr& counter : std::span(nests_[0].stage.parallel).first(depth)) {
    if (counter.is_constant()) continue;
    kernel.outer.push_back(Expr::counter(concat("o", kernel.outer.size()), extent_of(counter)));
    renamed.emplace(counter, kernel.outer.back());
    first_row.emplace(counter, 0);
  }
  absl::flat_hash_map<int, Expr> locals;
  for (const Nest& nest : nests_) {
    if (nests_.size() > 1 && is_private(nest.buffer)) {
      locals.emplace(nest.buffer, row_length(nest, depth));
    }
  }
  absl::flat_hash_set<const Origin*> seen;
  for (const Nest& nest : nests_) {
    Stage stage = nest.stage;
    stage.parallel.erase(stage.parallel.begin(),
                         stage.parallel.begin() + static_cast<ptrdiff_t>(depth));
    if (depth != 0) stage.row_rank = 0;
    for_each_op(stage, [&](Op& op) {
      if (is_access(op) && locals.contains(op.buffer)) op.index = substitute(op.index, first_row);
      if (op.kind == Op::Kind::lookup) op.fault += static_cast<int>(launch.faults.size());
    });
    substitute_in(stage, renamed);
    shape_loops(stage);
    kernel.stages.push_back(std::move(stage));
    launch.faults.insert(launch.faults.end(), nest.faults.begin(), nest.faults.end());
    for (const OriginRef& origin : nest.origins) {
      if (origin && seen.insert(origin.get()).second) launch.origins.push_back(origin);
    }
  }
  number_buffers(kernel, launch, locals);
  kernel.symbols = size_symbols(kernel);
  return {std::move(kernel), std::move(launch)};
}

}  // namespace tensmith::fusion
