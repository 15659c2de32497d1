// A team of threads folds a few results. Its members are neighbours if the terms lie in rows, and
// else a fixed distance apart, with the teams of neighbouring results between them. For a small
// window the team is one thread. Where the results are too few to occupy the GPU, several blocks
// share each, and a second launch folds their parts.
#include "codegen/cuda/loops/reduce_kernel.h"

#include <numeric>
#include <ranges>

#include "codegen/cuda/bodies/occupancy.h"
#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/form.h"
#include "codegen/cuda/loops/fold.h"

namespace tensmith::cuda {
namespace {

constexpr int64_t kMostResultLanes = 8;
// Of terms and results that one step of a window unrolls; their operands must fit the registers.
constexpr int64_t kWindowPoints = 160;
// A member should have this many packs, which it loads at once, before a team grows.
constexpr int64_t kMemberPacks = 4;
// With less than this for each member of each part, a second launch costs more than it saves.
constexpr int64_t kPartPacks = 16;

// What a thread takes at a time.
struct Tiling {
  enum class Kind : uint8_t { rows, columns, window };

  Kind kind = Kind::rows;
  Exprs parallel, serial;  // in the order of the threads
  Ints results;            // by parallel counter; each divides the extent
  int64_t lanes = 1;       // of terms

  int64_t result_count() const {
    return std::accumulate(results.begin(), results.end(), int64_t{1}, std::multiplies());
  }
  const Expr& packed() const { return kind == Kind::rows ? serial.back() : parallel.back(); }
  int64_t packed_lanes() const { return kind == Kind::rows ? lanes : results.back(); }
};

class Tiler {
 public:
  Tiler(const Stage& stage, const Target& target) : stage_(stage), target_(target) {
    tiling_.serial = serial_order(stage);
    tiling_.parallel = ordered_by({}, stage.parallel);
    tiling_.results.assign(tiling_.parallel.size(), 1);
    loads_ = accesses_of(stage.term, counters_of(stage));
    finish_ = accesses_of(stage.epilogue, tiling_.parallel);
  }

  Tiling choose() {
    constexpr int64_t kFewTerms = 16;
    if (folds_along_rows(stage_)) {
      tile_rows();
    } else {
      const Expr terms = count_of(tiling_.serial);
      const bool is_small =
          terms.is_constant() &&
          terms.constant() <= (tiling_.serial.size() > 1 ? kWindowTerms : kFewTerms);
      tiling_.kind = is_small ? Tiling::Kind::window : Tiling::Kind::columns;
      if (!tiling_.parallel.empty()) tile_results();
      if (is_small) unroll_window();
    }
    return tiling_;
  }

 private:
  // A team takes several results that share a load: a few vectors share a matrix, and the rows of a
  // large matrix share a vector.
  void tile_rows() {
    constexpr int64_t kMostResults = 4;
    tiling_.lanes = affordable_lanes(pack_lanes(loads_, tiling_.serial).value_or(1), stage_.term);
    if (loads_.size() < 2 || tiling_.parallel.empty()) return;
    tiling_.parallel = ordered_by(loads_[0], tiling_.parallel);
    const Expr inner = tiling_.parallel.back();
    const auto is_shared = [&](const Access& load) {
      return load.stride(inner) == 0 && load.stride(tiling_.serial.back()) != 0;
    };
    const Expr extent = extent_of(inner);
    int64_t results = 1;
    if (is_shared(loads_[0]) && extent.is_constant() && extent.constant() <= kMostResults) {
      results = extent.constant();
    } else if (std::ranges::any_of(loads_, is_shared)) {
      const double threads = kWarpThreads * typical(count_of(tiling_.parallel));
      results = dividing(extent_of(inner), threads >= 4.0 * busy_threads(target_) ? 2 : 1);
    }
    if (results * std::max(tiling_.lanes * cost_of(stage_.term), cost_of(stage_.epilogue)) <=
        kUnrolledCost) {
      tiling_.results.back() = results;
    }
  }

  // Small operands count for less, as they stay in the first-level cache.
  double traffic_along(const Expr& counter) const {
    double sum = 0;
    for (const Access& load : loads_) {
      const bool is_small = load.bytes * 8 < loads_[0].bytes;
      sum += (is_small ? load.step_bytes(counter) / 4 : load.step_bytes(counter)) +
             (&load == loads_.data() && load.stride(counter) == 0 ? bytes_of(load.op.dtype) : 0);
    }
    sum *= typical(count_of(tiling_.serial));
    for (const Access& access : finish_) sum += access.step_bytes(counter);
    return sum;
  }

  void tile_results() {
    Exprs& parallel = tiling_.parallel;
    const auto best =
        std::ranges::min_element(parallel.rbegin(), parallel.rend(), {},
                                 [&](const Expr& counter) { return traffic_along(counter); });
    std::rotate(parallel.rbegin(), best, best + 1);
    const Expr inner = parallel.back();
    int64_t lanes = pack_lanes(loads_, {inner}).value_or(1);
    if (lanes == 1 && tiling_.kind == Tiling::Kind::window) {
      // The windows of neighbouring results lie side by side, and make packs together.
      lanes = pack_lanes(finish_, {inner}).value_or(1);
      const double step = loads_.empty() ? 0 : loads_[0].step_bytes(inner);
      while (lanes > 1 && lanes * step > kSectorBytes) lanes /= 2;
    }
    lanes = affordable_lanes(affordable_lanes(lanes, stage_.term), stage_.epilogue);
    // Registers are better spent on neighbouring windows, which share their operands.
    const bool has_planes = tiling_.kind == Tiling::Kind::window && tiling_.serial.size() > 1;
    tiling_.results.back() = dividing(
        extent_of(inner), std::min(lanes, has_planes ? kMostResultLanes / 2 : kMostResultLanes));
  }

  // Takes as many whole serial dimensions as fit. Windows of the next parallel dimension overlap or
  // share weights, so a thread that has room, and can be spared, takes several.
  void unroll_window() {
    const int64_t cost = cost_of(stage_.term);
    const auto fits = [&](int64_t factor) {
      const int64_t points = tiling_.result_count() * tiling_.lanes * factor;
      return points <= kWindowPoints && points * cost <= 3 * kUnrolledCost;
    };
    for (const Expr& counter : std::views::reverse(tiling_.serial)) {
      const int64_t extent = extent_of(counter).bounds().high;
      if (!extent_of(counter).is_constant() || !fits(extent)) break;
      tiling_.lanes *= extent;
    }
    if (tiling_.parallel.size() < 2 || tiling_.serial.size() < 2) return;
    const double teams = typical(count_of(tiling_.parallel)) / tiling_.result_count();
    int64_t more = dividing(extent_of(*(tiling_.parallel.end() - 2)), 4);
    while (more > 1 && (!fits(more) || 2 * teams < more * busy_threads(target_) ||
                        more * tiling_.result_count() * cost_of(stage_.epilogue) > kUnrolledCost)) {
      more /= 2;
    }
    *(tiling_.results.end() - 2) = more;
  }

  const Stage& stage_;
  const Target& target_;
  Accesses loads_, finish_;
  Tiling tiling_;
};

class Reducer {
 public:
  Reducer(const Form& form, const Stage& stage)
      : form_(form), stage_(stage), tiling_(Tiler(stage, form.target()).choose()) {
    for (size_t axis = 0; axis < tiling_.parallel.size(); ++axis) {
      team_shape_.push_back(floor_div(extent_of(tiling_.parallel[axis]), tiling_.results[axis]));
    }
    teams_ = product(team_shape_);
    packs_ = ceil_div(count_of(tiling_.serial), tiling_.lanes);
    members_ = form_.define_power_of_two(wanted_members(), kBlockThreads);
    if (members_.is_constant() && (along_rows() || members_ == 1)) {
      threads_ =
          std::max<int>(block_threads(teams_ * members_, form.target()), members_.constant());
    }
    block_teams_ = form_.define(floor_div(threads_, members_), {.low = 1});
    tiles_ = form_.define(ceil_div(teams_ * members_, threads_), {.low = 0});
  }

  void emit_whole() {
    launch([&](Writer& out, const Expr&, const Points& results) {
      emit_merged(out, stage_.epilogue, results);
    });
  }

  void emit() {
    const int64_t most_blocks = busy_threads(form_.target()) / threads_;
    if (tiling_.kind != Tiling::Kind::window) {
      const Expr parts =
          min(floor_div(most_blocks, max(tiles_, 1)), floor_div(packs_, members_ * kPartPacks));
      parts_ = form_.define(max(parts, 1), {1, most_blocks});
    }
    if (parts_ == 1) return emit_whole();

    const DType dtype = Fold::dtype_of(stage_);
    const Expr count = count_of(tiling_.parallel);
    const int64_t most_results = most_blocks * threads_ * tiling_.result_count();
    const int scratch = form_.add_scratch(
        dtype, parts_.is_constant() ? parts_ * count : min(count * most_blocks, most_results));
    const auto place_of = [&](const Expr& part) {
      return part * count + position_of(tiling_.parallel);
    };
    launch([&](Writer& out, const Expr& part, const Points& results) {
      const Body keep = storing_to(scratch, dtype, place_of(part));
      out.only_if({parts_ - 2}, [&] { emit_merged(out, keep, results); });
      if (parts_.bounds().low > 1) return;
      out.only_if({1 - parts_}, [&] { emit_merged(out, stage_.epilogue, results); });
    });
    Stage second = stage_;
    second.parallel = tiling_.parallel;
    second.serial = {Expr::counter("part", parts_)};
    second.term = {{.kind = Op::Kind::load,
                    .dtype = dtype,
                    .buffer = scratch,
                    .index = place_of(second.serial[0])}};
    Reducer(form_.where(is_less(1, parts_)), second).emit_whole();
  }

 private:
  bool along_rows() const { return tiling_.kind == Tiling::Kind::rows; }

  // A request should cover a cache line, so that bounds a team from below for rows, and from above
  // for columns.
  Expr wanted_members() const {
    if (tiling_.kind == Tiling::Kind::window) return 1;
    const int64_t line_threads = tiling_.packed_lanes() > 2 ? 8 : kWarpThreads;
    const Expr to_fill = floor_div(busy_threads(form_.target()), max(teams_, 1));
    const Expr useful = ceil_div(packs_, kMemberPacks);
    if (along_rows()) return max(min(useful, max(to_fill, kWarpThreads)), min(packs_, 8));
    const Expr beside_all = floor_div(kBlockThreads / 2, max(teams_, 1)) + 1;
    return min(min(useful, to_fill), max(beside_all, kBlockThreads / line_threads));
  }

  std::vector<Substitution> results_of(const Expr& team) const {
    const Exprs corner = unflatten(team, team_shape_);
    const Shape shape(tiling_.results.begin(), tiling_.results.end());
    std::vector<Substitution> results(tiling_.result_count());
    for (int64_t i = 0; i < std::ssize(results); ++i) {
      const Exprs offset = unflatten(i, shape);
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        results[i][tiling_.parallel[axis]] = corner[axis] * shape[axis] + offset[axis];
      }
    }
    return results;
  }

  int64_t shared_bytes() const {
    if (provably_less_equal(members_, along_rows() ? kWarpThreads : 1)) return 0;
    return along_rows() ? Fold::room_for_neighbours(stage_, tiling_.result_count())
                        : Fold::room_for_block(stage_, tiling_.result_count(), threads_);
  }

  // Threads beyond the last team stay for the shuffles and barriers.
  void launch(absl::FunctionRef<void(Writer&, const Expr& part, const Points&)> finish) const {
    const Grid grid{.blocks = tiles_ * parts_, .threads = threads_, .shared_bytes = shared_bytes()};
    form_.launch(grid, [&](Writer& out) {
      const auto split = [&](const char* value, const char* sign, const Expr& divisor) {
        return concat(value, sign, cast("u32", out.index(divisor)));
      };
      const Expr part = out.let("part", parts_, split("blockIdx.x", " % ", parts_));
      const Expr tile = out.let("tile", tiles_, split("blockIdx.x", " / ", parts_));
      const Expr& fastest = along_rows() ? members_ : block_teams_;
      const std::string low = split("threadIdx.x", " % ", fastest);
      const std::string high = split("threadIdx.x", " / ", fastest);
      const Expr member = out.let("member", members_, along_rows() ? low : high);
      const Expr number =
          tile * block_teams_ + out.let("seat", block_teams_, along_rows() ? high : low);
      const Expr present = teams_ - 1 - number;
      const Expr team = out.let("team", teams_, out.index(min(number, teams_ - 1)));

      Fold fold(out, stage_, results_of(team));
      Walk share{tiling_.serial, part * members_ + member, parts_ * members_, tiling_.lanes};
      share.unroll = terms_in_flight(stage_, ceil_div(packs_, share.members),
                                     tiling_.lanes * tiling_.result_count());
      if (tiling_.kind == Tiling::Kind::window && tiling_.lanes > 1) share.unroll = 1;
      out.only_if({present}, [&] { fold.add_all(share); });
      if (along_rows()) {
        fold.across_neighbours(members_, 0);
      } else {
        fold.across_block(block_teams_, threads_, 0, {-member});
      }
      out.only_if({present, -member}, [&] { finish(out, part, fold.results()); });
    });
  }

  Form form_;
  const Stage& stage_;
  Tiling tiling_;
  Shape team_shape_;
  Expr teams_;
  Expr packs_;    // of the terms of a result
  Expr members_;  // of a team, in one block
  int threads_ = kBlockThreads;
  Expr block_teams_;
  Expr tiles_;  // the blocks for one part of all results
  Expr parts_ = 1;
};

}  // namespace

void emit_reduction(Emission& emission, const Stage& stage) {
  const Form form(emission);
  const Tiling tiling = Tiler(stage, form.target()).choose();
  if ((tiling.kind == Tiling::Kind::rows || !tiling.parallel.empty()) &&
      tiling.packed_lanes() == 1) {
    const int64_t lanes = widest_pack(stage.term, tiling.packed());
    if (const auto forms = align(form, extent_of(tiling.packed()), lanes)) {
      const Stage aligned = with_sizes(stage, forms->sizes);
      if (Tiler(aligned, form.target()).choose().packed_lanes() > 1) {
        Reducer(forms->aligned, aligned).emit();
        return Reducer(forms->others, stage).emit();
      }
    }
  }
  Reducer(form, stage).emit();
}

}  // namespace tensmith::cuda
