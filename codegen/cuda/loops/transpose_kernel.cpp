#include "codegen/cuda/loops/transpose_kernel.h"

#include <array>
#include <numeric>

#include "codegen/cuda/bodies/occupancy.h"
#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/bodies/thread_points.h"
#include "ir/kernel_body.h"

namespace tensmith::cuda {
namespace {

constexpr int64_t kBanks = 32;
constexpr int64_t kBankBytes = 4;
// The sides of a tile are multiples of this, or else whole dimensions.
constexpr int64_t kSide = 32;
// Of a block's tiles together, so that several blocks share a multiprocessor.
constexpr int64_t kTileBytes = 16 << 10;
constexpr int64_t kMostArea = 4 * kSide * kSide;
constexpr int64_t kMostLanes = 8;
constexpr size_t kMostLoads = 4;
// Of the turned loads at one point. The smallest tiles of more might not fit the shared memory.
constexpr int64_t kMostPointBytes = 16;

// The loads to turn. A tile's rows run along `across`; its columns, as the stores do, along `down`.
struct Turn {
  Expr across, down;
  std::vector<Op> loads;
  int64_t bytes = 0;  // of those, at one point
};

Turn find_turn(const Stage& stage) {
  // The first-level cache serves smaller planes, and loads that many points share.
  constexpr double kLeastPlane = 256;
  constexpr double kMostSharing = 8;
  if (stage.parallel.size() < 2) return {};
  Turn turn{.down = stage.parallel.back()};
  for (const Access& access : accesses_of(stage.epilogue, stage.parallel)) {
    const Op& op = access.op;
    if (op.kind != Op::Kind::load || access.stride(turn.down) <= 1 ||
        turn.loads.size() == kMostLoads || turn.bytes + bytes_of(op.dtype) > kMostPointBytes ||
        access.bytes * kMostSharing < typical(count_of(stage.parallel)) * bytes_of(op.dtype) ||
        is_looked_up(op, stage.epilogue)) {
      continue;
    }
    for (const Expr& counter : stage.parallel) {
      if (access.stride(counter) != 1 || (!turn.loads.empty() && counter != turn.across) ||
          typical(extent_of(counter) * extent_of(turn.down)) < kLeastPlane) {
        continue;
      }
      turn.across = counter;
      turn.loads.push_back(op);
      turn.bytes += bytes_of(op.dtype);
      break;
    }
  }
  return turn;
}

// All of a short dimension, or else the multiple of `kSide` near `wanted` that wastes least.
int64_t side_for(const Expr& extent, int64_t wanted) {
  wanted = std::max(wanted / kSide, int64_t{1}) * kSide;
  if (!extent.is_constant())
    return std::min(wanted, round_up(min(extent, wanted), kSide).bounds().high);
  if (extent.constant() < wanted + kSide) return extent.constant();
  return round_up(ceil_div(extent, ceil_div(extent, wanted)), kSide).constant();
}

// Where an element of a tile lies. The skews part the packs that lie a bank cycle apart.
struct Layout {
  int64_t pitch = 0, row_skew = 0, column_skew = 0;

  Expr place(const Expr& row, const Expr& column) const {
    return row * pitch + column + floor_div(row, kBanks) * row_skew +
           floor_div(column, kBanks) * column_skew;
  }
};

class Transposer {
 public:
  Transposer(const Form& form, const Stage& stage) : form_(form), turn_(find_turn(stage)) {
    choose_sides(stage);
    row_ = Expr::counter("row", rows_);
    column_ = Expr::counter("column", columns_);
    Stage tiled = stage;
    Substitution in_tile;
    for (Expr& counter : tiled.parallel) {
      if (counter != turn_.across && counter != turn_.down) continue;
      const int64_t side = counter == turn_.down ? rows_ : columns_;
      const Expr tile =
          Expr::counter("tile of " + counter.name(), ceil_div(extent_of(counter), side));
      (counter == turn_.down ? rows_left_ : columns_left_) = extent_of(counter) - tile * side;
      in_tile[counter] = tile * side + (counter == turn_.down ? row_ : column_);
      counter = tile;
    }
    substitute_in(tiled, in_tile);
    tiles_ = tiled.parallel;
    draining_ = tiled.epilogue;
    for (const Op& op : draining_) first_tile_ = std::max(first_tile_, op.buffer + 1);
    for (size_t i = 0; i < draining_.size(); ++i) {
      if (std::ranges::count(turn_.loads, stage.epilogue[i]) != 0) turned_.push_back(i);
    }
  }

  void emit() {
    for (const size_t position : turned_)
      filling_.push_back(std::exchange(draining_[position], no_operation()));
    const int64_t fill_lanes = lanes_of(filling_, {row_, column_});
    const int64_t drain_lanes = lanes_of(draining_, {column_, row_});
    Ints starts = {0};
    for (size_t i = 0; i < turned_.size(); ++i) {
      const DType dtype = filling_[i].dtype;
      const Layout layout = best_layout(bytes_of(dtype), fill_lanes, drain_lanes);
      const Expr size = layout.place(rows_ - 1, columns_ - 1) + 1;
      starts.push_back(starts.back() + round_up(size * bytes_of(dtype), kPackBytes).constant());
      Op access{.kind = Op::Kind::load,
                .dtype = dtype,
                .buffer = first_tile_ + static_cast<int>(i),
                .index = layout.place(row_, column_)};
      draining_[turned_[i]] = access;
      access.kind = Op::Kind::store;
      access.operands = {static_cast<int>(i)};
      filling_.push_back(access);
    }
    const int threads = static_cast<int>(std::clamp<int64_t>(
        power_of_two(1.0 * rows_ * columns_ / kMostLanes), 2 * kWarpThreads, kBlockThreads));
    const Grid grid{.blocks = count_of(tiles_), .threads = threads, .shared_bytes = starts.back()};
    form_.launch(grid, [&](Writer& out) {
      out.block("", [&] {
        for (size_t i = 0; i < turned_.size(); ++i) {
          out.line("auto* b", first_tile_ + i, " = reinterpret_cast<",
                   storage_type(filling_[i].dtype), "*>(shared + ", starts[i], ");");
        }
        out.bind_point(tiles_, out.let("block", grid.blocks, "blockIdx.x"));
        const Expr thread = out.let("thread", threads, "threadIdx.x");
        sweep(out, filling_, {{row_, column_}, thread, threads, fill_lanes});
        out.line("__syncthreads();");
        sweep(out, draining_, {{column_, row_}, thread, threads, drain_lanes});
      });
    });
  }

 private:
  void choose_sides(const Stage& stage) {
    const int64_t bytes = turn_.bytes;
    const double share = typical(count_of(stage.parallel)) / (2 * form_.target().multiprocessors);
    // A side should cover a cache line.
    const int64_t least = bytes < kBankBytes ? kMostArea : kSide * kSide;
    const int64_t area =
        std::clamp(std::min(power_of_two(share), kTileBytes / bytes), least, kMostArea);
    const Expr across = extent_of(turn_.across);
    const Expr down = extent_of(turn_.down);
    const int64_t square = area > kSide * kSide ? 2 * kSide : kSide;
    if (typical(across) < typical(down)) {
      columns_ = side_for(across, square);
      rows_ = side_for(down, area / columns_);
    } else {
      rows_ = side_for(down, square);
      columns_ = side_for(across, area / rows_);
    }
  }

  int64_t lanes_of(const Body& body, const Exprs& counters) const {
    const int64_t lanes = pack_lanes(accesses_of(body, counters), counters).value_or(1);
    return std::gcd(affordable_lanes(std::min(lanes, kMostLanes), body), rows_ * columns_);
  }

  // The passes beyond the first that a warp's accesses take, when each thread has a pack.
  int64_t conflicts(const Layout& layout, int64_t bytes, int64_t lanes, bool fills) const {
    const int64_t word = std::max(bytes, kBankBytes);
    const int64_t together = kBanks * kBankBytes / word;
    const int64_t run = fills ? columns_ : rows_;
    int64_t extra = 0;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      std::array<Ints, kBanks> words;
      size_t passes = 1;
      for (int64_t at = lane; at < std::min(together * lanes, rows_ * columns_); at += lanes) {
        const Expr place =
            fills ? layout.place(at / run, at % run) : layout.place(at % run, at / run);
        const int64_t number = place.constant() * bytes / word;
        Ints& bank = words[number % together];
        if (std::ranges::count(bank, number) == 0) bank.push_back(number);
        passes = std::max(passes, bank.size());
      }
      extra += static_cast<int64_t>(passes) - 1;
    }
    return extra;
  }

  Layout best_layout(int64_t bytes, int64_t fill_lanes, int64_t drain_lanes) const {
    const int64_t unit = std::max<int64_t>(kBankBytes / bytes, 1);
    Layout best;
    int64_t fewest = std::numeric_limits<int64_t>::max();
    for (int64_t padding = 0; padding < std::min(kBanks, columns_) && fewest > 0; ++padding) {
      for (const int64_t column_skew : {int64_t{0}, unit, 2 * unit}) {
        for (const int64_t row_skew : {int64_t{0}, unit, 2 * unit}) {
          const int64_t pitch = columns_ + (columns_ - 1) / kBanks * column_skew + padding;
          const Layout layout{pitch, row_skew, column_skew};
          const int64_t count = conflicts(layout, bytes, fill_lanes, true) * drain_lanes +
                                conflicts(layout, bytes, drain_lanes, false) * fill_lanes;
          if (count < fewest) std::tie(best, fewest) = std::pair(layout, count);
        }
      }
    }
    return best;
  }

  // The outer edge is tested by position, so that a pack may span rows.
  void sweep(Writer& out, const Body& body, Walk share) const {
    const Expr& outer = share.counters[0];
    const Expr& inner = share.counters[1];
    const auto left = [&](const Expr& counter) {
      return counter == row_ ? rows_left_ : columns_left_;
    };
    const Exprs edges = {(left(outer) - outer) * extent_of(inner) - 1 - inner,
                         left(inner) - 1 - inner};
    Exprs guard;
    std::ranges::copy_if(edges, std::back_inserter(guard),
                         [](const Expr& edge) { return edge.bounds().low < 0; });
    const int64_t steps = ceil_div(Expr(rows_ * columns_), share.members * share.lanes).constant();
    share.unroll = affordable(steps, share.lanes * cost_of(body), kUnrolledCost / 2);
    // The tiles have room beyond the edges.
    Body inside = guarded(body, guard);
    for (Op& op : inside) {
      if (op.buffer >= first_tile_) op.guard.clear();
    }
    walk(out, share, [&](const Points& points) { emit_merged(out, inside, points); });
  }

  const Form& form_;
  Turn turn_;
  int64_t rows_ = 0, columns_ = 0;
  Expr row_, column_;              // within a tile
  Expr rows_left_, columns_left_;  // from the tile's corner to the ends of the dimensions
  Exprs tiles_;
  Body filling_, draining_;
  std::vector<size_t> turned_;  // positions in `draining_`
  int first_tile_ = 0;          // a number that no buffer of the stage has
};

}  // namespace

bool is_transposing(const Stage& stage) { return !find_turn(stage).loads.empty(); }

void emit_transpose(const Form& form, const Stage& stage) { Transposer(form, stage).emit(); }

}  // namespace tensmith::cuda
