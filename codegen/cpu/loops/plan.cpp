#include "codegen/cpu/loops/plan.h"

#include <algorithm>

#include "codegen/cpu/bodies/costs.h"
#include "ir/counters.h"
#include "ir/kernel_body.h"
#include "ir/register_tile.h"

namespace tensmith::cpu {
namespace {

constexpr double kTurnCycles = 3;  // for each lane of a group of interleaved accesses
constexpr double kFoldLanesCycles = 10;

// Long enough to hide the divisions that locate a task.
constexpr double kTaskCycles = 2000;

// A transposing map is unrolled over a square of points, so its body must be short.
constexpr size_t kMaxTurnedOps = 24;

// A task of a scatter takes this many elements of each long row, which leaves 8 tasks or more.
constexpr int64_t kRowPiece = 1024;
constexpr int64_t kLongRow = 8 * kRowPiece;

// Enough to hide the latency of an addition.
constexpr int64_t kColumnChains = 4;

int64_t lanes_for(const Stage& stage, const Target& target) {
  bool doubles = false;
  for_each_op(stage, [&](const Op& op) { doubles |= op.dtype == DType::f64; });
  return vector_lanes(target, doubles ? DType::f64 : DType::f32);
}

// Only whole vectors are turned.
double map_cycles(Body body, const Expr& counter, int64_t lanes) {
  if (typical(extent_of(counter)) < lanes) return cycles_of(body, counter, lanes);
  const std::vector<AccessGroup> groups = interleaved_groups(body, counter, lanes);
  for (const AccessGroup& group : groups) {
    for (const AccessGroup::Member& member : group.members) body[member.op].index = counter;
  }
  return cycles_of(body, counter, lanes) +
         (static_cast<double>(std::ssize(groups) * lanes) * kTurnCycles);
}

VectorAxis vectors_along(const Stage& stage, const Expr& counter, int64_t lanes, bool serial) {
  const int64_t extent = typical(extent_of(counter));
  const double share =
      static_cast<double>(ceil_div(extent, lanes).constant()) / static_cast<double>(extent);
  if (stage.kind == Stage::Kind::map) {
    return {.counter = counter,
            .lanes = lanes,
            .epilogue_cycles = share * map_cycles(stage.epilogue, counter, lanes)};
  }
  return {.counter = counter,
          .lanes = lanes,
          .term_cycles = share * cycles_of(stage.term, counter, lanes),
          .epilogue_cycles = serial ? kFoldLanesCycles + cycles_of(stage.epilogue, std::nullopt, 0)
                                    : share * cycles_of(stage.epilogue, counter, lanes)};
}

// The cost of one point of the parallel dimensions.
double point_cycles(const Stage& stage, const VectorAxis& axis) {
  double depth = 1;
  for (const Expr& extent : extents_of(stage.serial)) depth *= static_cast<double>(typical(extent));
  return axis.term_cycles * depth +
         axis.epilogue_cycles * (stage.kind == Stage::Kind::ordered ? depth : 1);
}

VectorAxis choose_vector_axis(const Stage& stage, const Target& target) {
  VectorAxis best{.term_cycles = cycles_of(stage.term, std::nullopt, 0),
                  .epilogue_cycles = cycles_of(stage.epilogue, std::nullopt, 0)};
  const int64_t lanes = lanes_for(stage, target);
  const auto consider = [&](const Exprs& dimensions, bool serial) {
    for (const Expr& counter : dimensions) {
      const VectorAxis axis = vectors_along(stage, counter, lanes, serial);
      // A tie goes to the inner dimension.
      if (point_cycles(stage, axis) <= point_cycles(stage, best)) best = axis;
    }
  };
  if (stage.kind == Stage::Kind::reduce) consider(stage.serial, true);
  consider(stage.parallel, false);
  if (stage.kind != Stage::Kind::ordered && best.counter && !stage.parallel.empty() &&
      best.counter == stage.parallel.back() && wants_wide_vectors(stage.epilogue, *best.counter)) {
    const int64_t extent = typical(extents_of(stage.parallel).back());
    if (extent % (2 * lanes) == 0 || extent > 16 * lanes) best.lanes *= 2;
  }
  return best;
}

// Reduced together, they share what does not depend on the dimension, such as a filter, and the
// overlap of their windows.
Neighbours sharing_neighbours(const Stage& stage, const Expr& vector_counter) {
  const size_t rank = stage.parallel.size();
  if (stage.serial.empty() || rank < 2 || vector_counter != stage.parallel.back()) return {};
  const Expr& across = stage.parallel[rank - 2];
  const bool shares = std::ranges::any_of(stage.term, [&](const Op& op) {
    return op.kind == Op::Kind::load && depends_on(op.index, vector_counter) &&
           !depends_on(op.index, across);
  });
  if (!shares || has_lookup(stage.term)) return {};
  for (const int64_t count : {4, 3, 2}) {
    if (mod(extent_of(across), count) == 0) return {rank - 2, count};
  }
  return {};
}

// The rows of a thin product, which read its matrix once for all of them.
Neighbours product_neighbours(const Stage& stage, const VectorAxis& axis, const Target& target) {
  const size_t rank = stage.parallel.size();
  if (rank < 2) return {};
  const Expr& across = stage.parallel[rank - 2];
  const Expr rows = extent_of(across);
  if (!rows.is_constant() || depends_on(streamed_factor(stage, axis)->index, across)) return {};
  return {rank - 2, even_part(rows, target.vector_registers / 2)};
}

// In a map that transposes, they are loaded as vectors and turned in registers, which saves the
// gathers.
Neighbours turned_neighbours(const Stage& stage, const VectorAxis& axis, const Target& target) {
  if (stage.epilogue.size() > kMaxTurnedOps || axis.lanes > vector_lanes(target, DType::f32))
    return {};
  for (size_t across = 0; across < stage.parallel.size(); ++across) {
    const Expr& counter = stage.parallel[across];
    const auto is_served = [&](const Op& op) {
      return is_contiguous({op}, *axis.counter) ||
             (op.kind == Op::Kind::load && op.guard.empty() && is_float(op.dtype) &&
              stride_along(op.index, counter) == Expr(1));
    };
    if (is_contiguous(stage.epilogue, *axis.counter) ||
        !std::ranges::all_of(stage.epilogue, is_served) ||
        provably_less_equal(extent_of(counter), axis.lanes - 1)) {
      continue;
    }
    const int64_t line = std::max(axis.lanes, target.cache_line_bytes / 4);
    return {across, mod(extent_of(counter), line) == 0 ? line : axis.lanes};
  }
  return {};
}

Neighbours neighbours_of(const Stage& stage, const VectorAxis& axis, const Target& target) {
  if (!axis.counter || stage.kind == Stage::Kind::ordered) return {};
  if (stage.kind == Stage::Kind::map) return turned_neighbours(stage, axis, target);
  return streamed_factor(stage, axis) != nullptr ? product_neighbours(stage, axis, target)
                                                 : sharing_neighbours(stage, *axis.counter);
}

// Whether a scatter's lanes share their indices, and so write to one row.
bool moves_whole_rows(const Body& body, const Expr& counter) {
  return std::ranges::all_of(body, [&](const Op& op) {
    const std::optional<Expr> stride = stride_along(op.index, counter);
    return stride == Expr(0) || (stride == Expr(1) && is_access(op) && op.dtype != DType::i64);
  });
}

// Such a scatter goes row by row. Going down its columns would touch a new page at each step.
bool scatters_long_rows(const Stage& stage) {
  const auto is_same_along_row = [&](const Op& op) {
    return op.dtype != DType::i64 || std::ranges::none_of(stage.parallel, [&](const Expr& counter) {
             return depends_on(op.index, counter);
           });
  };
  return stage.kind == Stage::Kind::ordered && stage.term.empty() &&
         provably_less_equal(kLongRow, count_of(stage.parallel)) &&
         std::ranges::all_of(stage.epilogue, is_same_along_row);
}

// A fold or a scatter down columns takes several vectors of them at once. It then reads whole cache
// lines, and no addition waits for the one before.
int64_t column_chains(const Stage& stage, const VectorAxis& axis, int64_t neighbours,
                      const Target& target) {
  if (stage.kind == Stage::Kind::map || stage.parallel.empty() ||
      axis.counter != stage.parallel.back() || !is_contiguous(stage.term, *axis.counter) ||
      wants_wide_vectors(stage.epilogue, *axis.counter)) {
    return 1;
  }
  const auto serves = stage.kind == Stage::Kind::ordered ? moves_whole_rows : is_contiguous;
  if (!serves(stage.epilogue, *axis.counter)) return 1;
  int64_t most = neighbours == 1 ? kColumnChains : 1;
  // A product needs a quarter of the registers for its operands, and can fill the rest with sums.
  if (streamed_factor(stage, axis) != nullptr) most = 3 * target.vector_registers / 4 / neighbours;
  for (const int64_t count : {8, 4, 2}) {
    if (count <= most && mod(extent_of(*axis.counter), count * axis.lanes) == 0) return count;
  }
  return 1;
}

}  // namespace

LoopPlan plan_loops(const Stage& stage, const Target& target, bool is_alone) {
  VectorAxis axis = choose_vector_axis(stage, target);
  const Neighbours neighbours = neighbours_of(stage, axis, target);
  axis.lanes *= column_chains(stage, axis, neighbours.count, target);
  const Expr points = count_of(stage.parallel);
  const Expr steps = points * count_of(stage.serial);
  return {
      .axis = axis,
      .neighbours = neighbours,
      .by_rows = is_alone && scatters_long_rows(stage),
      .cycles = times(steps, axis.term_cycles) +
                times(stage.kind == Stage::Kind::ordered ? steps : points, axis.epilogue_cycles)};
}

Blocks tasks_of(const Stage& stage, const LoopPlan& plan) {
  Ints granules;
  for (const Expr& counter : stage.parallel) {
    granules.push_back(counter == plan.axis.counter ? plan.axis.lanes : 1);
  }
  if (plan.neighbours.count > 1) granules[plan.neighbours.axis] = plan.neighbours.count;
  const auto points = static_cast<int64_t>(kTaskCycles / point_cycles(stage, plan.axis));
  return {extents_of(stage.parallel), plan.by_rows ? kRowPiece : points, granules};
}

const Op* streamed_factor(const Stage& stage, const VectorAxis& axis) {
  const Body& term = stage.term;
  if (stage.kind != Stage::Kind::reduce || stage.combiner != Prim::add || !axis.counter ||
      stage.serial.size() != 1 || stage.parallel.empty() || term.back().prim != Prim::mul ||
      !is_float(term.back().dtype) || !is_contiguous(term, *axis.counter)) {
    return nullptr;
  }
  const auto load_of = [&](int operand) {
    const Op* op = &term[term.back().operands[operand]];
    if (op->prim == Prim::convert) op = &term[op->operands[0]];
    return op->kind == Op::Kind::load && op->guard.empty() ? op : nullptr;
  };
  const Op* row = load_of(0);
  const Op* matrix = load_of(1);
  const Expr& column = stage.parallel.back();
  const bool streams = row != nullptr && matrix != nullptr && !depends_on(row->index, column) &&
                       depends_on(matrix->index, column) &&
                       depends_on(matrix->index, stage.serial[0]) &&
                       (axis.counter == column || axis.counter == stage.serial[0]);
  return streams ? matrix : nullptr;
}

}  // namespace tensmith::cpu
