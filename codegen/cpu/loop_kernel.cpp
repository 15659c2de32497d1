#include "codegen/cpu/loop_kernel.h"

#include <algorithm>

#include "codegen/cpu/blocks.h"
#include "codegen/cpu/conversions.h"
#include "codegen/cpu/elementwise.h"
#include "codegen/cpu/reduction.h"

namespace tensmith::cpu {
namespace {

// Long enough to hide the divisions that locate a task.
constexpr double kTaskCycles = 2000;

// How many neighbours along the dimension before the vectors' are reduced together. They then share
// what does not depend on that dimension, such as a filter, and the overlap of their windows.
int64_t neighbours_of(const Stage& stage, const VectorAxis& axis) {
  const size_t rank = stage.parallel.size();
  if (stage.kind != Stage::Kind::reduce || stage.serial.empty() || rank < 2 ||
      axis.counter != stage.parallel.back())
    return 1;
  const Expr& across = stage.parallel[rank - 2];
  const bool shares = std::ranges::any_of(stage.term, [&](const Op& op) {
    return op.kind == Op::Kind::load && depends_on(op.index, *axis.counter) &&
           !depends_on(op.index, across);
  });
  const bool looks_up = std::ranges::count(stage.term, Op::Kind::lookup, &Op::kind) != 0;
  if (!shares || looks_up) return 1;
  for (const int64_t count : {4, 3, 2}) {
    if (mod(extent_of(across), count) == 0) return count;
  }
  return 1;
}

// A reduction down columns takes several vectors of them at once. It then reads whole cache lines,
// and no addition waits for the one before.
int64_t column_chains(const Stage& stage, const VectorAxis& axis) {
  if (stage.kind != Stage::Kind::reduce || stage.parallel.empty() ||
      axis.counter != stage.parallel.back() || !is_contiguous(stage.term, *axis.counter) ||
      !is_contiguous(stage.epilogue, *axis.counter) ||
      wants_wide_vectors(stage.epilogue, *axis.counter)) {
    return 1;
  }
  for (const int64_t count : {4, 2}) {
    if (mod(extent_of(*axis.counter), count * axis.lanes) == 0) return count;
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
        neighbours_(neighbours_of(stage, axis_)) {
    if (neighbours_ == 1) axis_.lanes *= column_chains(stage, axis_);
  }

  void emit_whole(const Point& point) { emit_from(0, whole_ranges(extents_), point); }

  KernelInterface emit_as_tasks() {
    Ints granules;
    for (const Expr& counter : stage_.parallel) {
      granules.push_back(counter == axis_.counter ? axis_.lanes : 1);
    }
    if (neighbours_ > 1) granules[granules.size() - 2] = neighbours_;
    const auto points = static_cast<int64_t>(kTaskCycles / point_cycles(stage_, axis_));
    const Blocks blocks(extents_, points, granules);
    return frame_.run_tasks(blocks.grid(), cycles(),
                            [&](const Exprs& block) { emit_from(0, blocks.ranges_at(block), {}); });
  }

  Expr cycles() const {
    const Expr points = product(extents_);
    const Expr steps = points * product(extents_of(stage_.serial));
    return times(steps, axis_.term_cycles) +
           times(stage_.kind == Stage::Kind::ordered ? steps : points, axis_.epilogue_cycles);
  }

 private:
  void emit_from(size_t axis, const Ranges& ranges, const Point& point) {
    if (axis == ranges.size()) return emit_at(point);
    const Expr& counter = stage_.parallel[axis];
    const Range& range = ranges[axis];
    if (counter == axis_.counter) {
      frame_.indices.vector_loop(range.count, axis_.lanes, extents_[axis], [&](const Span& span) {
        emit_from(axis + 1, ranges, point.across(counter, range.begin, span, axis_.lanes));
      });
    } else {
      const int64_t step = axis + 2 == ranges.size() ? neighbours_ : 1;
      frame_.indices.loop(floor_div(range.count, step), [&](const Expr& at) {
        emit_from(axis + 1, ranges, point.with(counter, range.begin + at * step));
      });
    }
  }

  void emit_at(const Point& point) {
    if (stage_.kind == Stage::Kind::ordered) return emit_in_order(point);
    std::vector<Point> points = {point};
    for (int64_t next = 1; next < neighbours_; ++next) {
      const Expr& across = stage_.parallel[stage_.parallel.size() - 2];
      points.push_back(point.with(across, point.counters.at(across) + next));
    }
    const bool reduces = stage_.kind == Stage::Kind::reduce;
    const Vals results = reduces ? emit_reduction(frame_, stage_, axis_, points) : Vals(1);
    for (size_t at = 0; at < points.size(); ++at)
      emit_body(frame_, stage_.epilogue, points[at], results[at]);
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
  int64_t neighbours_;
};

}  // namespace

KernelInterface emit_loop_kernel(Frame& frame, const Stage& stage) {
  return StageEmitter(frame, stage).emit_as_tasks();
}

StageCode loop_stage(Frame& frame, const Stage& stage) {
  StageEmitter emitter(frame, stage);
  return {emitter.cycles(), [emitter](const Point& outer) mutable { emitter.emit_whole(outer); }};
}

}  // namespace tensmith::cpu
