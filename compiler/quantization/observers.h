// Turns what calibration has seen of a layer's input into the range of its codes.
#pragma once

#include <span>
#include <vector>

#include "passes/quantization/schemes.h"

namespace tensmith {

inline constexpr int64_t kHistogramBins = 2048;

// From the range of each channel.
Smoothing choose_smoothing(std::span<const Range> channels);
Range whole_range(std::span<const Range> channels, const Smoothing& smoothing);

// The part of `whole` whose codes give the least squared error. The counts are those of its equal
// bins, without the zeros, which any range holds exactly.
Range least_error_range(const Range& whole, std::span<const int64_t> counts);

}  // namespace tensmith
