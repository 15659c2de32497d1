#include "codegen/cpu/products/depth.h"

#include "ir/kernel_body.h"

namespace tensmith::cpu {
namespace {

// Whether the tap at this point lies inside the image for any of the rows.
Val meets_image(Indices& indices, const Stage& stage, const ProductPlan& plan, const Point& tap,
                const Exprs& rows) {
  Val any;
  for (const Expr& row : rows) {
    const Val inside = indices.holds(guard_at(stage.term[0], plan.at_row(tap, row).counters));
    if (!inside) return {};
    any = any ? any | inside : inside;
  }
  return any;
}

}  // namespace

Vals fold_depth(Frame& frame, const Stage& stage, const ProductPlan& plan,
                const ProductBlock& block, const DepthWalk& walk, const Vals& initial) {
  if (block.depth.empty()) return walk.step({}, 0, initial);
  Indices& indices = frame.indices;
  const Shape counts = counts_of(block.depth);
  const int64_t copies = mod(counts.back(), walk.unroll) == 0 ? walk.unroll : 1;
  const Expr trips = floor_div(counts.back(), copies);

  const auto fold_innermost = [&](Exprs position, const Vals& start) {
    position.emplace_back();
    const Val needed = plan.skips_padding ? meets_image(indices, stage, plan,
                                                        block.at_depth(stage, position), walk.rows)
                                          : Val();
    const auto take_trips = [&](const Range& range, const Vals& before) {
      const auto take = [&] {
        return indices.fold(range.count, before, [&](const Expr& trip, Vals sums) {
          for (int64_t copy = 0; copy < copies; ++copy) {
            position.back() = (range.begin + trip) * copies + copy;
            sums = walk.step(position, copy, sums);
          }
          return sums;
        });
      };
      return needed ? frame.b.choose(needed, take, before) : take();
    };
    if (walk.prefetcher == nullptr) return take_trips({0, trips}, start);
    const Blocks runs({trips}, plan.pause_steps / copies, {1});
    Shape pauses = counts;
    pauses.back() = runs.grid()[0];
    return indices.fold(pauses.back(), start, [&](const Expr& run, const Vals& sums) {
      position.back() = run;
      walk.prefetcher->emit_share(flatten(position, pauses), product(pauses));
      return take_trips(runs.ranges_at({&run, 1})[0], sums);
    });
  };
  return indices.fold_nest(std::span(counts).first(counts.size() - 1), initial, fold_innermost);
}

}  // namespace tensmith::cpu
