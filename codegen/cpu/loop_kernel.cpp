#include "codegen/cpu/loop_kernel.h"

#include <algorithm>

#include "codegen/cpu/blocks.h"
#include "codegen/cpu/conversions.h"
#include "codegen/cpu/elementwise.h"
#include "codegen/cpu/interleaved.h"
#include "codegen/cpu/reduction.h"
#include "codegen/cpu/shuffles.h"
#include "ir/register_tile.h"

namespace tensmith::cpu {
namespace {

// Long enough to hide the divisions that locate a task.
constexpr double kTaskCycles = 2000;

// A transposing map is unrolled over a square of points, so its body must be short.
constexpr size_t kMaxTurnedOps = 24;

// A task of a scatter takes this many elements of each long row, which leaves 8 tasks or more.
constexpr int64_t kRowPiece = 1024;
constexpr int64_t kLongRow = 8 * kRowPiece;

// Enough to hide the latency of an addition.
constexpr int64_t kColumnChains = 4;

// Points that follow one another along a dimension other than the vectors', and run together.
struct Neighbours {
  size_t axis = 0;
  int64_t count = 1;
};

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
  const bool looks_up = std::ranges::count(stage.term, Op::Kind::lookup, &Op::kind) != 0;
  if (!shares || looks_up) return {};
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
         provably_less_equal(kLongRow, product(extents_of(stage.parallel))) &&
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

class StageEmitter {
 public:
  StageEmitter(Frame& frame, const Stage& stage)
      : frame_(frame),
        stage_(stage),
        axis_(choose_vector_axis(stage, frame.target)),
        extents_(extents_of(stage.parallel)),
        neighbours_(neighbours_of(stage, axis_, frame.target)) {
    axis_.lanes *= column_chains(stage, axis_, neighbours_.count, frame.target);
  }

  void emit_whole(const Point& point) { emit_from(0, whole_ranges(extents_), point); }

  KernelInterface emit_as_tasks() {
    Ints granules;
    for (const Expr& counter : stage_.parallel) {
      granules.push_back(counter == axis_.counter ? axis_.lanes : 1);
    }
    if (neighbours_.count > 1) granules[neighbours_.axis] = neighbours_.count;
    by_rows_ = scatters_long_rows(stage_);
    const auto points = static_cast<int64_t>(kTaskCycles / point_cycles(stage_, axis_));
    const Blocks blocks(extents_, by_rows_ ? kRowPiece : points, granules);
    return frame_.run_tasks(blocks.grid(), cycles(), [&](const Exprs& block) {
      const Ranges ranges = blocks.ranges_at(block);
      if (!by_rows_) return emit_from(0, ranges, {});
      fold_in_order(0, {}, {}, [&](const Point& row, const Vals&) {
        emit_from(0, ranges, row);
        return Vals();
      });
    });
  }

  Expr cycles() const {
    const Expr points = product(extents_);
    const Expr steps = points * product(extents_of(stage_.serial));
    return times(steps, axis_.term_cycles) +
           times(stage_.kind == Stage::Kind::ordered ? steps : points, axis_.epilogue_cycles);
  }

 private:
  // `together` is how many neighbours the point stands for.
  void emit_from(size_t axis, const Ranges& ranges, const Point& point, int64_t together = 1) {
    if (axis == ranges.size()) return emit_at(point, together);
    Indices& indices = frame_.indices;
    const Expr& counter = stage_.parallel[axis];
    const Range& range = ranges[axis];
    if (counter == axis_.counter) {
      return indices.vector_loop(range.count, axis_.lanes, extents_[axis], [&](const Span& span) {
        emit_from(axis + 1, ranges, point.across(counter, range.begin, span, axis_.lanes),
                  together);
      });
    }
    const int64_t step = axis == neighbours_.axis ? neighbours_.count : 1;
    const Expr groups = floor_div(range.count, step);
    indices.loop(groups, [&](const Expr& at) {
      emit_from(axis + 1, ranges, point.with(counter, range.begin + at * step), together * step);
    });
    if (mod(extents_[axis], step) == 0) return;
    indices.loop(mod(range.count, step), [&](const Expr& at) {
      emit_from(axis + 1, ranges, point.with(counter, range.begin + groups * step + at));
    });
  }

  void emit_at(const Point& point, int64_t together) {
    if (stage_.kind == Stage::Kind::ordered && !by_rows_) return emit_in_order(point);
    std::vector<Point> points = {point};
    for (int64_t next = 1; next < together; ++next) {
      const Expr& across = stage_.parallel[neighbours_.axis];
      points.push_back(point.with(across, point.counters.at(across) + next));
    }
    if (stage_.kind == Stage::Kind::map && together > 1) return emit_turned(points);
    if (stage_.kind == Stage::Kind::map && axis_.counter) {
      emit_interleaved_body(frame_, stage_.epilogue, *axis_.counter, point);
      return;
    }
    const bool reduces = stage_.kind == Stage::Kind::reduce;
    const Vals results = reduces ? emit_reduction(frame_, stage_, axis_, points) : Vals(1);
    for (size_t at = 0; at < points.size(); ++at)
      emit_body(frame_, stage_.epilogue, points[at], results[at]);
  }

  void emit_turned(const std::vector<Point>& points) {
    const Body& body = stage_.epilogue;
    for (size_t first = 0; first < points.size(); first += axis_.lanes) {
      std::vector<Vals> loaded(axis_.lanes, Vals(body.size()));
      for (size_t op = 0; op < body.size(); ++op) {
        if (is_contiguous({body[op]}, *axis_.counter)) continue;
        const Vals square = transpose(load_across(body[op], points[first]));
        for (int64_t row = 0; row < axis_.lanes; ++row) loaded[row][op] = square[row];
      }
      for (int64_t row = 0; row < axis_.lanes; ++row) {
        emit_body(frame_, body, points[first + row], {}, loaded[row]);
      }
    }
  }

  // For each lane of the point, a vector over its neighbours. Lanes that are off repeat the last.
  Vals load_across(const Op& load, const Point& point) {
    Indices& indices = frame_.indices;
    const Expr& across = stage_.parallel[neighbours_.axis];
    const Expr extent = extent_of(*axis_.counter);
    Vals square;
    for (int64_t lane = 0; lane < axis_.lanes; ++lane) {
      Expr position =
          substitute(point.counters.at(*axis_.counter), {{indices.lane(axis_.lanes), lane}});
      if (point.mask) position = indices.counter_for(min(position, extent - 1), extent);
      const Point row = point.with(*axis_.counter, position)
                            .across(across, point.counters.at(across),
                                    indices.span_at(0, axis_.lanes), axis_.lanes);
      square.push_back(emit_body(frame_, {load}, row)[0]);
    }
    return square;
  }

  // A running fold cannot be blocked, so floats get their accuracy from float64.
  void emit_in_order(const Point& point) {
    if (stage_.term.empty()) {
      fold_in_order(0, point, {}, [&](const Point& at, const Vals&) {
        emit_body(frame_, stage_.epilogue, at);
        return Vals();
      });
      return;
    }
    const DType dtype = compute_type(stage_.term.back().dtype);
    const DType wide = is_float(dtype) ? DType::f64 : dtype;
    const Val identity = constant_of(frame_.b, wide, identity_of(stage_.combiner, wide));
    fold_in_order(
        0, point, {splat(identity, point.lanes)}, [&](const Point& at, const Vals& before) {
          const Val term = convert(emit_body(frame_, stage_.term, at).back(), dtype, wide);
          const Val total = apply(stage_.combiner, wide, {before[0], term});
          emit_body(frame_, stage_.epilogue, at, convert(total, wide, dtype));
          return Vals{total};
        });
  }

  Vals fold_in_order(size_t axis, const Point& point, const Vals& carried,
                     absl::FunctionRef<Vals(const Point&, const Vals&)> step) {
    if (axis == stage_.serial.size()) return step(point, carried);
    const Expr& counter = stage_.serial[axis];
    return frame_.indices.fold(
        extent_of(counter), carried, [&](const Expr& at, const Vals& before) {
          return fold_in_order(axis + 1, point.with(counter, at), before, step);
        });
  }

  Frame& frame_;
  const Stage& stage_;
  VectorAxis axis_;
  Shape extents_;
  Neighbours neighbours_;
  bool by_rows_ = false;  // the serial loops are outside the parallel ones
};

}  // namespace

KernelInterface emit_loop_kernel(Frame& frame, const Stage& stage) {
  return StageEmitter(frame, with_interleaving_unrolled(stage)).emit_as_tasks();
}

StageCode loop_stage(Frame& frame, const Stage& stage) {
  StageEmitter emitter(frame, stage);
  return {emitter.cycles(), [emitter](const Point& outer) mutable { emitter.emit_whole(outer); }};
}

}  // namespace tensmith::cpu
