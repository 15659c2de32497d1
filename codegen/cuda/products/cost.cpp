// The figures come from NVIDIA's descriptions of the A100 and the H100, and from published
// measurements of them. No time was measured with this code.
#include "codegen/cuda/products/cost.h"

#include <algorithm>
#include <cmath>

#include "codegen/cuda/bodies/scalar.h"

namespace tensmith::cuda {
namespace {

constexpr double kSharedBytesPerCycle = 128;
constexpr double kL2BytesPerCycle = 40;      // a multiprocessor's share, when all of them read
constexpr double kMemoryBytesPerCycle = 12;  // likewise
constexpr double kRequestBytes = 32;         // that could move in the time of a request for a line
constexpr double kLatency = 700;             // of device memory
constexpr double kL2Latency = 300;
constexpr double kStepCycles = 120;        // a barrier, and the first loads from shared memory
constexpr double kCopyCycles = 2;          // of a warp's cp.async, with its address and its guard
constexpr double kRegisterCopyCycles = 8;  // of a load and a store in its place
constexpr double kNotOverlapped = 0.25;    // the part of the lesser costs that adds to the greatest
constexpr int64_t kBusyWarps = 8;          // two for each scheduler, to fill each other's waits

constexpr int64_t kRegisterFile = 64 << 10;
constexpr int64_t kMostRegisters = 255;
// Of a thread, from the assembler's reports.
constexpr int64_t kOtherRegisters = 32;
constexpr int64_t kComputingRegisters = 24;  // for an operand that passes through them
constexpr int64_t kOpenRegisters = 16;       // for sizes and strides of 64 bits
// Of a thread in a step, for each operand. They are unrolled.
constexpr int64_t kMostCopies = 8;

struct Rates {
  double multiply_adds;  // in a cycle, by the instructions that we use
  double blas_speedup;   // on a large product
};

// From sm_90 on, mma.sync reaches some 60% of the tensor cores' rate, and cuBLAS's wgmma all of it.
Rates rates_of(const ProductForm& form, const Target& target) {
  const bool is_ampere = target.cpu == "sm_80";
  const auto bytes = static_cast<double>(bytes_of(form.tile_type));
  if (form.on_tensor_cores) return is_ampere ? Rates{2048 / bytes, 1.2} : Rates{2560 / bytes, 1.8};
  const double speedup = form.tile_type == DType::f64 ? 2 : 1.15;  // it has f64 on tensor cores
  return {(is_ampere ? 256 : 512) / bytes, speedup};
}

}  // namespace

ProductCost::ProductCost(const ProductForm& form, const Target& target, const Sizes& sizes)
    : form_(form),
      target_(target),
      sizes_(sizes),
      bytes_(bytes_of(form.tile_type)),
      sum_bytes_(bytes_of(form.sum_type())),
      is_open_(!form.has_fixed_sizes()) {}

int64_t ProductCost::places(const ProductTiling& tiling, const ProductOperand& operand) const {
  return &operand == &form_.left ? tiling.rows : tiling.columns;
}

int64_t ProductCost::copies(const ProductTiling& tiling, const ProductOperand& operand) const {
  const int64_t runs = places(tiling, operand) * tiling.depth / operand.run;
  return operand.is_copied ? (runs + tiling.threads() - 1) / tiling.threads() : 0;
}

// An estimate from above. A copy keeps a pointer, and a number for each range that guards it.
int64_t ProductCost::registers(const ProductTiling& tiling) const {
  const int64_t rows = tiling.warp_rows;
  const int64_t columns = tiling.warp_columns;
  const int64_t sums = rows * columns * sum_bytes_ / (4 * kWarpThreads);
  const int64_t fragments = form_.on_tensor_cores ? (rows + columns) / 2 : rows + (columns / 2);
  int64_t count = sums + fragments + kOtherRegisters + (is_open_ ? kOpenRegisters : 0);
  for (const ProductOperand* operand : {&form_.left, &form_.right}) {
    const int64_t ranges = (std::ssize(operand->body[0].guard) + 1) / 2;
    const int64_t each = 2 + (ranges * (is_open_ ? 2 : 1));
    count += operand->is_copied ? copies(tiling, *operand) * each : kComputingRegisters;
  }
  return count;
}

int64_t ProductCost::spare_registers(const ProductTiling& tiling) const {
  const int64_t share = kRegisterFile / (kResidentTiles * tiling.threads());
  return std::min(share, kMostRegisters) - registers(tiling);
}

bool ProductCost::fits(const ProductTiling& tiling) const {
  return std::max(copies(tiling, form_.left), copies(tiling, form_.right)) <= kMostCopies &&
         spare_registers(tiling) >= 0;
}

double ProductCost::steps(const ProductTiling& tiling) const {
  return std::ceil(sizes_.depth / tiling.depth);
}

double ProductCost::tiles(const ProductTiling& tiling) const {
  return sizes_.batch * std::ceil(sizes_.rows / tiling.rows) *
         std::ceil(sizes_.columns / tiling.columns);
}

double ProductCost::step_cycles(const ProductTiling& tiling, double blocks) const {
  const auto volume = static_cast<double>(tiling.rows * tiling.columns * tiling.depth);
  const double math = volume / rates_of(form_, target_).multiply_adds;
  // A load of 16 bytes a thread takes two passes, however many threads share its addresses.
  const double per_sum = form_.on_tensor_cores ? 1.0 / tiling.warp_rows + 1.0 / tiling.warp_columns
                                               : 2.0 / tiling.warp_rows + 4.0 / tiling.warp_columns;
  double shared = volume * per_sum * bytes_ / kSharedBytesPerCycle;
  double cache = 0;
  double waits = kStepCycles;
  for (const ProductOperand* operand : {&form_.left, &form_.right}) {
    const int64_t size = places(tiling, *operand);
    const auto elements = static_cast<double>(size * tiling.depth);
    const int64_t line =
        std::min((operand->along_depth ? tiling.depth : size) * bytes_, target_.cache_line_bytes);
    cache += elements * bytes_ * (1 + kRequestBytes / line) / kL2BytesPerCycle;
    shared += elements / (operand->run * kWarpThreads) *
              (operand->is_copied ? kCopyCycles : kRegisterCopyCycles);
    if (!operand->is_copied) waits += kLatency;
  }
  const double most = std::max({math, shared, cache});
  const bool is_busy = blocks * tiling.threads() >= kBusyWarps * kWarpThreads;
  const double busy = most + (kNotOverlapped * (is_busy ? 1 : 2) * (math + shared + cache - most));
  return std::max(busy + (waits / blocks), kLatency / (tiling.stages - 1) / blocks);
}

double ProductCost::cycles(const ProductTiling& tiling, double splits) const {
  const double blocks = std::ceil(tiles(tiling) * splits / target_.multiprocessors);
  const int64_t residents = std::min(kResidentTiles * kTileSharedBytes / tiling.shared_bytes,
                                     kRegisterFile / (registers(tiling) * tiling.threads()));
  const double together = std::min(blocks, static_cast<double>(residents));
  const auto result_bytes = static_cast<double>(tiling.rows * tiling.columns * sum_bytes_);
  const double block = (std::ceil(steps(tiling) / splits) * step_cycles(tiling, together)) +
                       (result_bytes * tiling.slices * 2 / kSharedBytesPerCycle) +
                       (result_bytes / kL2BytesPerCycle);
  // A block waits for its first operands, and in each turn of its epilogue.
  const double turns = std::ceil(result_bytes / (2 * kPackBytes * tiling.threads()));
  const double turn = splits == 1 && form_.has_loads_for_each_row() ? kL2Latency : kStepCycles;
  const double waits = kLatency + kL2Latency + (turns * turn);
  const double time = (blocks * block) + (std::ceil(blocks / together) * waits);
  return splits == 1 ? time : time + kLaunchCycles + (blocks * result_bytes / kL2BytesPerCycle);
}

Expr blas_pays(const ProductForm& form, const Target& target, int64_t scratch_bytes) {
  const bool with_second_launch = scratch_bytes != 0;
  const auto [rate, speedup] = rates_of(form, target);
  const double saved = (1 + kNotOverlapped) * (1 - 1 / speedup) / rate;  // by each multiply-add
  const int64_t bytes = scratch_bytes + bytes_of(form.epilogue.back().dtype);
  const double detour = with_second_launch ? bytes / kMemoryBytesPerCycle : 0;
  // Its kernels take longer to start than ours, which know their sizes.
  const double fixed = (with_second_launch ? 1.25 : 0.25) * kLaunchCycles * target.multiprocessors;
  const Expr gain = max(extent_of(form.depth) - static_cast<int64_t>(detour / saved), 0);
  return is_less(static_cast<int64_t>(fixed / saved), count_of(form.results()) * gain);
}

}  // namespace tensmith::cuda
