// The state of a launch, which runs one block at a time and in it one warp at a time.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "cuda/machine/lanes.h"
#include "cuda/machine/machine.h"
#include "cuda/machine/races.h"

namespace tensmith::stand_in {

// The votes of bar.red.
struct Tally {
  uint32_t voters = 0;
  uint32_t ayes = 0;
};

struct Launch {
  const Code& code;
  AddressSpace& memory;
  Counts* counts;
  std::vector<std::byte> parameters;
  std::vector<Region> shared_regions;
  std::vector<std::byte> shared;
  std::vector<Region> local_regions;
  size_t local_bytes = 0;  // of a thread
  std::vector<std::byte> local;
  SharedHistory shared_history;
  GlobalHistory global_history;
  uint32_t block = 0;
  Tally open_tally;
  Tally closed_tally;  // at the last barrier
};

// Lanes that are at the start of one basic block.
struct Path {
  uint32_t place = 0;
  Mask lanes = 0;
  bool is_waiting = false;
};

// A cp.async that no wait has covered.
struct Copy {
  SharedAccess access;
  Lanes<uint32_t> groups;
};

// What a register holds a T as. Narrower integers are extended to it.
template <class T>
using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

struct Warp {
  template <class W = uint32_t>
  Lanes<W>& row(Row index) const {
    return *reinterpret_cast<Lanes<W>*>(registers + index * kRowBytes);
  }
  Mask& predicate(Row index) const { return row(index)[0]; }

  // These leave the lanes that are not active as they were.
  template <class W>
  void write(Row index, const Lanes<W>& values) const {
    if (active == kAllLanes) [[likely]] {
      row<W>(index) = values;
    } else {
      // A copy lets the caller keep its values in the host's registers.
      Lanes<W> copy;
      for (uint32_t lane = 0; lane < kLanes; ++lane) copy[lane] = values[lane];
      blend(row<W>(index), copy);
    }
  }
  void write_predicate(Row index, Mask values) const {
    predicate(index) = (predicate(index) & ~active) | (values & active);
  }
  void blend(Lanes<uint32_t>& to, const Lanes<uint32_t>& values) const;
  void blend(Lanes<uint64_t>& to, const Lanes<uint64_t>& values) const;

  [[noreturn]] void fail(Violation::Kind kind, uint32_t line, uint32_t lane,
                         const std::string& what) const;

  std::byte* registers = nullptr;
  Mask active = 0;
  Mask live = 0;
  uint32_t index = 0;     // in its block
  uint32_t scramble = 0;  // of the order in which lanes write to memory
  Launch* launch = nullptr;
  std::vector<Path> paths;  // of the lanes that are not running, the furthest ahead first
  std::vector<Copy> copies;
  Lanes<uint32_t> committed_groups{};
};

// Runs until all lanes have ended, or until all that live are on one path, at a barrier.
// `is_released` says that they may pass the barrier at which the last call left them.
void advance(Warp& warp, bool is_released);

}  // namespace tensmith::stand_in
