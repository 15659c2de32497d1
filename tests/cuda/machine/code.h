// An entry function, decoded and with its calls inlined: what a warp runs.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "cuda/machine/syntax.h"

namespace tensmith::stand_in {

constexpr uint32_t kLanes = 32;
using Mask = uint32_t;  // a bit for each lane
constexpr Mask kAllLanes = ~Mask{0};

// A warp's registers are rows of one 32-bit word for each lane. A 64-bit register takes two rows,
// and a predicate is a mask in the first word of one.
using Row = uint16_t;
constexpr size_t kRowBytes = kLanes * sizeof(uint32_t);

struct Instruction;
struct Warp;
using Run = void (*)(const Instruction&, Warp&);

// What an instruction needs to know beyond its registers.
struct Details {
  int32_t number = 0;  // of an access: its offset
  Space space = Space::generic;
  bool wide_address = false;
  bool read_only = false;    // ld.global.nc
  uint8_t unused_bytes = 0;  // at the end of a global load; they may lie beyond its allocation
};

// One step of the active lanes. An instruction of PTX decodes to one or a few.
struct Instruction {
  static constexpr size_t kMostOperands = 14;  // of mma

  Run run = nullptr;
  Details details;
  uint32_t line = 0;
  std::array<Row, kMostOperands> rows{};  // results, then sources
};

// Who must arrive before a basic block starts.
enum class Gate : uint8_t { nobody, named_lanes, whole_warp, whole_block };

// How it ends. A fork goes to the first target where its predicate holds, and else to the second.
enum class Exit : uint8_t { stop, jump, fork, table };

struct BasicBlock {
  Gate gate = Gate::nobody;
  Exit exit = Exit::stop;
  Row members = 0;   // the mask of named lanes
  Row selector = 0;  // of a fork or a table
  uint32_t gate_line = 0;
  uint32_t exit_line = 0;
  uint32_t begin = 0;  // of its instructions
  uint32_t end = 0;
  uint32_t cost = 0;  // for Counts::instructions
  std::vector<uint32_t> targets;
};

// A register that no instruction writes.
struct Preset {
  enum class Kind : uint8_t { constant, thread, lane, warp, block, threads, blocks, shared_bytes };

  Kind kind = Kind::constant;
  bool wide = false;
  Row row = 0;
  uint64_t bits = 0;
};

// A variable in shared or local memory. Addresses leave wide gaps between variables, and align each
// no better than it asks.
struct Region {
  static constexpr int kSpacingBits = 20;

  static size_t index_of(uint64_t address) { return (address >> kSpacingBits) - 1; }
  bool holds(uint64_t first, uint32_t count) const {
    return first - address < bytes && count <= bytes - (first - address);
  }

  uint64_t address = 0;
  uint32_t bytes = 0;  // 0 for dynamic shared memory, until the launch
  uint32_t alignment = 1;
  uint32_t start = 0;  // in the storage that a launch makes
};

// Where generic addresses show the other spaces.
constexpr uint64_t kSharedWindow = uint64_t{0x70} << 56;
constexpr uint64_t kLocalWindow = uint64_t{0x71} << 56;

struct Code {
  std::string name;
  std::shared_ptr<const std::string> ptx;
  std::vector<Instruction> instructions;
  // Each loop is contiguous and only loops jump back, so running the lanes that are furthest behind
  // brings a warp together again.
  std::vector<BasicBlock> basic_blocks;
  uint32_t rows = 0;
  std::vector<Preset> presets;
  std::vector<Row> unset_rows;  // that some path reads before it writes them
  std::vector<uint32_t> parameter_offsets;
  uint32_t parameter_bytes = 0;
  std::vector<Region> shared;
  std::vector<Region> local;
};

}  // namespace tensmith::stand_in
