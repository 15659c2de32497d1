// Times are in cycles of one multiprocessor. The figures come from NVIDIA's descriptions of the
// A100 and the H100, and from published measurements of them; none was measured with this code.
#include "codegen/cuda/product_tiling.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "codegen/cuda/scalar.h"
#include "ir/error.h"

namespace tensmith::cuda {
namespace {

constexpr double kSharedBytesPerCycle = 128;
constexpr double kL2BytesPerCycle = 32;      // a multiprocessor's share, when all of them read
constexpr double kMemoryBytesPerCycle = 12;  // likewise
constexpr double kSectorBytes = 32;
constexpr double kLatency = 700;           // of device memory
constexpr double kLaunchCycles = 4000;     // of a short kernel that waits for another
constexpr double kStepCycles = 120;        // a barrier, and the first loads from shared memory
constexpr double kCopyCycles = 2;          // of a warp's cp.async, with its address and its guard
constexpr double kRegisterCopyCycles = 8;  // of a load and a store in its place
constexpr double kNotOverlapped = 0.25;    // the part of the lesser costs that adds to the greatest
constexpr int64_t kRegisterFile = 64 << 10;
constexpr int64_t kOtherRegisters = 80;  // of a thread, beside its sums: fragments and addresses
constexpr int64_t kBusyWarps = 8;        // two for each scheduler, to fill each other's waits

// With the latency above, a block needs some 32 KB under way. Two blocks fit an A100's 164 KB.
constexpr int64_t kPipelineBytes = 72 << 10;
constexpr int64_t kLeastStages = 3;
constexpr int64_t kMostStages = 4;
// Each has a pointer and a guard in registers.
constexpr int64_t kMostCopies = 8;
// Sizes that are open get middling tiles, as the depth is split at run time where they are few.
constexpr int64_t kOpenSize = 1024;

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

double likely(const Expr& counter, int64_t least = kOpenSize) {
  const Expr size = extent_of(counter);
  return static_cast<double>(std::clamp(std::max(sample_value(size), least),
                                        std::max<int64_t>(size.bounds().low, 1),
                                        std::max<int64_t>(size.bounds().high, 1)));
}

class Chooser {
 public:
  Chooser(const ProductForm& form, const Target& target)
      : form_(form),
        target_(target),
        bytes_(bytes_of(form.tile_type)),
        sum_bytes_(bytes_of(form.sum_type())),
        batch_(likely(form.batch, 1)),
        rows_(likely(form.left.place)),
        columns_(likely(form.right.place)),
        depth_(likely(form.depth)) {}

  ProductTiling choose() {
    // The sums of a thread stay within 128 registers on tensor cores, and 64 otherwise.
    const int64_t most_sums = (form_.on_tensor_cores ? 512 : 256) * kWarpThreads / sum_bytes_;
    const int64_t least = form_.on_tensor_cores ? 16 : 8;
    for (int64_t rows = least; rows <= 64; rows *= 2) {
      for (int64_t columns = least; columns <= 64 && rows * columns <= most_sums; columns *= 2) {
        // Eight warps leave a thread 128 registers, if two blocks are to fit.
        consider_warps(rows, columns, 4);
        if (rows * columns * sum_bytes_ <= 128 * kWarpThreads) consider_warps(rows, columns, 8);
      }
    }
    if (best_.rows == 0) bug("no tile suits a product");
    if (!(count() * extent_of(form_.depth)).is_constant()) best_.splits = splits_at_run_time(best_);
    return best_;
  }

 private:
  Expr count() const { return product(extents_of(form_.results())); }

  void consider_warps(int64_t warp_rows, int64_t warp_columns, int64_t warps) {
    for (int64_t down = 1; down <= warps; down *= 2) {
      for (int64_t across = 1; down * across <= warps; across *= 2) {
        for (int64_t line = 32; line <= 512; line *= 2) {
          consider({.rows = down * warp_rows,
                    .columns = across * warp_columns,
                    .depth = line / bytes_,
                    .warp_rows = warp_rows,
                    .warp_columns = warp_columns,
                    .slices = warps / (down * across)});
        }
      }
    }
  }

  void consider(ProductTiling tiling) {
    const int64_t least_depth_bytes = form_.on_tensor_cores ? 2 * kPackBytes : kPackBytes;
    const int64_t stage_bytes = (tiling.rows + tiling.columns) * tiling.depth * bytes_;
    if (tiling.depth * bytes_ < tiling.slices * least_depth_bytes ||
        stage_bytes * kLeastStages > kPipelineBytes || !has_few_copies(tiling) ||
        tiling.columns > tiling.threads()) {
      return;
    }
    const int64_t most_steps =
        std::max<int64_t>(ceil_div(extent_of(form_.depth), tiling.depth).bounds().high, 1);
    const int64_t slots = std::min({kPipelineBytes / stage_bytes, kMostStages, most_steps});
    tiling.stages = slots == most_steps ? slots + 1 : slots;
    tiling.shared_bytes =
        std::max(slots * stage_bytes, tiling.rows * tiling.columns * tiling.slices * sum_bytes_);
    if (tiling.shared_bytes > std::min(kPipelineBytes, target_.shared_bytes)) return;

    const double fill = target_.multiprocessors / tiles(tiling);
    for (const double splits : {1.0, std::floor(fill), std::floor(2 * fill)}) {
      if (splits < 1) continue;
      const double each = std::ceil(steps(tiling) / splits);
      const double needed = std::ceil(steps(tiling) / each);
      tiling.splits = static_cast<int64_t>(needed);
      if (const double time = cycles(tiling, needed); time < best_cycles_) {
        best_cycles_ = time;
        best_ = tiling;
      }
    }
  }

  bool has_few_copies(const ProductTiling& tiling) const {
    const auto suits = [&](const ProductOperand& operand, int64_t places) {
      return !operand.is_copied ||
             places * tiling.depth <= kMostCopies * operand.run * tiling.threads();
    };
    return suits(form_.left, tiling.rows) && suits(form_.right, tiling.columns);
  }

  double steps(const ProductTiling& tiling) const { return std::ceil(depth_ / tiling.depth); }
  double tiles(const ProductTiling& tiling) const {
    return batch_ * std::ceil(rows_ / tiling.rows) * std::ceil(columns_ / tiling.columns);
  }

  // How many blocks a multiprocessor holds.
  double residents(const ProductTiling& tiling) const {
    const int64_t sums = tiling.warp_rows * tiling.warp_columns * sum_bytes_ / (4 * kWarpThreads);
    return static_cast<double>(
        std::min(2 * kPipelineBytes / tiling.shared_bytes,
                 kRegisterFile / ((sums + kOtherRegisters) * tiling.threads())));
  }

  // For how long a step keeps the multiprocessor busy, with so many blocks on it.
  double step_cycles(const ProductTiling& tiling, double blocks) const {
    const auto volume = static_cast<double>(tiling.rows * tiling.columns * tiling.depth);
    const double math = volume / rates_of(form_, target_).multiply_adds;
    // A load of 16 bytes a thread takes two passes, however many threads share its addresses.
    const double per_sum = form_.on_tensor_cores
                               ? 1.0 / tiling.warp_rows + 1.0 / tiling.warp_columns
                               : 2.0 / tiling.warp_rows + 4.0 / tiling.warp_columns;
    double shared = volume * per_sum * bytes_ / kSharedBytesPerCycle;
    double cache = 0;
    double waits = kStepCycles;
    for (const auto& [operand, places] :
         {std::pair(&form_.left, tiling.rows), std::pair(&form_.right, tiling.columns)}) {
      const auto elements = static_cast<double>(places * tiling.depth);
      const auto line =
          static_cast<double>((operand->along_depth ? tiling.depth : places) * bytes_);
      // A request for each line, however short, costs about as much as another sector.
      cache +=
          elements * bytes_ * (1 + kSectorBytes / std::min(line, 128.0)) / 1.25 / kL2BytesPerCycle;
      shared += elements / (operand->run * kWarpThreads) *
                (operand->is_copied ? kCopyCycles : kRegisterCopyCycles);
      if (!operand->is_copied) waits += kLatency / 2;
    }
    const double most = std::max({math, shared, cache});
    const bool is_busy = blocks * tiling.threads() >= kBusyWarps * kWarpThreads;
    const double busy =
        most + (kNotOverlapped * (is_busy ? 1 : 2) * (math + shared + cache - most));
    return std::max(busy + (waits / blocks), kLatency / (tiling.stages - 1) / blocks);
  }

  double cycles(const ProductTiling& tiling, double splits) const {
    const double blocks = std::ceil(tiles(tiling) * splits / target_.multiprocessors);
    const double together = std::min(blocks, residents(tiling));
    const auto result_bytes = static_cast<double>(tiling.rows * tiling.columns * sum_bytes_);
    const double block = (std::ceil(steps(tiling) / splits) * step_cycles(tiling, together)) +
                         (result_bytes * tiling.slices * 2 / kSharedBytesPerCycle) +
                         (result_bytes / kL2BytesPerCycle);
    // The first operands and those of the epilogue are waited for.
    const double time = (blocks * block) + (std::ceil(blocks / together) * 2 * kLatency);
    if (splits == 1) return time;
    return time + kLaunchCycles + (blocks * result_bytes / kL2BytesPerCycle);
  }

  // As many as fill the multiprocessors, where the steps take much longer than a launch.
  Expr splits_at_run_time(const ProductTiling& tiling) const {
    const auto launch_steps =
        static_cast<int64_t>(std::ceil(kLaunchCycles / step_cycles(tiling, 1)));
    const Expr steps = ceil_div(extent_of(form_.depth), tiling.depth);
    const Expr tiles = extent_of(form_.batch) * ceil_div(extent_of(form_.left.place), tiling.rows) *
                       ceil_div(extent_of(form_.right.place), tiling.columns);
    const Expr most = floor_div(steps, std::max<int64_t>(launch_steps / 2, 1));
    const Expr splits = min(floor_div(target_.multiprocessors, max(tiles, 1)), most);
    return max(splits * is_less(2 * launch_steps, steps), 1);
  }

  const ProductForm& form_;
  const Target& target_;
  int64_t bytes_, sum_bytes_;
  double batch_, rows_, columns_, depth_;
  ProductTiling best_;
  double best_cycles_ = std::numeric_limits<double>::infinity();
};

}  // namespace

ProductTiling choose_tiling(const ProductForm& form, const Target& target) {
  return Chooser(form, target).choose();
}

Expr blas_pays(const ProductForm& form, const Target& target, bool with_second_launch) {
  const auto [rate, speedup] = rates_of(form, target);
  const double saved = (1 - 1 / speedup) / rate;  // by each multiply-add
  const double detour =
      with_second_launch ? 2 * bytes_of(form.sum_type()) / kMemoryBytesPerCycle : 0;
  // Its kernels take longer to start than ours, which know their sizes.
  const double fixed = (with_second_launch ? 1.25 : 0.25) * kLaunchCycles * target.multiprocessors;
  const Expr gain = max(extent_of(form.depth) - static_cast<int64_t>(detour / saved), 0);
  return is_less(static_cast<int64_t>(fixed / saved), product(extents_of(form.results())) * gain);
}

}  // namespace tensmith::cuda
