#include "codegen/cuda/point_launch.h"

#include <algorithm>

#include "codegen/cuda/bodies/scalar.h"

namespace tensmith::cuda {

void launch_points(Emission& emission, const PointRange& range,
                   absl::FunctionRef<void(Writer&, const Points&)> lines) {
  Exprs counters = range.counters;
  Points points;
  if (range.pack > 1) {
    counters.back() = Expr::counter("pack", floor_div(extent_of(counters.back()), range.pack));
    points = Points::run(range.counters.back(), counters.back() * range.pack, range.pack);
  }
  const Expr count = count_of(counters);
  const Grid grid{.blocks = ceil_div(count, kBlockThreads),
                  .threads = kBlockThreads,
                  .resident_blocks = kResidentBlocks,
                  .turns = range.turns};
  emission.launch(grid, [&](Writer& out) {
    out.line("const i64 thread = i64(blockIdx.x) * ", kBlockThreads, " + threadIdx.x;");
    out.line("if (thread >= ", out.index(count), ") return;");
    out.bind_point(counters, out.let("point", count, "thread"));
    lines(out, points);
  });
}

int64_t pack_dividing(const Expr& extent, DType dtype) {
  return dividing(extent, std::min<int64_t>(4, kPackBytes / bytes_of(dtype)));
}

void define_lambda(Writer& out, std::string_view name, std::string_view parameters,
                   absl::FunctionRef<void()> lines) {
  out.block(concat("const auto ", name, " = [&](", parameters, ")"), lines);
  out.line(";");
}

Expr steps_to_reach(int64_t start, int64_t factor, const Expr& goal) {
  constexpr int64_t kBeyondMemory = int64_t{1} << 40;
  Expr steps = 0;
  for (; start < kBeyondMemory; start *= factor) steps = steps + is_less(start, goal);
  return steps;
}

}  // namespace tensmith::cuda
