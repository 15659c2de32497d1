#include "codegen/cpu/loops/kernel.h"

#include "codegen/cpu/bodies/conversions.h"
#include "codegen/cpu/bodies/costs.h"
#include "codegen/cpu/bodies/elementwise.h"
#include "codegen/cpu/bodies/interleaved.h"
#include "codegen/cpu/bodies/shuffles.h"
#include "codegen/cpu/loops/plan.h"
#include "codegen/cpu/loops/reduction.h"
#include "ir/kernel_body.h"

namespace tensmith::cpu {
namespace {

class StageEmitter {
 public:
  StageEmitter(Frame& frame, const Stage& stage, const LoopPlan& plan)
      : frame_(frame), stage_(stage), plan_(plan), extents_(extents_of(stage.parallel)) {}

  void emit_whole(const Point& point) { emit_from(0, whole_ranges(extents_), point); }

  void emit_task(const Ranges& ranges) {
    if (!plan_.by_rows) return emit_from(0, ranges, {});
    in_order({}, [&](const Point& row) { emit_from(0, ranges, row); });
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
    if (stage_.kind == Stage::Kind::ordered && !plan_.by_rows) return emit_in_order(point);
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

  void in_order(const Point& point, absl::FunctionRef<void(const Point&)> step) {
    frame_.indices.loop_nest(extents_of(stage_.serial),
                             [&](const Exprs& at) { step(point.with(stage_.serial, at)); });
  }

  void emit_in_order(const Point& point) {
    if (stage_.term.empty()) {
      return in_order(point, [&](const Point& at) { emit_body(frame_, stage_.epilogue, at); });
    }
    const DType dtype = compute_type(stage_.term.back().dtype);
    const DType wide = running_total_type(stage_);
    const Val identity = constant_of(frame_.b, wide, identity_of(stage_.combiner, wide));
    const auto step = [&](const Exprs& position, const Vals& before) {
      const Point at = point.with(stage_.serial, position);
      const Val term = convert(emit_body(frame_, stage_.term, at).back(), dtype, wide);
      const Val total = apply(stage_.combiner, wide, {before[0], term});
      emit_body(frame_, stage_.epilogue, at, convert(total, wide, dtype));
      return Vals{total};
    };
    frame_.indices.fold_nest(extents_of(stage_.serial), {splat(identity, point.lanes)}, step);
  }

  Frame& frame_;
  const Stage& stage_;
  const LoopPlan& plan_;
  const VectorAxis& axis_ = plan_.axis;
  const Neighbours& neighbours_ = plan_.neighbours;
  Shape extents_;
};

}  // namespace

KernelInterface emit_loop_kernel(Frame& frame, const Stage& stage) {
  const Stage unrolled = with_interleaving_unrolled(stage);
  const LoopPlan plan = plan_loops(unrolled, frame.target, /*is_alone=*/true);
  const Blocks tasks = tasks_of(unrolled, plan);
  return frame.run_tasks(tasks.grid(), plan.cycles, [&](const Exprs& task) {
    StageEmitter(frame, unrolled, plan).emit_task(tasks.ranges_at(task));
  });
}

StageCode loop_stage(Frame& frame, const Stage& stage) {
  const LoopPlan plan = plan_loops(stage, frame.target, /*is_alone=*/false);
  return {plan.cycles, [&frame, &stage, plan](const Point& outer) {
            StageEmitter(frame, stage, plan).emit_whole(outer);
          }};
}

}  // namespace tensmith::cpu
