#include "codegen/cpu/loops/reduction.h"

#include <algorithm>

#include "codegen/cpu/bodies/conversions.h"
#include "codegen/cpu/bodies/elementwise.h"
#include "codegen/cpu/bodies/memory.h"
#include "codegen/cpu/bodies/shuffles.h"
#include "ir/kernel_body.h"

namespace tensmith::cpu {
namespace {

// Rounding errors grow with the length of a chain of additions, so long sums are sums of blocks.
constexpr int64_t kChainLength = 256;
constexpr int kBlockLevels = 2;
// Independent chains along a row, enough to hide the latency of an addition.
constexpr int64_t kChains = 4;
constexpr double kLatencyBoundCycles = 6;
// Short loops, such as those over a window, are unrolled up to this many operations.
constexpr int64_t kUnrolledOps = 96;
// Processors stop prefetching at the end of a page, so a stream is fetched a page ahead.
constexpr int64_t kAheadBytes = 4096;
// In longer rows, the processor's own prefetching keeps up.
constexpr int64_t kNarrowRow = 256;

using Step = absl::FunctionRef<Vals(const Expr&, const Vals&)>;

class Reducer {
 public:
  Reducer(Frame& frame, const Stage& stage, const VectorAxis& axis,
          const std::vector<Point>& points)
      : frame_(frame),
        points_(points),
        stage_(stage),
        axis_(axis),
        dtype_(stage.term.back().dtype),
        dimensions_(stage.serial) {
    const auto found = std::ranges::find(dimensions_, axis.counter);
    along_row_ = found != dimensions_.end();
    if (along_row_) std::rotate(found, found + 1, dimensions_.end());
    extents_ = extents_of(dimensions_);
  }

  Vals run() {
    const Val identity = constant_of(frame_.b, dtype_, identity_of(stage_.combiner, dtype_));
    const int64_t chains = along_row_ ? chains_per_point() : 1;
    start_ = Vals(chains * points_.size(), splat(identity, axis_.lanes));
    Vals sums = fold_from(0, points_[0], start_);
    if (!along_row_) return sums;
    for (size_t at = points_.size(); at < sums.size(); ++at) {
      sums[at % points_.size()] = combine(sums[at % points_.size()], sums[at]);
    }
    sums.resize(points_.size());
    for (Val& sum : sums) sum = fold_lanes(stage_.combiner, dtype_, sum);
    return sums;
  }

 private:
  bool rounds() const { return is_float(dtype_) && stage_.combiner == Prim::add; }
  Val combine(Val a, Val b) const { return apply(stage_.combiner, dtype_, {a, b}); }

  Vals combine(Vals a, const Vals& b) const {
    for (size_t chain = 0; chain < a.size(); ++chain) a[chain] = combine(a[chain], b[chain]);
    return a;
  }

  int64_t chains_per_point() const {
    if (axis_.term_cycles * static_cast<double>(axis_.lanes) > kLatencyBoundCycles) return 1;
    const int64_t most = ceil_div(kChains, std::ssize(points_)).constant();
    return std::clamp<int64_t>(extents_.back().bounds().high / axis_.lanes, 1, most);
  }

  Val take(Val sum, const Point& point) {
    const Vals values = emit_body(frame_, stage_.term, point);
    const Op& last = stage_.term.back();
    const bool fuses = contracts_into(stage_.combiner, last);
    const Val next = fuses ? multiply_add(values[last.operands[0]], values[last.operands[1]], sum)
                           : combine(sum, values.back());
    return along_row_ && point.mask ? select(point.mask, next, sum) : next;
  }

  // A product of several rows computes so much on each line of its matrix that the processor sees
  // too few of the next loads. Each pass down the columns fetches its share of the next block.
  void prefetch_matrix(const Point& point, int64_t elements) {
    const Op* matrix = streamed_factor(stage_, axis_);
    if (matrix == nullptr || points_.size() == 1 || !extents_[0].is_constant()) return;
    const Expr& column = stage_.parallel.back();
    const Expr& depth = stage_.serial[0];
    const Expr width = extent_of(*axis_.counter);
    if (!provably_less_equal(width, kNarrowRow) ||
        stride_along(matrix->index, along_row_ ? column : depth) != width) {
      return;
    }
    const int64_t bytes = bit_width(matrix->dtype) / 8;
    Expr index = along_row_ ? matrix->index + kAheadBytes / bytes
                            : substitute(matrix->index, {{column, 0}, {depth, 0}}) +
                                  (width + column) * extents_[0] + depth * axis_.lanes;
    index = substitute(substitute(index, point.counters), {{frame_.indices.lane(axis_.lanes), 0}});
    for (int64_t at = 0; at < elements; at += frame_.target.cache_line_bytes / bytes) {
      frame_.b.prefetch(address_of(frame_, matrix->buffer, matrix->dtype, index + at));
    }
  }

  Vals fold_in_blocks(const Expr& count, const Vals& sums, Step step, int levels = kBlockLevels) {
    if (!rounds() || levels == 0 || count.bounds().high <= kChainLength) {
      return frame_.indices.fold(count, sums, step);
    }
    const auto add_block = [&](const Expr& block, const Vals& before) {
      const Expr begin = block * kChainLength;
      const auto shifted = [&](const Expr& at, const Vals& carried) {
        return step(begin + at, carried);
      };
      return combine(before,
                     frame_.indices.fold(min(kChainLength, count - begin), start_, shifted));
    };
    return fold_in_blocks(ceil_div(count, kChainLength), sums, add_block, levels - 1);
  }

  Vals fold_from(size_t axis, const Point& point, Vals sums) {
    if (axis == dimensions_.size()) {
      prefetch_matrix(point, axis_.lanes);
      Exprs step;
      for (const Expr& counter : dimensions_) step.push_back(point.counters.at(counter));
      for (size_t at = 0; at < sums.size(); ++at)
        sums[at] = take(sums[at], points_[at].with(dimensions_, step));
      return sums;
    }
    if (along_row_ && axis + 1 == dimensions_.size()) return fold_row(point, sums);
    const Expr steps = product(std::span(extents_).subspan(axis));
    if (!along_row_ && steps.is_constant() &&
        steps.constant() <= kUnrolledOps / std::ssize(stage_.term)) {
      for (int64_t at = 0; at < extents_[axis].constant(); ++at) {
        sums = fold_from(axis + 1, point.with(dimensions_[axis], at), sums);
      }
      return sums;
    }
    const bool restarts =
        rounds() && axis + 1 < dimensions_.size() && steps.bounds().high > kChainLength;
    return fold_in_blocks(extents_[axis], sums, [&](const Expr& at, const Vals& carried) {
      const Point inner = point.with(dimensions_[axis], at);
      return restarts ? combine(carried, fold_from(axis + 1, inner, start_))
                      : fold_from(axis + 1, inner, carried);
    });
  }

  // `sums` has one chain of every point, then the next chain.
  Vals fold_row(const Point& point, Vals sums) {
    Indices& indices = frame_.indices;
    const int64_t lanes = axis_.lanes;
    const int64_t chains = std::ssize(sums) / std::ssize(points_);
    const auto take_span = [&](Vals carried, int64_t chain, const Span& span) {
      for (size_t at = 0; at < points_.size(); ++at) {
        Point own = points_[at];
        own.counters.insert(point.counters.begin(), point.counters.end());
        Val& sum = carried[(chain * points_.size()) + at];
        sum = take(sum, own.across(dimensions_.back(), 0, span, lanes));
      }
      return carried;
    };
    const Expr vectors = floor_div(extents_.back(), lanes);
    const Expr groups = floor_div(vectors, chains);
    sums = fold_in_blocks(groups, sums, [&](const Expr& group, Vals carried) {
      prefetch_matrix(point.with(dimensions_.back(), group * chains * lanes), chains * lanes);
      for (int64_t chain = 0; chain < chains; ++chain) {
        carried = take_span(carried, chain, indices.span_at(group * chains + chain, lanes));
      }
      return carried;
    });
    sums = indices.fold(mod(vectors, chains), sums, [&](const Expr& at, const Vals& carried) {
      return take_span(carried, 0, indices.span_at(groups * chains + at, lanes));
    });
    return indices.fold_tail(extents_.back(), lanes, sums,
                             [&](const Span& span) { return take_span(sums, chains - 1, span); });
  }

  Frame& frame_;
  const std::vector<Point>& points_;
  const Stage& stage_;
  const VectorAxis& axis_;
  DType dtype_;
  Exprs dimensions_;  // with the vector axis last, if it is among them
  Shape extents_;
  bool along_row_ = false;
  Vals start_;
};

}  // namespace

Vals emit_reduction(Frame& frame, const Stage& stage, const VectorAxis& axis,
                    const std::vector<Point>& points) {
  return Reducer(frame, stage, axis, points).run();
}

}  // namespace tensmith::cpu
