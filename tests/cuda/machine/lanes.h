// Values of all the lanes of a warp.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "cuda/machine/code.h"

namespace tensmith::stand_in {

template <class T>
using Lanes = std::array<T, kLanes>;

// Loops over a table of bits vectorize better than those that shift.
constexpr Lanes<Mask> kLaneBits = [] {
  Lanes<Mask> bits{};
  for (uint32_t lane = 0; lane < kLanes; ++lane) bits[lane] = Mask{1} << lane;
  return bits;
}();

inline bool has_lane(Mask mask, uint32_t lane) { return (mask & kLaneBits[lane]) != 0; }
inline uint32_t first_lane(Mask mask) { return std::countr_zero(mask); }

template <class Test>
Mask lanes_where(Test test) {
  Mask mask = 0;
  for (uint32_t lane = 0; lane < kLanes; ++lane) mask |= kLaneBits[lane] & -Mask{test(lane)};
  return mask;
}

template <class Visit>
void for_each_lane(Mask mask, Visit visit) {
  if (mask == kAllLanes) {
    for (uint32_t lane = 0; lane < kLanes; ++lane) visit(lane);
    return;
  }
  for (; mask != 0; mask &= mask - 1) visit(first_lane(mask));
}

}  // namespace tensmith::stand_in
