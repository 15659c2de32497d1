// A GPU on the CPU, for tests: it runs PTX, and stops at what is undefined on real hardware.
//
// syntax.h parses, decoder.h and instructions.h decode, and draft.h allocates registers. warp.h
// runs the result, with its accesses checked by locate.h and races.h. It is stricter than a GPU in
// two ways: threads that meet must do so at the same instruction, and two that write the same value
// to shared memory still race. Approximate instructions and the sums of mma may differ from a GPU's
// in their last bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/machine/address_space.h"

namespace tensmith::stand_in {

// A fault of the code that runs. The message names the function, the thread and the instruction.
struct Violation : std::runtime_error {
  enum class Kind : uint8_t { bad_ptx, illegal_address, misaligned_address, race, deadlock, trap };

  Violation(Kind kind, const std::string& message) : std::runtime_error(message), kind(kind) {}
  Kind kind;
};

struct Code;

// An entry function of a module.
struct Entry {
  std::string name;
  std::vector<size_t> parameter_bytes;
  size_t static_shared_bytes = 0;
  uint32_t most_threads = 1024;  // of a block, by its launch bounds
  std::shared_ptr<const Code> code;
};

struct Module {
  int architecture = 0;  // 80 for sm_80
  std::vector<Entry> entries;
  std::vector<uint64_t> allocations;  // of its variables, for whoever unloads it to release
};

Module load_module(std::string_view ptx, AddressSpace& memory);

// One-dimensional. The driver has checked it against the device's limits.
struct LaunchShape {
  uint32_t blocks = 1;
  uint32_t threads = 1;
  size_t dynamic_shared_bytes = 0;
};

// What a launch would cost on real hardware, in units that do not depend on the card.
struct Counts {
  uint64_t instructions = 0;  // of warps, like the rest; without mov, cvta and ld.param
  uint64_t tensor_instructions = 0;
  uint64_t global_requests = 0;
  uint64_t global_bytes = 0;    // that the threads ask for, each once in a request
  uint64_t global_sectors = 0;  // of 32 bytes, that those requests touch
  uint64_t shared_requests = 0;
  uint64_t bank_conflicts = 0;  // the passes beyond those that the requests' sizes need
  uint64_t local_accesses = 0;
};

// Runs all blocks. `seed` decides the order of blocks, warps and lanes. `counts` may be null.
void run(const Entry& entry, const LaunchShape& shape, std::span<const void* const> parameters,
         AddressSpace& memory, uint64_t seed, Counts* counts);

}  // namespace tensmith::stand_in
