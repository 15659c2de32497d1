// How many threads a loop kernel needs, and how much each should do.
#pragma once

#include <algorithm>

#include "codegen/cuda/bodies/access_pattern.h"
#include "codegen/cuda/kernel_plan.h"
#include "ir/target.h"

namespace tensmith::cuda {

// Eight such blocks fill a multiprocessor, so that one at a barrier leaves others to run.
inline constexpr int kBlockThreads = 256;

// So many threads on a multiprocessor may have 128 registers each.
inline constexpr int kMostBlockThreads = 512;

// Unrolling stops at so many instructions. By then, arithmetic hides the latency of the loads.
inline constexpr int64_t kUnrolledCost = 384;

// So many threads, with a few packs in flight each, cover the latency of device memory.
inline int64_t busy_threads(const Target& target) { return int64_t{1024} * target.multiprocessors; }

// A small launch takes smaller blocks, which reach more multiprocessors.
inline int block_threads(const Expr& all_threads, const Target& target) {
  if (!all_threads.is_constant()) return kBlockThreads;
  const int64_t share = power_of_two(typical(all_threads) / (2 * target.multiprocessors));
  return static_cast<int>(std::clamp<int64_t>(share, 2 * kWarpThreads, kBlockThreads));
}

// The largest of `most`, `most / 2`, ... that divides the extent.
inline int64_t dividing(const Expr& extent, int64_t most) {
  while (most > 1 && mod(extent, most) != 0) most /= 2;
  return most;
}

// Halves a number of points until their code is within the budget.
inline int64_t affordable(int64_t points, int64_t cost, int64_t budget = kUnrolledCost) {
  while (points > 1 && points * cost > budget) points = (points + 1) / 2;
  return points;
}

// The same for the lanes of a pack, which are worth more code.
inline int64_t affordable_lanes(int64_t lanes, const Body& body) {
  return affordable(lanes, cost_of(body), 3 * kUnrolledCost);
}

}  // namespace tensmith::cuda
