#include "passes/memory_plan.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <bit>
#include <iterator>
#include <map>

#include "ir/error.h"
#include "passes/analysis/lifetimes.h"
#include "passes/analysis/typical_size.h"

namespace tensmith {
namespace {

// Byte ranges for sizes that are known now.
class Heap {
 public:
  int64_t take(int64_t size) {
    auto best = holes_.end();
    for (auto hole = holes_.begin(); hole != holes_.end(); ++hole) {
      if (hole->second.size < size) continue;
      if (best == holes_.end() || hole->second.freed_at > best->second.freed_at) best = hole;
    }
    if (best == holes_.end()) return grow(size);
    const auto [offset, hole] = *best;
    holes_.erase(best);
    if (hole.size > size) holes_[offset + size] = {hole.size - size, hole.freed_at};
    return offset;
  }

  void release(int64_t offset, int64_t size) {
    auto next = holes_.lower_bound(offset);
    if (next != holes_.end() && next->first == offset + size) {
      size += next->second.size;
      next = holes_.erase(next);
    }
    if (next != holes_.begin() && end_of(*std::prev(next)) == offset) {
      offset = std::prev(next)->first;
      size += std::prev(next)->second.size;
    }
    holes_[offset] = {size, ++clock_};
  }

  int64_t bytes() const { return top_; }

 private:
  struct Hole {
    int64_t size = 0;
    int64_t freed_at = 0;
  };
  using Holes = std::map<int64_t, Hole>;  // by offset; no two touch

  static int64_t end_of(const Holes::value_type& hole) { return hole.first + hole.second.size; }

  int64_t grow(int64_t size) {
    int64_t offset = top_;
    if (!holes_.empty() && end_of(*holes_.rbegin()) == top_) {
      offset = holes_.rbegin()->first;
      holes_.erase(offset);
    }
    if (__builtin_add_overflow(offset, size, &top_)) fail("the model needs over 2^63 bytes");
    return offset;
  }

  Holes holes_;
  int64_t top_ = 0;
  int64_t clock_ = 0;
};

// Slots for symbolic sizes. A slot holds one buffer at a time, and is as large as the largest.
class Slots {
 public:
  int take(const Expr& size) {
    // Later entries of `free_` were used more recently, and are more likely in cache.
    const size_t oldest = free_.size() - std::min(free_.size(), kMaxCandidates);
    size_t best = free_.size();
    Fit best_fit = Fit::none;
    for (size_t i = free_.size(); i > oldest && best_fit != Fit::holds; --i) {
      const Fit candidate = fit(needs_[free_[i - 1]], size);
      if (candidate <= best_fit) continue;
      best_fit = candidate;
      best = i - 1;
    }
    if (best_fit == Fit::none) {
      needs_.push_back({size});
      return count() - 1;
    }
    const int slot = free_[best];
    free_.erase(free_.begin() + static_cast<ptrdiff_t>(best));
    if (best_fit != Fit::holds) {
      std::erase_if(needs_[slot], [&](const Expr& need) { return at_most(need, size); });
      needs_[slot].push_back(size);
    }
    return slot;
  }

  void release(int slot) { free_.push_back(slot); }
  int count() const { return static_cast<int>(needs_.size()); }

  Expr bytes(int slot) const {
    Expr largest = needs_[slot][0];
    for (const Expr& need : needs_[slot]) largest = max(largest, need);
    return largest;
  }

 private:
  // These keep the planning time linear and the offsets short.
  static constexpr size_t kMaxCandidates = 16;
  static constexpr size_t kMaxNeeds = 3;

  enum class Fit : uint8_t { none, unrelated, grows, holds };  // worst first

  Fit fit(const Exprs& needs, const Expr& size) {
    if (std::ranges::any_of(needs, [&](const Expr& need) { return at_most(size, need); })) {
      return Fit::holds;
    }
    if (std::ranges::any_of(needs, [&](const Expr& need) { return at_most(need, size); })) {
      return Fit::grows;
    }
    return needs.size() < kMaxNeeds ? Fit::unrelated : Fit::none;
  }

  bool at_most(const Expr& a, const Expr& b) {
    const auto [entry, added] = compared_.try_emplace(std::pair(a, b));
    if (added) entry->second = provably_less_equal(a, b);
    return entry->second;
  }

  std::vector<Exprs> needs_;  // of each slot: sizes, none provably below another
  std::vector<int> free_;
  absl::flat_hash_map<std::pair<Expr, Expr>, bool> compared_;
};

// Blocks for sizes that depend on data. Each grows at run time to hold whatever it is given, so no
// proof is needed, and a guess at the sizes keeps the large buffers in few of them.
class ArenaBlocks {
 public:
  int take(const Expr& size) {
    const double bytes = typical_size(size);
    auto found = free_.lower_bound(bytes);
    if (found == free_.end() || found->first > bytes * kMaxExcess) {
      if (found == free_.begin()) {
        capacities_.push_back(bytes);
        return count() - 1;
      }
      --found;
    }
    const int block = found->second;
    free_.erase(found);
    capacities_[block] = std::max(capacities_[block], bytes);
    return block;
  }

  // In front of its equals, since it is more likely in cache.
  void release(int block) {
    free_.emplace_hint(free_.lower_bound(capacities_[block]), capacities_[block], block);
  }
  int count() const { return static_cast<int>(capacities_.size()); }

 private:
  // A small buffer leaves a much larger block to a buffer that needs it.
  static constexpr double kMaxExcess = 64;

  std::vector<double> capacities_;
  std::multimap<double, int> free_;  // by capacity
};

// A multiple of the alignment that holds a tensor. The constant factor takes the rounding where it
// can, so that sizes stay comparable and their sums collect into few terms.
Expr padded_bytes(const Type& type, int64_t alignment) {
  Type fixed{type.dtype, {}};
  Expr repeats = 1;
  for (const Expr& size : type.shape) {
    if (size.is_constant()) {
      fixed.shape.push_back(size);
    } else {
      repeats = repeats * max(size, 0);  // a size in a branch that is not taken may be negative
    }
  }
  const int64_t bytes = fixed.byte_size().constant();
  if (bytes == 0 || bytes >= alignment) return round_up(bytes, alignment) * repeats;
  const auto unit = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
  return round_up(repeats * unit, alignment);
}

class Planner {
 public:
  Planner(Function& function, int64_t alignment)
      : function_(function), alignment_(alignment), sizes_(function.buffers.size()) {}

  void place(const Lifetime& lifetime) {
    Buffer& buffer = function_.buffers[lifetime.buffer];
    const Expr& size = sizes_[lifetime.buffer] = padded_bytes(buffer.type, alignment_);
    buffer.home = lifetime.sized_by_data ? Buffer::Home::arena : Buffer::Home::workspace;
    if (lifetime.sized_by_data) {
      buffer.slot = blocks_.take(size);
    } else if (!size.is_constant()) {
      buffer.slot = slots_.take(size);
      in_slots_.push_back(lifetime.buffer);
    } else if (size != 0) {
      buffer.offset = heap_.take(size.constant());
    }
  }

  void release(const Lifetime& lifetime) {
    const Buffer& buffer = function_.buffers[lifetime.buffer];
    const Expr& size = sizes_[lifetime.buffer];
    if (lifetime.sized_by_data) {
      blocks_.release(buffer.slot);
    } else if (!size.is_constant()) {
      slots_.release(buffer.slot);
    } else if (size != 0) {
      heap_.release(buffer.offset.constant(), size.constant());
    }
  }

  // The slots follow the heap, whose offsets so stay constant.
  void finish() {
    Exprs offsets{heap_.bytes()};
    for (int slot = 0; slot < slots_.count(); ++slot) {
      offsets.push_back(offsets.back() + slots_.bytes(slot));
    }
    for (const int index : in_slots_) {
      Buffer& buffer = function_.buffers[index];
      buffer.offset = offsets[std::exchange(buffer.slot, 0)];
    }
    function_.workspace_bytes = offsets.back();
    function_.arena_blocks = blocks_.count();
    edit_each_step(function_.steps, [&](Step& step) {
      if (auto* hold = std::get_if<Hold>(&step.action)) {
        hold->block = std::exchange(function_.arena_blocks, function_.arena_blocks + 2);
      }
    });
  }

 private:
  Function& function_;
  int64_t alignment_;
  Exprs sizes_;
  Heap heap_;
  Slots slots_;
  ArenaBlocks blocks_;
  std::vector<int> in_slots_;
};

}  // namespace

void plan_memory(Function& function, int64_t alignment) {
  std::vector<Lifetime> starting = temporary_lifetimes(function);
  std::vector<Lifetime> ending = starting;
  std::ranges::sort(starting, {}, [](const Lifetime& x) { return std::pair(x.first, x.buffer); });
  std::ranges::sort(ending, {}, [](const Lifetime& x) { return std::pair(x.last, x.buffer); });

  Planner planner(function, alignment);
  auto ended = ending.begin();
  for (const Lifetime& lifetime : starting) {
    for (; ended->last < lifetime.first; ++ended) planner.release(*ended);
    planner.place(lifetime);
  }
  planner.finish();
}

}  // namespace tensmith
