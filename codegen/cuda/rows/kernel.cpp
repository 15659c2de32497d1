#include "codegen/cuda/rows/kernel.h"

#include <cmath>

#include "codegen/cuda/bodies/occupancy.h"
#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/loops/fold.h"
#include "codegen/cuda/loops/transpose_kernel.h"
#include "codegen/cuda/rows/plan.h"

namespace tensmith::cuda {
namespace {

// Accesses to memory since the last barrier.
class Hazards {
 public:
  // Whether another thread may have touched what the body touches, with one of the two storing.
  bool conflict_with(const Stage& stage, const Body& body) const {
    for (const Touch& next : touches_of(stage, body)) {
      for (const Touch& last : pending_) {
        const bool is_private = last.owned && last.owned == next.owned && last.owned->count != 1;
        if (last.buffer == next.buffer && (last.stores || next.stores) && !is_private) return true;
      }
    }
    return false;
  }
  void add(const Stage& stage, const Body& body) {
    std::ranges::move(touches_of(stage, body), std::back_inserter(pending_));
  }
  void clear() { pending_.clear(); }

 private:
  struct Touch {
    int buffer;
    bool stores;
    std::optional<Ownership> owned;
  };

  static std::vector<Touch> touches_of(const Stage& stage, const Body& body) {
    std::vector<Touch> touches;
    for (const Op& op : body) {
      if (!is_in_memory(op)) continue;
      touches.push_back({op.buffer, op.kind == Op::Kind::store, ownership_of(op, stage, body)});
    }
    return touches;
  }

  std::vector<Touch> pending_;
};

class RowEmitter {
 public:
  explicit RowEmitter(RowPlan plan) : plan_(std::move(plan)), kernel_(plan_.kernel) {
    block_rows_ = plan_.form.define(floor_div(plan_.threads, plan_.members), {.low = 1});
    tiles_ = ceil_div(count_of(kernel_.outer) * plan_.members, plan_.threads);
    grid_ = {.blocks = tiles_, .threads = plan_.threads};
    for (const Stage& stage : kernel_.stages) {
      rooms_.push_back(grid_.shared_bytes);
      if (stage.kind != Stage::Kind::reduce || is_one_warp()) continue;
      grid_.shared_bytes += plan_.is_interleaved ? Fold::room_for_block(stage, 1, plan_.threads)
                                                 : Fold::room_for_neighbours(stage, 1);
    }
    for (int buffer = 0; buffer < std::ssize(kernel_.buffers); ++buffer) {
      if (kernel_.buffers[buffer].local_size && is_loaded(kernel_, buffer)) place_local(buffer);
    }
  }

  void emit() {
    plan_.form.launch(grid_, [&](Writer& out) {
      const std::string fastest =
          cast("u32", out.index(plan_.is_interleaved ? block_rows_ : plan_.members));
      const std::string low = "threadIdx.x % " + fastest;
      const std::string high = "threadIdx.x / " + fastest;
      member_ = out.let("member", plan_.members, plan_.is_interleaved ? high : low);
      const Expr seat = out.let("seat", block_rows_, plan_.is_interleaved ? low : high);
      const Expr block = out.let("block", grid_.blocks, "blockIdx.x");
      for (const auto& [buffer, size, scratch, start] : locals_) {
        const std::string type = storage_type(kernel_.buffers[buffer].dtype);
        out.line(type, "* const b", buffer, " = ",
                 scratch ? concat("b", *scratch)
                         : concat("reinterpret_cast<", type, "*>(shared + ", start, ")"),
                 " + ", out.index((scratch ? block * block_rows_ + seat : seat) * size), ";");
      }
      if (grid_.blocks == tiles_) return emit_row(out, block * block_rows_ + seat);
      out.loop(tiles_, "blockIdx.x", grid_.blocks, Writer::Unroll::never, [&](const Expr& tile) {
        emit_row(out, tile * block_rows_ + seat);
        barrier(out);
      });
    });
  }

 private:
  struct Local {
    int buffer;
    Expr size;                   // of a row's part, which keeps packs aligned
    std::optional<int> scratch;  // or else it lies in shared memory, from the byte `start` on
    int64_t start = 0;
  };

  bool is_one_warp() const {
    return !plan_.is_interleaved && provably_less_equal(plan_.members, kWarpThreads);
  }

  // With scratch memory, the grid is no more than the GPU holds at once, and takes turns at the
  // rows.
  void place_local(int buffer) {
    const auto& [dtype, count] = kernel_.buffers[buffer];
    const Target& target = plan_.form.target();
    const int64_t pack = kPackBytes / bytes_of(dtype);
    const Expr size = round_up(*count, pack);
    // A bound that is seldom reached must not keep a second block off the multiprocessor.
    const int64_t limit = size.is_constant() ? target.shared_bytes : target.shared_bytes / 2;
    const int64_t element_bytes = bytes_of(dtype) * block_rows_.constant();
    if (size.bounds().high <= (limit - grid_.shared_bytes) / element_bytes) {
      const int64_t most = round_up(Expr(size.bounds().high), pack).constant();
      locals_.push_back({buffer, most, std::nullopt, grid_.shared_bytes});
      grid_.shared_bytes += most * element_bytes;
      return;
    }
    grid_.blocks = min(tiles_, busy_threads(target) / plan_.threads);
    locals_.push_back(
        {buffer, size, plan_.form.add_scratch(dtype, grid_.blocks * block_rows_ * size)});
  }

  // Teams beyond the last row stay for the shuffles and barriers.
  void emit_row(Writer& out, const Expr& number) {
    const Expr rows = count_of(kernel_.outer);
    present_ = rows - 1 - number;
    out.bind_point(kernel_.outer, out.let("row", rows, out.index(min(number, rows - 1))));
    for (size_t i = 0; i < plan_.variables.size(); ++i) {
      const Expr& count = plan_.variables[i].count;
      const int64_t slots = count == 1 ? 1 : plan_.held_packs.at(count) * plan_.lanes.at(count);
      out.line(storage_type(plan_.variables[i].dtype), " kept", i, "[", slots, "] = {};");
    }
    for (size_t i = 0; i < kernel_.stages.size(); ++i) {
      const Stage& stage = kernel_.stages[i];
      if (stage.kind == Stage::Kind::map) {
        emit_map_stage(out, stage);
      } else if (stage.parallel.empty()) {
        emit_fold(out, stage, rooms_[i]);
      } else {
        emit_many_folds(out, stage);
      }
    }
  }

  void barrier(Writer& out) {
    out.line(is_one_warp() ? "__syncwarp();" : "__syncthreads();");
    hazards_.clear();
  }

  void prepare(Writer& out, const Stage& stage, const Body& body) {
    if (hazards_.conflict_with(stage, body)) barrier(out);
    hazards_.add(stage, body);
  }

  // The points are a member's from number `first` on.
  Points with_variables(Points points, int64_t first = 0) const {
    points.variable_of = [this, first](const Op& op, size_t point) {
      const int number = ~op.buffer;
      return concat("kept", number, "[", plan_.variables[number].count == 1 ? 0 : first + point,
                    "]");
    };
    return points;
  }

  Walk share_of(const Exprs& counters) const {
    return {counters, member_, plan_.members, plan_.lanes.at(count_of(counters))};
  }

  // Visits a member's points in groups, each of which starts all of its loads at once.
  void visit_held(Writer& out, const Exprs& counters, const Body& body, PointsVisitor visit) const {
    constexpr int64_t kSkippedPoints = 4;
    constexpr int64_t kLoadedWords = 48;
    const Expr count = count_of(counters);
    const int64_t lanes = plan_.lanes.at(count);
    const int64_t packs = plan_.held_packs.at(count);
    int64_t bytes = 0;
    for (const Op& op : body) {
      if (op.kind == Op::Kind::load && is_in_memory(op)) bytes += bytes_of(op.dtype);
    }
    // Arithmetic beyond the end of a row is skipped; a branch around loads would delay them.
    const bool skips = !count.is_constant() && bytes == 0;
    const int64_t group = skips ? std::max<int64_t>(kSkippedPoints / lanes, 1)
                                : affordable(packs, lanes * bytes, 4 * kLoadedWords);
    for (int64_t first = 0; first < packs; first += group) {
      Exprs numbers;
      for (int64_t i = first; i < std::min(first + group, packs); ++i) {
        numbers.push_back(plan_.members * i + member_);
      }
      out.only_if({skips ? count - 1 - plan_.members * first * lanes : 0}, [&] {
        visit(with_variables(packs_at(counters, numbers, lanes), first * lanes));
      });
    }
  }

  // Every member computes a row's single values, and the first one stores them.
  void emit_scalars(Writer& out, const Stage& stage, const Points& point) {
    prepare(out, stage, stage.epilogue);
    Body body = stage.epilogue;
    for (Op& op : body) {
      if (op.kind == Op::Kind::store && is_in_memory(op)) op.guard.push_back(-member_);
    }
    out.only_if({present_}, [&] { emit_merged(out, body, with_variables(point)); });
  }

  void emit_map_stage(Writer& out, const Stage& stage) {
    if (stage.parallel.empty()) return emit_scalars(out, stage, {});
    prepare(out, stage, stage.epilogue);
    const auto run = [&](const Points& points) { emit_merged(out, stage.epilogue, points); };
    out.only_if({present_}, [&] {
      if (plan_.held_packs.contains(count_of(stage.parallel))) {
        return visit_held(out, stage.parallel, stage.epilogue, run);
      }
      Walk share = share_of(stage.parallel);
      share.unroll = affordable(4, share.lanes * cost_of(stage.epilogue));
      walk(out, share, [&](const Points& points) { run(with_variables(points)); });
    });
  }

  void emit_fold(Writer& out, const Stage& stage, int64_t room) {
    prepare(out, stage, stage.term);
    const Expr count = count_of(stage.serial);
    Fold fold(out, stage);
    out.only_if({present_}, [&] {
      if (stage.serial.empty()) return fold.add(with_variables({}));
      if (plan_.held_packs.contains(count)) {
        return visit_held(out, stage.serial, stage.term,
                          [&](const Points& points) { fold.add(points); });
      }
      Walk share = share_of(stage.serial);
      share.unroll =
          terms_in_flight(stage, ceil_div(count, share.members * share.lanes), share.lanes);
      fold.add_all(share, with_variables({}));
    });
    if (!stage.serial.empty() && plan_.is_interleaved) {
      fold.across_block(block_rows_, plan_.threads, room);
    } else if (!stage.serial.empty()) {
      fold.across_neighbours(plan_.members, room);
      if (provably_less_equal(kWarpThreads + 1, plan_.members)) hazards_.clear();
    }
    emit_scalars(out, stage, fold.results());
  }

  // Each result goes to a part of a warp, or to one thread.
  void emit_many_folds(Writer& out, const Stage& stage) {
    if (hazards_.conflict_with(stage, stage.epilogue)) barrier(out);
    prepare(out, stage, stage.term);
    hazards_.add(stage, stage.epilogue);
    const int64_t members = plan_.members.constant();
    const Expr terms = count_of(stage.serial);
    const Expr count = count_of(stage.parallel);
    int64_t width = 1;
    int64_t lanes = 1;
    if (!plan_.is_interleaved && folds_along_rows(stage)) {
      const Accesses loads = accesses_of(stage.term, counters_of(stage));
      lanes = affordable_lanes(pack_lanes(loads, stage.serial).value_or(1), stage.term);
      width =
          std::min<int64_t>({power_of_two(typical(terms) / (4 * lanes)), members, kWarpThreads});
    }
    const Walk share{stage.serial, mod(member_, width), width, lanes,
                     terms_in_flight(stage, ceil_div(terms, width * lanes), lanes)};
    out.loop(ceil_div(count, members / width), Writer::Unroll::never, [&](const Expr& turn) {
      const Expr number = turn * (members / width) + floor_div(member_, width);
      out.bind_point(stage.parallel, out.let("result", count, out.index(min(number, count - 1))));
      Fold fold(out, stage);
      out.only_if({present_, count - 1 - number}, [&] { fold.add_all(share, with_variables({})); });
      fold.across_neighbours(width, 0);
      out.only_if({present_, count - 1 - number, -share.member},
                  [&] { emit_merged(out, stage.epilogue, with_variables(fold.results())); });
    });
  }

  RowPlan plan_;
  const Kernel& kernel_;
  Expr block_rows_;
  Expr tiles_;  // sets of `block_rows_` rows
  Grid grid_;
  Ints rooms_;  // by stage: the shared memory for its fold
  std::vector<Local> locals_;
  Expr member_;
  Expr present_;  // negative in a team that has no row
  Hazards hazards_;
};

bool updates_in_place(const Stage& stage) {
  bool found = false;
  for_each_op(stage, [&](const Op& op) {
    found |= op.kind == Op::Kind::load && op.buffer == stage.epilogue.back().buffer;
  });
  return found;
}

}  // namespace

bool suits_rows(const Kernel& kernel, const Target& target) {
  // One multiprocessor gets through so many points in about the time of a launch.
  constexpr double kLaunchPoints = 32 << 10;
  constexpr double kPointCost = 32;  // the instructions that such a point may have
  // A thread waits for memory once in every few terms.
  constexpr double kMostSerialTerms = 64;
  // Fewer rows, such as the channels of a recording, may be as long as their sizes allow.
  constexpr double kFewRows = 8;
  const double rows = typical(count_of(kernel.outer));
  const double block_rows = static_cast<double>(interleaved_rows(kernel));
  double points = 0;
  bool has_better_kernel = false;
  for (const Stage& stage : kernel.stages) {
    if (stage.kind == Stage::Kind::ordered || updates_in_place(stage)) return false;
    const Expr count = count_of(counters_of(stage));
    const double cost = cost_of(main_body(stage));
    points += (rows < kFewRows ? static_cast<double>(count.bounds().high) : typical(count)) *
              std::max(cost / kPointCost, 1.0);
    if (stage.kind == Stage::Kind::map) {
      has_better_kernel |= is_transposing(stage);
    } else if (!stage.parallel.empty() && (block_rows > 1 || !folds_along_rows(stage))) {
      if (typical(count_of(stage.serial)) > kMostSerialTerms) return false;
      has_better_kernel = true;
    }
  }
  const double rounds = std::ceil(rows / block_rows / target.multiprocessors);
  if (rounds * block_rows * points <= kLaunchPoints * static_cast<double>(kernel.stages.size()))
    return true;
  // Half of the multiprocessors can draw most of the bandwidth.
  return !has_better_kernel && 2 * rows >= block_rows * target.multiprocessors;
}

void emit_rows(Emission& emission) {
  for (RowPlan& plan : plan_rows(Form(emission), emission.kernel()))
    RowEmitter(std::move(plan)).emit();
}

}  // namespace tensmith::cuda
