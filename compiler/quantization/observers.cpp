#include "compiler/quantization/observers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace tensmith {
namespace {

// The weights take on this share of a channel's excess, in bits, and lose as much precision.
constexpr double kSmoothingShare = 0.5;
// So a weight beside a smoothed one keeps 3 of its 7 bits at least.
constexpr int kMostSmoothing = 4;
constexpr double kCodeSteps = 255;

float magnitude(const Range& range) { return std::max(-range.low, range.high); }

// For each number of bins that are cut off at the start, the squared error of clipping them.
std::vector<double> clipping_errors(auto counts, const auto& end) {
  std::vector<double> errors = {0};
  double clipped = 0;
  double distances = 0;
  for (; counts != end; ++counts) {
    // The earlier values move a bin further, and this bin's are evenly spread.
    const auto count = static_cast<double>(*counts);
    errors.push_back(errors.back() + 2 * distances + clipped + count / 3);
    distances += clipped + count / 2;
    clipped += count;
  }
  return errors;
}

}  // namespace

Smoothing choose_smoothing(std::span<const Range> channels) {
  std::vector<float> sizes;
  for (const Range& channel : channels) {
    if (magnitude(channel) > 0) sizes.push_back(magnitude(channel));
  }
  if (sizes.empty()) return {};
  const auto median = sizes.begin() + std::ssize(sizes) / 2;
  std::ranges::nth_element(sizes, median);
  Smoothing powers;
  for (const Range& channel : channels) {
    const double excess = std::log2(std::max(double{magnitude(channel)} / *median, 1.0));
    powers.push_back(std::min<int64_t>(std::lround(excess * kSmoothingShare), kMostSmoothing));
  }
  return std::ranges::max(powers) == 0 ? Smoothing() : powers;
}

Range whole_range(std::span<const Range> channels, const Smoothing& smoothing) {
  Range whole;
  for (size_t i = 0; i < channels.size(); ++i) {
    const int power = smoothing.empty() ? 0 : smoothing[i];
    whole.low = std::min(whole.low, std::ldexp(channels[i].low, -power));
    whole.high = std::max(whole.high, std::ldexp(channels[i].high, -power));
  }
  return whole;
}

Range least_error_range(const Range& whole, std::span<const int64_t> counts) {
  const int64_t bins = std::ssize(counts);
  const double width = (double{whole.high} - whole.low) / bins;
  const double zero = -whole.low / width;
  const std::vector<double> below = clipping_errors(counts.begin(), counts.end());
  const std::vector<double> above = clipping_errors(counts.rbegin(), counts.rend());
  const auto total = static_cast<double>(std::reduce(counts.begin(), counts.end()));
  Range best = whole;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t first = 0; first <= zero; ++first) {
    for (int64_t end = bins; end >= zero && end > first; --end) {
      const double step = (end - first) / kCodeSteps;
      const double error = below[first] + above[bins - end] + total * step * step / 12;
      if (error >= least) continue;
      least = error;
      best = {std::min(static_cast<float>(whole.low + first * width), 0.0F),
              std::max(static_cast<float>(whole.high - (bins - end) * width), 0.0F)};
    }
  }
  return best;
}

}  // namespace tensmith
