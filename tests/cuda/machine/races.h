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

enum class Use : uint8_t {
  read,
  cached_read,  // ld.global.nc
  warp_read,    // whose bytes go to other lanes
  write,
  copy,  // a write whose bytes arrive later
  atomic
};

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

// What a launch has done to each byte of global memory. Warps run one after another, which would
// hide that two of them add to the same number, and ld.global.nc would see every write.
class GlobalHistory {
 public:
  std::optional<Race> record(const Lanes<uint64_t>& addresses, uint32_t bytes, Use use);

  // The running warp has reached a barrier or its end, so no other may read what it wrote.
  void end_turn();
  // The block may read all that it has written.
  void synchronize_block();
  // Anyone may read what the running warp can. Whether they wait for that is not checked.
  void fence();
  void end_block();

 private:
  static constexpr int kPageBits = 14;
  // A bit for each of 64 bytes.
  struct Marks {
    uint64_t written = 0;
    uint64_t cached = 0;
    uint64_t hidden = 0;  // from the running warp
  };
  using Page = std::array<Marks, (size_t{1} << kPageBits) / 64>;
  struct Write {
    Marks* marks;
    uint64_t bits;
  };

  void hide(size_t first_write, bool hides);

  std::unordered_map<uint64_t, Page> pages_;
  std::vector<Write> writes_;  // of the block
  size_t first_since_barrier_ = 0;
  size_t first_of_turn_ = 0;
};

}  // namespace tensmith::stand_in
