#include "codegen/cuda/loops/scan_kernel.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/point_launch.h"
#include "ir/kernel_body.h"

namespace tensmith::cuda {
namespace {

// So many neighbouring rows fill two sectors at each step, if each has a thread.
constexpr int64_t kAdjacentRows = 16;
// What a thread loads before it waits. Half a multiprocessor's threads then keep the memory busy.
constexpr int64_t kTermsInFlight = 8;
// Up to this length a warp needs two steps, and most of a block would be idle.
constexpr int64_t kShortRow = 512;
// A row of no more pieces is done before a second launch has begun.
constexpr int64_t kFewPieces = 4;

// How threads share a row: the parameters of `RowScan` in device/scans.cuh.
struct Team {
  int64_t width;
  int64_t packs = kTermsInFlight;
  int64_t pack = 1;

  int64_t tile() const { return width * packs * pack; }
  int64_t shortest_piece() const { return std::max<int64_t>(tile(), 32); }
  // Each piece folds the totals of those before it, which must take fewer steps than its terms.
  int64_t most_pieces(double length) const {
    return std::max<int64_t>({4 * width, 256, static_cast<int64_t>(std::sqrt(length))});
  }
};

class ScanEmitter {
 public:
  ScanEmitter(Emission& emission, const Stage& stage)
      : emission_(emission),
        stage_(stage),
        dtype_(stage.term.back().dtype),
        wide_(running_total_type(stage)),
        rows_(count_of(stage.parallel)),
        length_(count_of(stage.serial)) {}

  void emit() {
    if (has_adjacent_rows()) return launch({.width = 1}, 1);
    const Expr by_warps = max(is_less(length_, kShortRow + 1),
                              is_less(busy_threads(emission_.target()) / kWarpThreads / 2, rows_));
    launch(team_of(kWarpThreads), by_warps);
    launch(team_of(kBlockThreads), 1 - by_warps);
  }

 private:
  bool has_adjacent_rows() const {
    if (stage_.serial.empty()) return true;
    const std::optional<Expr> step =
        stride_along(stage_.epilogue.back().index, stage_.serial.back());
    return step && !provably_less_equal(*step, kAdjacentRows - 1);
  }

  Team team_of(int64_t most_threads) const {
    const int64_t pack = pack_dividing(length_, dtype_);
    const int64_t packs = floor_div(length_, pack).bounds().high;
    const auto width = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(packs, most_threads)));
    // Each pack has its own shuffles and its own copy of the code.
    const int64_t most_packs = std::min<int64_t>(4, kTermsInFlight / pack);
    return {width, std::min(1 + ((packs - 1) / width), most_packs), pack};
  }

  // The length of a piece. Cutting costs a second reading, so it is for idle multiprocessors.
  Expr span_for(const Team& team) const {
    const Expr wanted = min(max(floor_div(busy_threads(emission_.target()) / team.width, rows_), 1),
                            team.most_pieces(typical(length_)));
    const Expr longest_uncut = kFewPieces * team.shortest_piece();
    const Expr least =
        select(is_less(longest_uncut, length_), team.shortest_piece(), longest_uncut);
    return round_up(max(ceil_div(length_, wanted), least), team.tile());
  }

  std::string total_type() const {
    const bool may_overflow = wide_ == DType::f64 && stage_.combiner == Prim::mul;
    return may_overflow ? "ScaledProduct<f64>" : value_type(wide_);
  }

  // Rows in pieces take two turns, the first of which finds the total of each piece.
  void launch(const Team& team, const Expr& applies) {
    if (applies == 0) return;
    // Warps get rows that are short or many.
    const bool may_cut =
        team.width == 1 ? !provably_less_equal(length_, span_for(team)) : team.width > kWarpThreads;
    const Expr span = may_cut ? span_for(team) : length_;
    const Expr pieces = may_cut ? ceil_div(length_, span) : min(length_, 1);
    const bool is_cut = !provably_less_equal(pieces, 1);
    const Expr units = pieces * rows_;
    const Expr turns = min(pieces, 2);
    constexpr int64_t kTotalWords = 2;
    const int totals =
        is_cut ? emission_.add_scratch(DType::u64, kTotalWords * units * (turns - 1) * applies) : 0;
    const Grid grid{.blocks = ceil_div(units * team.width, kBlockThreads),
                    .threads = kBlockThreads,
                    .resident_blocks = kResidentBlocks,
                    .turns = turns * applies};
    emission_.launch(grid, [&](Writer& out) {
      out.line("using Total = ", total_type(), ";");
      out.line("using Scan = RowScan<Total, ", team.width, ", ", team.packs, ", ", team.pack, ">;");
      const std::string within_block =
          team.width == kBlockThreads
              ? ""
              : concat(" * ", kBlockThreads / team.width, " + threadIdx.x / ", team.width);
      out.line("const i64 team = i64(blockIdx.x)", within_block, ", teams = ", out.index(units),
               ";");
      // Idle lanes of a warp must take part in its shuffles.
      const bool shares_warp = team.width > 1 && team.width < kWarpThreads;
      if (!shares_warp) out.line("if (team >= teams) return;");
      const Expr unit = out.let("unit", units, "minimum(team, teams - 1)");
      out.bind_point(stage_.parallel,
                     is_cut ? out.let("row", rows_, out.index(mod(unit, rows_))) : unit);
      if (is_cut) out.line("const bool is_last = turn + 1 == ", out.index(turns), ";");
      define_steps(out, team, is_cut ? "is_last" : "team < teams");
      if (is_cut) return scan_piece(out, team, unit, span, totals);
      out.line("Scan::run(0, ", out.index(length_), ", identity, identity, combine, read, write);");
    });
  }

  void scan_piece(Writer& out, const Team& team, const Expr& unit, const Expr& span,
                  int totals) const {
    out.line("Total* totals = reinterpret_cast<Total*>(b", totals, ");");
    out.line("const i64 piece = ", out.index(floor_div(unit, rows_)), ", rows = ", out.index(rows_),
             ", span = ", out.index(span), ";");
    out.line("Total total = Scan::fold(totals + team - piece * rows, is_last ? piece : 0, rows, ",
             "identity, combine);");
    out.line("total = Scan::run(piece * span, minimum<i64>(piece * span + span, ",
             out.index(length_), "), total, identity, combine, read, write);");
    out.line("if (!is_last && threadIdx.x % ", team.width, " == 0) totals[team] = total;");
  }

  void define_steps(Writer& out, const Team& team, const char* writes) const {
    out.line("const Total identity(", literal(wide_, identity_of(stage_.combiner, wide_)), ");");
    define_lambda(out, "combine", "Total a, Total b", [&] {
      out.line("return Total(", elementwise(stage_.combiner, wide_, {"a", "b"}), ");");
    });
    define_lambda(out, "read", "i64 at, Total* pack", [&] {
      const Texts terms = emit_body(out, stage_.term, points_at(out, team));
      for (size_t i = 0; i < terms.size(); ++i) out.line("pack[", i, "] = Total(", terms[i], ");");
    });
    define_lambda(out, "write", "i64 at, const Total* pack", [&] {
      out.line("if (!(", writes, ")) return;");
      Points points = points_at(out, team);
      for (int64_t i = 0; i < team.pack; ++i) {
        points.accumulators.push_back(
            cast(value_type(dtype_), cast(value_type(wide_), concat("pack[", i, "]"))));
      }
      emit_body(out, stage_.epilogue, points);
    });
  }

  // The pack at the position `at`.
  Points points_at(Writer& out, const Team& team) const {
    const Expr pack =
        out.let("pack", floor_div(length_, team.pack), concat("u64(at) / ", team.pack));
    Points points{.at = {}};
    for (int64_t i = 0; i < team.pack; ++i) {
      points.at.push_back(point_at(stage_.serial, pack * team.pack + i));
    }
    return points;
  }

  Emission& emission_;
  const Stage& stage_;
  DType dtype_, wide_;
  Expr rows_, length_;
};

}  // namespace

void emit_scan(Emission& emission, const Stage& stage) { ScanEmitter(emission, stage).emit(); }

}  // namespace tensmith::cuda
