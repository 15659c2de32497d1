#include "cuda/machine/locate.h"

#include <algorithm>
#include <sstream>

#include "cuda/machine/costs.h"

namespace tensmith::stand_in {
namespace {

class Locator {
 public:
  Locator(const Instruction& step, Warp& warp, const Access& access)
      : step_(step), warp_(warp), launch_(*warp.launch), access_(access) {}

  // A is the type of the space's addresses.
  template <class A>
  Lanes<A> addresses() const {
    Lanes<A> found;
    A offset = access_.details.number;
    if (access_.is_generic && access_.details.space == Space::local) offset -= A(kLocalWindow);
    const auto add_to = [&](const auto& bases) {
      for (uint32_t lane = 0; lane < kLanes; ++lane) found[lane] = A(bases[lane]) + offset;
    };
    access_.details.wide_address ? add_to(warp_.row<uint64_t>(access_.base))
                                 : add_to(warp_.row(access_.base));
    const A first = found[first_lane(access_.lanes)];
    for_each_lane(~access_.lanes, [&](uint32_t lane) { found[lane] = first; });
    A all = 0;
    for (A address : found) all |= address;
    if ((all & (access_.bytes - 1)) != 0) {
      for_each_lane(access_.lanes, [&](uint32_t lane) {
        if (found[lane] % access_.bytes == 0) return;
        fail(Violation::Kind::misaligned_address, lane, found[lane], "is misaligned");
      });
    }
    return found;
  }

  void in_global(Places& places) const {
    const Lanes<uint64_t> all = addresses<uint64_t>();
    // Nearly always the lanes are close together, in one allocation.
    int32_t least = 0, greatest = 0;
    uint64_t far = 0;
    for (uint64_t address : all) {
      least = std::min(least, int32_t(address - all[0]));
      greatest = std::max(greatest, int32_t(address - all[0]));
      far |= (address - all[0] + (uint64_t{1} << 31)) >> 32;
    }
    const uint64_t start = all[0] + least;
    const uint32_t used = access_.bytes - access_.details.unused_bytes;
    if (std::byte* bytes = launch_.memory.find(start, int64_t{greatest} - least + used);
        bytes && far == 0) {
      for (uint32_t lane = 0; lane < kLanes; ++lane) places[lane] = bytes + (all[lane] - start);
    } else {
      for (uint32_t lane = 0; lane < kLanes; ++lane) {
        places[lane] = launch_.memory.find(all[lane], used);
        if (places[lane] == nullptr) fail_in_global(lane, all[lane]);
      }
    }
    if (const std::optional<Race> race =
            launch_.global_history.record(all, access_.bytes, access_.use)) {
      fail(Violation::Kind::race, race->lane, all[race->lane],
           "is a race in global memory: " + race->what);
    }
    if (launch_.counts != nullptr) count_global(all, access_.bytes, *launch_.counts);
  }

  SharedAccess in_shared() const {
    SharedAccess shared{offsets_in(launch_.shared_regions, addresses<uint32_t>(), "shared"),
                        access_.lanes, access_.bytes, warp_.index};
    if (const std::optional<Race> race = launch_.shared_history.record(shared, access_.use)) {
      warp_.fail(Violation::Kind::race, step_.line, race->lane, race->what);
    }
    if (launch_.counts != nullptr) count_shared(shared, access_.use, *launch_.counts);
    return shared;
  }

  void in_local(Places& places) const {
    const Lanes<uint64_t> offsets =
        offsets_in(launch_.local_regions, addresses<uint64_t>(), "local");
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      const uint32_t thread = warp_.index * kLanes + taking_part(lane);
      places[lane] = &launch_.local[thread * launch_.local_bytes + offsets[lane]];
    }
    if (launch_.counts != nullptr) ++launch_.counts->local_accesses;
  }

  void in_parameters(Places& places) const {
    const Lanes<uint64_t> all = addresses<uint64_t>();
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      if (!Region{.bytes = launch_.code.parameter_bytes}.holds(all[lane], access_.bytes)) {
        fail(Violation::Kind::illegal_address, lane, all[lane], "is beyond the parameters");
      }
      places[lane] = &launch_.parameters[all[lane]];
    }
  }

  void in_any(Places& places) const {
    const Lanes<uint64_t> all = addresses<uint64_t>();
    const auto within = [&](uint64_t window) {
      return lanes_where([&](uint32_t lane) { return all[lane] >> 32 == window >> 32; });
    };
    const Mask shared = within(kSharedWindow), local = within(kLocalWindow);
    for (auto [space, lanes] : {std::pair{Space::shared, shared},
                                {Space::local, local},
                                {Space::global, ~(shared | local)}}) {
      Access part = access_;
      part.details.space = space;
      part.is_generic = true;
      part.lanes &= lanes;
      if (part.lanes == 0) continue;
      Places found;
      locate(step_, warp_, part, found);
      for_each_lane(lanes, [&](uint32_t lane) { places[lane] = found[lane]; });
    }
  }

 private:
  uint32_t taking_part(uint32_t lane) const {
    return has_lane(access_.lanes, lane) ? lane : first_lane(access_.lanes);
  }

  [[noreturn]] void fail(Violation::Kind kind, uint32_t lane, uint64_t address,
                         const std::string& what) const {
    std::ostringstream text;
    text << "the " << (access_.use < Use::write ? "read" : "write") << " of " << access_.bytes
         << " bytes at 0x" << std::hex << address << " " << what;
    warp_.fail(kind, step_.line, taking_part(lane), text.str());
  }

  [[noreturn]] void fail_in_global(uint32_t lane, uint64_t address) const {
    constexpr uint64_t kNear = 1 << 16;
    std::string where = "in no allocation";
    for (uint64_t distance = kNear; distance > 0; --distance) {
      if (launch_.memory.find(address + access_.bytes - 1 - distance, 1) != nullptr) {
        where = "it ends " + std::to_string(distance) + " bytes after an allocation";
      } else if (launch_.memory.find(address, 1) == nullptr &&
                 launch_.memory.find(address + distance, 1) != nullptr) {
        where = "it starts " + std::to_string(distance) + " bytes before an allocation";
      }
    }
    fail(Violation::Kind::illegal_address, lane, address,
         "is out of bounds in global memory: " + where);
  }

  template <class A>
  Lanes<A> offsets_in(const std::vector<Region>& regions, Lanes<A> all, const char* space) const {
    // Nearly always the lanes use one variable.
    if (const size_t index = Region::index_of(all[0]); index < regions.size()) {
      const Region& region = regions[index];
      const A address = region.address, start = region.start;
      A greatest = 0;
      for (A each : all) greatest = std::max<A>(greatest, each - address);
      if (region.holds(region.address + greatest, access_.bytes)) {
        for (A& each : all) each += start - address;
        return all;
      }
    }
    for (uint32_t lane = 0; lane < kLanes; ++lane)
      all[lane] = offset_in(regions, all[lane], lane, space);
    return all;
  }

  uint32_t offset_in(const std::vector<Region>& regions, uint64_t address, uint32_t lane,
                     const char* space) const {
    const size_t nearest = Region::index_of(address + (1 << (Region::kSpacingBits - 1)));
    std::string where = "in no variable";
    if (nearest < regions.size()) {
      const Region& region = regions[nearest];
      if (region.holds(address, access_.bytes)) return region.start + (address - region.address);
      where = "at offset " + std::to_string(int64_t(address - region.address)) + " of " +
              std::to_string(region.bytes) + " bytes";
    }
    fail(Violation::Kind::illegal_address, lane, address,
         std::string("is out of bounds in ") + space + " memory: " + where);
  }

  const Instruction& step_;
  Warp& warp_;
  Launch& launch_;
  const Access& access_;
};

}  // namespace

SharedAccess locate_shared(const Instruction& step, Warp& warp, const Access& access) {
  return Locator(step, warp, access).in_shared();
}

void locate(const Instruction& step, Warp& warp, const Access& access, Places& __restrict places) {
  const Locator locator(step, warp, access);
  switch (access.details.space) {
    case Space::shared: {
      const SharedAccess shared = locator.in_shared();
      std::byte* start = warp.launch->shared.data();
      for (uint32_t lane = 0; lane < kLanes; ++lane) places[lane] = start + shared.offsets[lane];
      return;
    }
    case Space::local:
      return locator.in_local(places);
    case Space::parameter:
      return locator.in_parameters(places);
    case Space::generic:
      return locator.in_any(places);
    default:
      return locator.in_global(places);
  }
}

}  // namespace tensmith::stand_in
