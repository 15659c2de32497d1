// Finds races from a record of accesses, so that they show whichever thread happens to run first.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "cuda/machine/lanes.h"

namespace tensmith::stand_in {

// A copy is a write whose bytes arrive later. A warp's read is one whose bytes go to other lanes.
enum class Use : uint8_t { read, warp_read, write, copy, atomic };

// Aligned and within bounds. Lanes that take no part repeat the offset of one that does.
struct SharedAccess {
  Lanes<uint32_t> offsets;
  Mask lanes;
  uint32_t bytes;
  uint32_t warp;
};

struct Race {
  uint32_t lane;
  std::string what;
};

// Who last used each piece of a block's shared memory, and when. Time passes at barriers only.
class SharedHistory {
 public:
  SharedHistory() = default;
  explicit SharedHistory(size_t bytes) : bytes_(bytes) {}

  std::optional<Race> record(const SharedAccess& access, Use use);
  // Makes a copy a write of this moment.
  void land(const SharedAccess& copy, Mask lanes);
  void synchronize_block();
  // Each of `lanes` meets its `members`.
  void synchronize_lanes(uint32_t warp, Mask lanes, const Lanes<Mask>& members);
  void synchronize_warp(uint32_t warp);

 private:
  // A time, a warp and a lane, from the high bits down. The warp or the lane may be "several".
  using Stamp = uint32_t;
  enum Kind : uint8_t { kReads, kWrites, kAtomics, kKinds };
  static constexpr int kSizes = 5;  // 1 to 16 bytes

  // Accesses of one kind and size, with a stamp for each piece of that size.
  struct Table {
    std::vector<Stamp> stamps;
    Stamp latest = 0;
    size_t in_flight = 0;
  };

  Table& table(Kind kind, uint32_t bytes);
  void tick();
  bool is_ordered(Stamp earlier, uint32_t warp, uint32_t lane) const;
  std::optional<Race> check(const SharedAccess& access, Use use, Kind kind, int size) const;
  void note_reads(const SharedAccess& access, Use use);
  std::optional<Race> note_writes(const SharedAccess& access, Use use);

  size_t bytes_ = 0;
  std::array<std::array<Table, kSizes>, kKinds> tables_;
  Stamp now_ = 0;
  Stamp block_met_ = 0;
  std::array<Stamp, kLanes> warp_met_{};
  std::vector<Lanes<Stamp>> lanes_met_;  // for each thread, once part of a warp has met
};

// The bytes of global memory that a launch has written, and those that it has read through the
// read-only cache, which no write updates.
class GlobalHistory {
 public:
  // Returns a lane whose bytes the launch has now used in both ways.
  std::optional<uint32_t> record(const Lanes<uint64_t>& addresses, uint32_t bytes, bool is_write);

 private:
  static constexpr int kPageBits = 16;
  using Bits = std::array<uint64_t, (size_t{1} << kPageBits) / 64>;
  using Page = std::array<Bits, 2>;

  std::unordered_map<uint64_t, Page> pages_;
};

}  // namespace tensmith::stand_in
