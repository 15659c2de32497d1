#include "codegen/cuda/routines/fourier_kernel.h"

#include <algorithm>
#include <bit>

#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/point_launch.h"

namespace tensmith::cuda {
namespace {

// A pass takes as many steps for each point as its radix, and its rounding error grows with that.
constexpr int64_t kLargestRadix = 13;
constexpr int kRadixBits = 4;
// Shared memory holds the rows of a block twice.
constexpr int64_t kRowBytes = 32 << 10;
constexpr int64_t kPointsOfBlock = int64_t{4} * kBlockThreads;

// The length of a transform, and its passes.
struct Factors {
  Expr least;  // the size itself, unless that is the power of two at or above this
  Expr most;
  uint64_t radices = 0;  // as `FourierPass` in device/fourier.cuh takes them
  Expr passes;
};

std::optional<Factors> small_factors_of(const Expr& size) {
  if (!size.is_constant()) return std::nullopt;
  Factors factors{.least = size, .most = size};
  int passes = 0;
  for (int64_t rest = size.constant(); rest > 1; ++passes) {
    int64_t radix = kLargestRadix;
    while (rest % radix != 0) --radix;
    if (radix == 1 || passes * kRadixBits == 64) return std::nullopt;
    factors.radices |= static_cast<uint64_t>(radix) << (passes * kRadixBits);
    rest /= radix;
  }
  factors.passes = passes;
  return factors;
}

Factors power_of_two_from(const Expr& least) {
  constexpr uint64_t kEights = 0x8888888888888888;
  if (!least.is_constant()) return {least, 2 * least, kEights, steps_to_reach(1, 8, least)};
  const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(least.constant()));
  return {size, size, kEights, steps_to_reach(1, 8, size)};
}

class FourierEmitter {
 public:
  FourierEmitter(Emission& emission, const RoutineCall& call)
      : emission_(emission),
        integers_(call.integers),
        dtype_(emission.kernel().buffers[0].dtype),
        length_(integers_[5]),
        rows_(integers_[4] * integers_[6]) {}

  void emit() {
    if (rows_ == 0 || provably_less_equal(length_, 0)) return;
    const std::optional<Factors> direct = small_factors_of(length_);
    factors_ = direct ? *direct : power_of_two_from(max(2 * length_ - 1, 1));
    const Expr rows = direct ? rows_ : rows_ + 1;
    spare_ = add_rows(2 * rows * (1 - fits_block()));
    if (direct) return transform(rows, "data");
    const int spectra = add_rows(rows);
    const auto chirped = [&](const char* is_first) {
      return concat("ChirpedRows<Rows, ", is_first,
                    ">{data, rows, size, reinterpret_cast<Complex<T>*>(b", spectra, ")}");
    };
    transform(rows, chirped("true"));
    transform(rows_, chirped("false"));
  }

 private:
  int64_t longest_in_block() const { return kRowBytes / (2 * bytes_of(dtype_)); }
  Expr fits_block() const { return is_less(factors_.least, longest_in_block() + 1); }

  int add_rows(const Expr& rows) { return emission_.add_scratch(dtype_, 2 * rows * factors_.most); }

  void begin(Writer& out) const {
    out.line("using T = ", value_type(dtype_), ";");
    out.line("using Rows = FourierRows<T, ", out.index(integers_[1]), ", ", out.index(integers_[2]),
             ">;");
    out.line("const Rows data{b0, b1, ", out.index(length_), ", ", out.index(integers_[6]), ", ",
             out.index(integers_[3]), "};");
    const std::string least = out.index(factors_.least);
    out.line(
        "const i64 rows = ", out.index(rows_), ", size = ",
        factors_.least == factors_.most ? least : concat("1LL << (64 - __clzll(", least, " - 1))"),
        ";");
  }

  // `data` reads and writes the rows.
  void transform(const Expr& rows, const std::string& data) {
    const Expr applies = min(min(rows_, length_), 1);
    const Expr together = max(floor_div(kPointsOfBlock, factors_.most), 1);
    const int64_t points =
        std::clamp(factors_.most.bounds().high, kPointsOfBlock, longest_in_block());
    const Grid by_blocks{.blocks = ceil_div(rows, together),
                         .threads = kBlockThreads,
                         .shared_bytes = 2 * points * 2 * bytes_of(dtype_),
                         .resident_blocks = kResidentBlocks,
                         .turns = min(applies, fits_block())};
    emission_.launch(by_blocks, [&](Writer& out) {
      begin(out);
      out.line("transform_in_block<T>(", data, ", ", out.index(rows), ", size, ", factors_.radices,
               "ULL, ", out.index(together), ");");
    });
    const Grid by_turns{.blocks = ceil_div(rows * factors_.most, kBlockThreads),
                        .threads = kBlockThreads,
                        .resident_blocks = kResidentBlocks,
                        .turns = select(min(applies, 1 - fits_block()), factors_.passes, 0)};
    emission_.launch(by_turns, [&](Writer& out) {
      begin(out);
      out.line("transform_in_turns<T, ", index_type(2 * factors_.most), ">(", data, ", ",
               out.index(rows), ", size, ", factors_.radices,
               "ULL, turn, reinterpret_cast<Complex<T>*>(b", spare_, "));");
    });
  }

  Emission& emission_;
  const Exprs& integers_;  // those of `Problem` in runtime/routines/fft.cpp
  DType dtype_;
  Expr length_, rows_;
  Factors factors_;
  int spare_ = 0;
};

}  // namespace

void emit_fourier_transform(Emission& emission, const RoutineCall& call) {
  FourierEmitter(emission, call).emit();
}

}  // namespace tensmith::cuda
