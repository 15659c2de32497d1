#include "codegen/cuda/loops/scatter_kernel.h"

#include <algorithm>
#include <limits>

#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/loops/map_kernel.h"
#include "codegen/cuda/loops/scatter_parts.h"
#include "codegen/cuda/point_launch.h"
#include "codegen/cuda/routines/sort_kernel.h"
#include "ir/kernel_body.h"
#include "ir/lists.h"

namespace tensmith::cuda {
namespace {

// Each update of a loop waits for the memory. So many take as long as two more launches.
constexpr int64_t kShortLoop = 16;
// A table of winners with more entries must be well used, or a sort needs less memory.
constexpr int64_t kLargeTable = 1 << 22;
constexpr int64_t kEntriesPerUpdate = 8;
// The updates of one element are added in order, but so many are loaded at once.
constexpr int kUpdatesInFlight = 8;
constexpr size_t kShortBody = 12;
constexpr int64_t kMostU32 = std::numeric_limits<uint32_t>::max();

// Threads for the parallel points and `others`. Neighbours write neighbouring elements if they can.
PointRange range_of(const Stage& stage, const Exprs& others, const Expr& turns) {
  const Op& store = stage.epilogue.back();
  PointRange range{.counters = joined(stage.parallel, others), .turns = turns};
  const auto inner = std::ranges::find_if(stage.parallel, [&](const Expr& counter) {
    return stride_along(store.index, counter) == Expr(1);
  });
  if (inner != stage.parallel.end()) {
    std::erase(range.counters, *inner);
    range.counters.push_back(*inner);
  }
  return range;
}

void apply_in_loop(Emission& emission, const Stage& stage, const PointRange& range) {
  launch_points(emission, range, [&](Writer& out, const Points& points) {
    out.loop(count_of(stage.serial), Writer::Unroll::never, [&](const Expr& step) {
      out.bind_point(stage.serial, step);
      emit_body(out, stage.epilogue, points);
    });
  });
}

class ScatterEmitter {
 public:
  ScatterEmitter(Emission& emission, const ScatterParts& parts)
      : emission_(emission),
        parts_(parts),
        stage_(parts.stage),
        store_(stage_.epilogue.back()),
        length_(count_of(stage_.serial)),
        rows_(count_of(parts.key_counters)) {}

  void emit() {
    if (stage_.serial.empty() && !has_lookup(parts_.position)) {
      return emit_map(emission_, {.parallel = stage_.parallel, .epilogue = stage_.epilogue});
    }
    if (!stage_.serial.empty() && commutes()) return apply_atomically();
    const Expr points = count_of(stage_.parallel);
    const int64_t many_points = int64_t{emission_.target().multiprocessors} * kBlockThreads;
    const Expr loops =
        max(max(is_less(length_, kShortLoop + 1), is_less(many_points, points)), 1 - keys_fit());
    apply_in_loop(emission_, stage_, packed_range({}, loops));
    const Expr applies = min(1 - loops, min(points, 1));
    if (applies == 0) return;
    if (!parts_.combiner && parts_.key_range && suits_table(*parts_.key_range)) {
      return apply_winners(*parts_.key_range, applies);
    }
    apply_sorted(applies);
  }

 private:
  DType key_type() const {
    const bool is_wide = !parts_.key_range || provably_less_equal(kMostU32, *parts_.key_range);
    return is_wide ? DType::u64 : DType::u32;
  }

  Expr keys_fit() const {
    if (!parts_.key_range || key_type() == DType::u64) return 1;
    return is_less(max(length_, *parts_.key_range), kMostU32);
  }

  bool suits_table(const Expr& key_range) const {
    return !provably_less_equal(kLargeTable, rows_ * key_range) ||
           provably_less_equal(key_range, kEntriesPerUpdate * length_);
  }

  // Neighbours that share their key move as packs.
  PointRange packed_range(const Exprs& others, const Expr& turns) const {
    PointRange range = range_of(stage_, others, turns);
    if (range.counters.empty()) return range;
    const Expr inner = range.counters.back();
    if (std::ranges::count(stage_.parallel, inner) > 0 && !uses_any(parts_.key, {inner}) &&
        stride_along(store_.index, inner) == Expr(1)) {
      range.pack = pack_dividing(extent_of(inner), store_.dtype);
    }
    return range;
  }

  // Whether every order of the updates gives the same bits, and the elements can change atomically.
  bool commutes() const {
    if (!parts_.combiner) return !uses_any(parts_.update, stage_.serial);
    const bool rounds =
        is_float(store_.dtype) && (parts_.combiner == Prim::add || parts_.combiner == Prim::mul);
    return !rounds && bytes_of(store_.dtype) >= 4;
  }

  void apply_atomically() {
    const PointRange range =
        parts_.combiner ? range_of(stage_, stage_.serial, 1) : packed_range(stage_.serial, 1);
    launch_points(emission_, range, [&](Writer& out, const Points& points) {
      if (!parts_.combiner) {
        emit_body(out, stage_.epilogue, points);
        return;
      }
      const std::string place =
          concat("b", store_.buffer, " + ", emit_body(out, parts_.position)[0]);
      const std::string call =
          atomic_call(*parts_.combiner, place, emit_body(out, parts_.update)[0]);
      out.line("if (", out.condition(store_.guard), ") ", call, ";");
    });
  }

  std::string atomic_call(Prim combiner, const std::string& place,
                          const std::string& update) const {
    const DType dtype = store_.dtype;
    if (is_float(dtype) || combiner == Prim::mul) {
      return concat("atomic_change<u", bit_width(dtype), ">(", place, ", [&](", value_type(dtype),
                    " old) { return ", elementwise(combiner, dtype, {"old", update}), "; })");
    }
    if (combiner == Prim::add) return concat("atomic_add(", place, ", ", update, ")");
    return concat(combiner == Prim::maximum ? "atomicMax(" : "atomicMin(", place, ", ", update,
                  ")");
  }

  // Of the thread's row of keys, in a buffer whose rows are so long.
  std::string row_in(Writer& out, int buffer, const Expr& length) const {
    const Expr row = position_of(parts_.key_counters);
    return concat("(b", buffer, " + ", out.index(row * length), ")");
  }

  // A table gets the number of the last update for each key. Only the entries in use are cleared.
  void apply_winners(const Expr& key_range, const Expr& applies) {
    const int winners = emission_.add_scratch(key_type(), rows_ * key_range * applies);
    const auto define_entry = [&](Writer& out) {
      const std::string key = emit_body(out, parts_.key)[0];
      out.line("auto* winner = ", row_in(out, winners, key_range), " + ", key, ";");
      out.line("const ", storage_type(key_type()),
               " number = ", out.index(position_of(stage_.serial)), ";");
    };
    launch_points(emission_,
                  {.counters = joined(parts_.key_counters, stage_.serial), .turns = 2 * applies},
                  [&](Writer& out, const Points&) {
                    define_entry(out);
                    out.line("if (turn == 0) *winner = 0;");
                    out.line("if (turn == 1) atomicMax(winner, number);");
                  });
    launch_points(emission_, packed_range(stage_.serial, applies),
                  [&](Writer& out, const Points& points) {
                    define_entry(out);
                    Body body = stage_.epilogue;
                    body.back().guard.push_back(out.let("wins", 2, "*winner == number") - 1);
                    emit_body(out, body, points);
                  });
  }

  // After a stable sort by key, the thread of each key's first update applies them all.
  void apply_sorted(const Expr& applies) {
    const int keys = emission_.add_scratch(key_type(), rows_ * length_ * applies);
    const int numbers = emission_.add_scratch(key_type(), rows_ * length_ * applies);
    Sorting sorting{
        .rows = rows_, .length = length_, .key = key_type(), .keep = length_, .applies = applies};
    sorting.key_at = [&](Writer& out, const Expr& row, const Expr& position) {
      out.bind_point(parts_.key_counters, row);
      out.bind_point(stage_.serial, position);
      return emit_body(out, parts_.key)[0];
    };
    sorting.take = [&](Writer& out) {
      out.line("b", keys, "[row * length + rank] = item.key;");
      out.line("b", numbers, "[row * length + rank] = item.position;");
    };
    emit_sort(emission_, sorting);

    const Expr rank = Expr::counter("rank", length_);
    launch_points(emission_, packed_range({rank}, applies), [&](Writer& out, const Points& points) {
      out.line("const auto* keys = ", row_in(out, keys, length_), ";");
      out.line("const auto* numbers = ", row_in(out, numbers, length_), ";");
      out.line("const i64 first = ", out.index(rank), ";");
      out.line("if (first > 0 && keys[first - 1] == keys[first]) return;");
      out.line("const i64 end = end_of_equal_keys(keys, first, ", out.index(length_), ");");
      parts_.combiner ? fold_equal_keys(out, points) : store_last_update(out, points);
    });
  }

  void bind_update(Writer& out, const char* rank) const {
    out.bind_point(stage_.serial, out.let("number", length_, concat("numbers[", rank, "]")));
  }

  void store_last_update(Writer& out, const Points& points) const {
    if (has_lookup(parts_.update)) {
      out.line("#pragma unroll 1");
      out.block("for (i64 rank = first; rank + 1 < end; ++rank)", [&] {
        bind_update(out, "rank");
        emit_body(out, parts_.update, points);
      });
    }
    bind_update(out, "end - 1");
    emit_body(out, stage_.epilogue, points);
  }

  void fold_equal_keys(Writer& out, Points points) const {
    bind_update(out, "first");
    for (const std::string& old : emit_body(out, parts_.load, points)) {
      points.accumulators.push_back(out.fresh("total"));
      out.line(value_type(store_.dtype), " ", points.accumulators.back(), " = ", old, ";");
    }
    out.line("#pragma unroll ", parts_.step.size() <= kShortBody ? kUpdatesInFlight : 1);
    out.block("for (i64 rank = first; rank < end; ++rank)", [&] {
      bind_update(out, "rank");
      const Texts totals = emit_body(out, parts_.step, points);
      for (size_t i = 0; i < totals.size(); ++i) {
        out.line(points.accumulators[i], " = ", totals[i], ";");
      }
    });
    emit_body(out, parts_.store, points);
  }

  Emission& emission_;
  const ScatterParts& parts_;
  const Stage& stage_;
  const Op& store_;
  Expr length_;  // of a row of keys
  Expr rows_;
};

}  // namespace

void emit_scatter(Emission& emission, const Stage& stage) {
  if (const std::optional<ScatterParts> parts = take_apart(stage)) {
    return ScatterEmitter(emission, *parts).emit();
  }
  apply_in_loop(emission, stage, range_of(stage, {}, 1));
}

}  // namespace tensmith::cuda
