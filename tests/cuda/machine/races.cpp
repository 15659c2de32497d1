#include "cuda/machine/races.h"

#include <algorithm>
#include <span>
#include <utility>

namespace tensmith::stand_in {
namespace {

constexpr uint32_t kFieldBits = 6;
constexpr uint32_t kSeveral = kLanes;
constexpr uint32_t kTick = 1 << 2 * kFieldBits;
constexpr uint32_t kInFlight = -kTick;  // the time of a copy, later than every barrier

uint32_t who(uint32_t warp, uint32_t lane) { return warp << kFieldBits | lane; }
uint32_t warp_of(uint32_t stamp) { return stamp % kTick >> kFieldBits; }
uint32_t lane_of(uint32_t stamp) { return stamp % (1 << kFieldBits); }

std::string name_of(uint32_t stamp) {
  if (warp_of(stamp) == kSeveral) return "several warps";
  if (lane_of(stamp) == kSeveral) return "lanes of warp " + std::to_string(warp_of(stamp));
  return "thread " + std::to_string(warp_of(stamp) * kLanes + lane_of(stamp));
}

Race race_with(uint32_t stamp, const char* deed, const SharedAccess& access, uint32_t lane) {
  const std::string start = "a race in shared memory: " + name_of(stamp);
  if (stamp >= kInFlight)
    return {lane, start + " began a cp.async to these bytes and has not waited for it"};
  const char* barrier = warp_of(stamp) == access.warp ? "__syncwarp or barrier" : "barrier";
  return {lane, start + " " + deed + " these bytes, with no " + barrier + " since"};
}

template <int kCount>
uint32_t latest_of(const uint32_t* stamps, const Lanes<uint32_t>& offsets, int size) {
  std::array<uint32_t, kCount> latest{};
  for (uint32_t offset : offsets) {
    const uint32_t* first = stamps + (offset >> size);
    for (int index = 0; index < kCount; ++index)
      latest[index] = std::max(latest[index], first[index]);
  }
  return std::ranges::max(latest);
}

}  // namespace

SharedHistory::Table& SharedHistory::table(Kind kind, uint32_t bytes) {
  Table& found = tables_[kind][std::countr_zero(bytes)];
  if (found.stamps.empty()) found.stamps.resize(bytes_ / bytes + 1);
  found.latest = now_;
  return found;
}

// When time runs out, the past is forgotten.
void SharedHistory::tick() {
  now_ += kTick;
  if (now_ < kInFlight) return;
  for (auto& tables : tables_) {
    for (Table& table : tables) {
      table.latest = 0;
      std::ranges::replace_if(table.stamps, [](Stamp stamp) { return stamp < kInFlight; }, 0);
    }
  }
  now_ = block_met_ = kTick;
  warp_met_ = {};
  lanes_met_.clear();
}

void SharedHistory::synchronize_block() {
  tick();
  block_met_ = now_;
}

void SharedHistory::synchronize_warp(uint32_t warp) {
  tick();
  warp_met_[warp] = now_;
}

void SharedHistory::synchronize_lanes(uint32_t warp, Mask lanes, const Lanes<Mask>& members) {
  tick();
  lanes_met_.resize(kLanes * kLanes);
  for_each_lane(lanes, [&](uint32_t lane) {
    Lanes<Stamp>& met = lanes_met_[warp * kLanes + lane];
    for_each_lane(members[lane], [&](uint32_t other) { met[other] = now_; });
  });
}

bool SharedHistory::is_ordered(Stamp earlier, uint32_t warp, uint32_t lane) const {
  if (earlier < block_met_) return true;
  if (earlier >= kInFlight || warp_of(earlier) != warp) return false;
  if (earlier < warp_met_[warp]) return true;
  if (lane == kSeveral) return false;
  const uint32_t other = lane_of(earlier);
  if (other == lane) return true;
  // Which lanes "several" were is not known, so any meeting of this lane counts.
  return !lanes_met_.empty() &&
         earlier < lanes_met_[warp * kLanes + lane][other == kSeveral ? lane : other];
}

std::optional<Race> SharedHistory::check(const SharedAccess& access, Use use, Kind kind,
                                         int size) const {
  constexpr std::array kDeeds{"read", "wrote", "atomically changed"};
  constexpr std::array kLatest{latest_of<1>, latest_of<2>, latest_of<4>, latest_of<8>,
                               latest_of<16>};
  const Stamp* stamps = tables_[kind][size].stamps.data();
  const uint32_t count = std::max(access.bytes >> size, 1U);
  if (kLatest[std::countr_zero(count)](stamps, access.offsets, size) < block_met_) return {};
  for (Mask lanes = access.lanes; lanes != 0; lanes &= lanes - 1) {
    const uint32_t lane = first_lane(lanes);
    for (uint32_t index = 0; index < count; ++index) {
      const Stamp stamp = stamps[(access.offsets[lane] >> size) + index];
      if (!is_ordered(stamp, access.warp, use == Use::warp_read ? kSeveral : lane)) {
        return race_with(stamp, kDeeds[kind], access, lane);
      }
    }
  }
  return {};
}

void SharedHistory::note_reads(const SharedAccess& access, Use use) {
  Stamp* stamps = table(use == Use::atomic ? kAtomics : kReads, access.bytes).stamps.data();
  const int size = std::countr_zero(access.bytes);
  const uint32_t warp = access.warp;
  const Stamp block_met = block_met_, warp_met = warp_met_[warp], now = now_;
  const Stamp lanes = now | who(warp, kSeveral), warps = now | who(kSeveral, kSeveral);
  if (use == Use::warp_read) {
    for (uint32_t offset : access.offsets) {
      Stamp& stamp = stamps[offset >> size];
      stamp = stamp >= block_met && warp_of(stamp) != warp ? warps : lanes;
    }
    return;
  }
  for_each_lane(access.lanes, [&](uint32_t lane) {
    Stamp& stamp = stamps[access.offsets[lane] >> size];
    const Stamp own = now | who(warp, lane);
    if (stamp == warps || stamp == lanes) return;
    if (stamp < block_met) {
      stamp = own;
    } else if (warp_of(stamp) != warp) {
      stamp = warps;
    } else {
      stamp = stamp < warp_met || lane_of(stamp) == lane ? own : lanes;
    }
  });
}

// Checks the writes of the same size too, among which are those of the other lanes.
std::optional<Race> SharedHistory::note_writes(const SharedAccess& access, Use use) {
  Table& writes = table(kWrites, access.bytes);
  const int size = std::countr_zero(access.bytes);
  const Stamp time = use == Use::copy ? kInFlight : now_;
  if (use == Use::copy) writes.in_flight += std::popcount(access.lanes);
  Stamp* stamps = writes.stamps.data();
  const Stamp block_met = block_met_, own = time | who(access.warp, 0);
  const Mask lanes = access.lanes;
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    if (!has_lane(lanes, lane)) continue;
    Stamp& stamp = stamps[access.offsets[lane] >> size];
    if (stamp >= block_met && !is_ordered(stamp, access.warp, lane)) [[unlikely]] {
      return race_with(stamp, "wrote", access, lane);
    }
    stamp = own + lane;
  }
  return {};
}

std::optional<Race> SharedHistory::record(const SharedAccess& access, Use use) {
  const bool writes = use == Use::write || use == Use::copy;
  const Kind own = writes ? kWrites : use == Use::atomic ? kAtomics : kReads;
  for (Kind kind : {kWrites, kReads, kAtomics}) {
    for (int size = 0; size < kSizes; ++size) {
      const Table& other = tables_[kind][size];
      if (other.latest < block_met_ && other.in_flight == 0) continue;
      if (kind == own && (!writes || access.bytes == 1U << size)) continue;
      if (std::optional<Race> race = check(access, use, kind, size)) return race;
    }
  }
  if (writes) return note_writes(access, use);
  note_reads(access, use);
  return {};
}

void SharedHistory::land(const SharedAccess& copy, Mask lanes) {
  Table& writes = table(kWrites, copy.bytes);
  const int size = std::countr_zero(copy.bytes);
  writes.in_flight -= std::popcount(lanes);
  Stamp* stamps = writes.stamps.data();
  const Stamp own = now_ | who(copy.warp, 0);
  for_each_lane(lanes, [&](uint32_t lane) { stamps[copy.offsets[lane] >> size] = own + lane; });
}

std::optional<Race> GlobalHistory::record(const Lanes<uint64_t>& addresses, uint32_t bytes,
                                          Use use) {
  const uint64_t ones = (uint64_t{1} << bytes) - 1;
  uint64_t number = 0;
  Page* page = nullptr;
  for (uint32_t lane = 0, end = 0; lane < kLanes; lane = end) {
    const uint64_t address = addresses[lane];
    if (address >> kPageBits != number) {
      number = address >> kPageBits;
      page = use != Use::read || pages_.contains(number) ? &pages_[number] : nullptr;
    }
    uint64_t bits = 0;
    for (; end < kLanes && addresses[end] / 64 == address / 64; ++end)
      bits |= ones << addresses[end] % 64;
    if (page == nullptr) continue;
    Marks& marks = (*page)[address / 64 % page->size()];
    const uint64_t clash = bits & (use == Use::read          ? marks.hidden
                                   : use == Use::cached_read ? marks.written
                                                             : marks.cached);
    if (clash != 0) {
      while ((ones << addresses[lane] % 64 & clash) == 0) ++lane;
      return Race{lane,
                  use == Use::read
                      ? "another warp wrote these bytes, with no barrier or fence since"
                      : "the launch both writes these bytes and reads them with ld.global.nc"};
    }
    if (use != Use::read) (use == Use::cached_read ? marks.cached : marks.written) |= bits;
    if (use == Use::write) writes_.push_back({&marks, bits});
  }
  return {};
}

void GlobalHistory::hide(size_t first_write, bool hides) {
  for (const auto [marks, bits] : std::span(writes_).subspan(first_write)) {
    marks->hidden = hides ? marks->hidden | bits : marks->hidden & ~bits;
  }
}

void GlobalHistory::end_turn() { hide(std::exchange(first_of_turn_, writes_.size()), true); }

void GlobalHistory::synchronize_block() {
  hide(std::exchange(first_since_barrier_, writes_.size()), false);
}

void GlobalHistory::fence() {
  writes_.erase(writes_.begin() + first_of_turn_, writes_.end());
  writes_.erase(writes_.begin(), writes_.begin() + first_since_barrier_);
  first_since_barrier_ = 0;
  first_of_turn_ = writes_.size();
}

void GlobalHistory::end_block() {
  hide(0, true);
  writes_.clear();
  first_since_barrier_ = first_of_turn_ = 0;
}

}  // namespace tensmith::stand_in
