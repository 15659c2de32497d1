#include "cuda/machine/costs.h"

#include <algorithm>

namespace tensmith::stand_in {
namespace {

constexpr uint32_t kSectorBytes = 32;
constexpr uint32_t kBanks = 32;
constexpr uint32_t kBankBytes = 4;

// In a pass each bank serves one word, to any number of lanes. An aligned access of several words
// meets another in all of its banks or in none, so its first word stands for it.
uint32_t passes_of(const SharedAccess& access, Mask lanes) {
  std::array<Lanes<uint32_t>, kBanks> words;
  std::array<uint32_t, kBanks> depths{};
  for_each_lane(lanes, [&](uint32_t lane) {
    const uint32_t word = access.offsets[lane] / kBankBytes, bank = word % kBanks;
    const auto end = words[bank].begin() + depths[bank];
    if (std::find(words[bank].begin(), end, word) == end) words[bank][depths[bank]++] = word;
  });
  return std::ranges::max(depths);
}

// Twice as many lanes are served together when each shares its address with its neighbour, or each
// with the next but one.
bool is_paired(const SharedAccess& access) {
  const auto all_share = [&](uint32_t distance) {
    const Mask differing = lanes_where([&](uint32_t lane) {
      return has_lane(access.lanes, lane ^ distance) &&
             access.offsets[lane] != access.offsets[lane ^ distance];
    });
    return (differing & access.lanes) == 0;
  };
  return all_share(1) || all_share(2);
}

}  // namespace

void count_global(Lanes<uint64_t> addresses, uint32_t bytes, Counts& counts) {
  std::ranges::sort(addresses);
  ++counts.global_requests;
  uint64_t last = 0;
  for (uint64_t address : addresses) {
    counts.global_bytes += address != last ? bytes : 0;
    counts.global_sectors += address / kSectorBytes != last / kSectorBytes;
    last = address;
  }
}

// Accesses of 8 bytes are served by half warps, and those of 16 by quarters.
void count_shared(const SharedAccess& access, Use use, Counts& counts) {
  const uint32_t phase = kBanks * kBankBytes / std::max(access.bytes, kBankBytes);
  const auto lanes_from = [&](uint32_t first, uint32_t count) {
    return access.lanes & kAllLanes >> (kLanes - count) << first;
  };
  const uint32_t together =
      phase < kLanes && use == Use::read && is_paired(access) ? 2 * phase : phase;
  uint32_t needed = 0, passes = 0;
  for (uint32_t first = 0; first < kLanes; first += phase) needed += lanes_from(first, phase) != 0;
  for (uint32_t first = 0; first < kLanes; first += together)
    passes += passes_of(access, lanes_from(first, together));
  ++counts.shared_requests;
  counts.bank_conflicts += std::max(passes, needed) - needed;
}

}  // namespace tensmith::stand_in
