// Launches that give a thread to each point of a range, and what their schedules share.
#pragma once

#include "codegen/cuda/bodies/body.h"
#include "codegen/cuda/bodies/occupancy.h"
#include "codegen/cuda/emission.h"

namespace tensmith::cuda {

// For blocks of `kBlockThreads`. Left to itself, the assembler saves registers by waiting for one
// load after another, and even by spilling. This allows a thread 128.
inline constexpr int kResidentBlocks = kMostBlockThreads / kBlockThreads;

// A thread takes `pack` neighbouring values of the last counter, whose extent is a multiple of
// that.
struct PointRange {
  Exprs counters;
  int64_t pack = 1;
  Expr turns = 1;
};

// In `lines`, the counters are bound, but for a packed one, which the points replace.
void launch_points(Emission& emission, const PointRange& range,
                   absl::FunctionRef<void(Writer&, const Points&)> lines);

// The most elements, up to four, that make one access and divide the extent.
int64_t pack_dividing(const Expr& extent, DType dtype);

// Writes `const auto name = [&](parameters) { lines };`.
void define_lambda(Writer& out, std::string_view name, std::string_view parameters,
                   absl::FunctionRef<void()> lines);

// How often `start` must be multiplied by `factor` to reach `goal`, which counts things in memory.
Expr steps_to_reach(int64_t start, int64_t factor, const Expr& goal);

}  // namespace tensmith::cuda
