#include "cuda/machine/machine.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>

#include "cuda/machine/decoder.h"
#include "cuda/machine/warp.h"

namespace tensmith::stand_in {
namespace {

constexpr std::byte kPoison{0xff};

uint64_t place_variable(const Variable& variable, AddressSpace& memory, Module& module) {
  const size_t size = bytes_of(variable.type);
  if (variable.bytes == 0 || variable.values.size() * size > variable.bytes) {
    throw Violation(Violation::Kind::bad_ptx, std::string(variable.name) + " has the wrong size");
  }
  const uint64_t address = module.allocations.emplace_back(memory.allocate(variable.bytes));
  std::byte* bytes = memory.find(address, variable.bytes);
  std::memset(bytes, 0, variable.bytes);
  for (const Operand& value : variable.values) {
    const uint64_t bits = bits_of(value, variable.type);
    std::memcpy(bytes, &bits, size);
    bytes += size;
  }
  return address;
}

Entry entry_of(const Function& function, const ModuleContext& context) {
  Entry entry{.name = std::string(function.name),
              .most_threads = function.most_threads,
              .code = std::make_shared<Code>(Decoder(context).decode(function))};
  for (const Variable& parameter : function.parameters) {
    entry.parameter_bytes.push_back(parameter.bytes);
  }
  size_t dynamic_alignment = 1;
  for (const Region& region : entry.code->shared) {
    if (region.bytes == 0) {
      dynamic_alignment = region.alignment;
    } else {
      entry.static_shared_bytes =
          round_up(entry.static_shared_bytes, region.alignment) + region.bytes;
    }
  }
  entry.static_shared_bytes = round_up(entry.static_shared_bytes, dynamic_alignment);
  return entry;
}

// Returns the bytes of storage. An aligned address gets an aligned place in it.
size_t lay_out(std::vector<Region>& regions, size_t dynamic_bytes) {
  constexpr size_t kWidestAccess = 16;
  size_t end = 0;
  for (Region& region : regions) {
    if (region.bytes == 0) region.bytes = dynamic_bytes;
    region.start = round_up(end, kWidestAccess) + region.address % kWidestAccess;
    end = region.start + region.bytes;
  }
  return end;
}

class Runner {
 public:
  Runner(Launch& launch, const LaunchShape& shape, uint64_t seed)
      : launch_(launch),
        shape_(shape),
        warps_((shape.threads + kLanes - 1) / kLanes),
        registers_(warps_.size() * launch.code.rows),
        random_(seed) {
    for (uint32_t index = 0; index < warps_.size(); ++index) {
      Warp& warp = warps_[index];
      warp.registers = reinterpret_cast<std::byte*>(registers_.data() + index * launch.code.rows);
      warp.index = index;
      warp.launch = &launch;
      for (const Preset& preset : launch.code.presets) set(warp, preset);
    }
    for (const Preset& preset : launch.code.presets) {
      if (preset.kind == Preset::Kind::block) block_presets_.push_back(preset);
    }
  }

  void run_grid() {
    std::vector<uint32_t> blocks(shape_.blocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::shuffle(blocks.begin(), blocks.end(), random_);
    for (uint32_t block : blocks) {
      launch_.block = block;
      run_block();
    }
  }

 private:
  struct alignas(64) RowStorage {
    Lanes<uint32_t> words;
  };

  uint32_t value_of(const Preset& preset, const Warp& warp, uint32_t lane) const {
    switch (preset.kind) {
      case Preset::Kind::constant:
        return preset.bits;
      case Preset::Kind::thread:
        return warp.index * kLanes + lane;
      case Preset::Kind::lane:
        return lane;
      case Preset::Kind::warp:
        return warp.index;
      case Preset::Kind::block:
        return launch_.block;
      case Preset::Kind::threads:
        return shape_.threads;
      case Preset::Kind::blocks:
        return shape_.blocks;
      case Preset::Kind::shared_bytes:
        return shape_.dynamic_shared_bytes;
    }
    return 0;
  }

  void set(Warp& warp, const Preset& preset) const {
    if (preset.wide) return warp.row<uint64_t>(preset.row).fill(preset.bits);
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      warp.row(preset.row)[lane] = value_of(preset, warp, lane);
    }
  }

  void start(Warp& warp) {
    for (const Preset& preset : block_presets_) set(warp, preset);
    for (Row row : launch_.code.unset_rows) warp.row(row).fill(~0U);
    const uint32_t lanes = std::min(kLanes, shape_.threads - warp.index * kLanes);
    warp.live = kAllLanes >> (kLanes - lanes);
    warp.paths = {{0, warp.live}};
    warp.scramble = random_() % kLanes;
    running_.push_back(&warp);
  }

  // __syncthreads() is the aligned form of barrier: the whole block must come to the same one.
  void check_barrier() const {
    const auto line_of = [&](const Warp* warp) {
      return launch_.code.basic_blocks[warp->paths[0].place].gate_line;
    };
    const Warp* first = running_[0];
    for (const Warp* warp : running_) {
      if (warp->paths[0].place == first->paths[0].place) continue;
      warp->fail(Violation::Kind::deadlock, line_of(warp), first_lane(warp->live),
                 "deadlock: it waits here while warp " + std::to_string(first->index) +
                     " waits at " + quote_line(*launch_.code.ptx, line_of(first)));
    }
  }

  void run_block() {
    std::ranges::fill(launch_.shared, kPoison);
    std::ranges::fill(launch_.local, kPoison);
    for (Warp& warp : warps_) start(warp);
    for (bool is_released = false; !running_.empty(); is_released = true) {
      check_barrier();
      launch_.shared_history.synchronize_block();
      launch_.global_history.synchronize_block();
      launch_.closed_tally = std::exchange(launch_.open_tally, {});
      std::shuffle(running_.begin(), running_.end(), random_);
      for (Warp* warp : running_) {
        advance(*warp, is_released);
        launch_.global_history.end_turn();
      }
      std::erase_if(running_, [](const Warp* warp) { return warp->live == 0; });
    }
    launch_.global_history.end_block();
    for (Warp& warp : warps_) {
      for (const Copy& copy : warp.copies)
        launch_.shared_history.land(copy.access, copy.access.lanes);
      warp.copies.clear();
    }
  }

  Launch& launch_;
  LaunchShape shape_;
  std::vector<Warp> warps_;
  std::vector<RowStorage> registers_;
  std::vector<Preset> block_presets_;
  std::vector<Warp*> running_;
  std::mt19937_64 random_;
};

}  // namespace

Module load_module(std::string_view ptx, AddressSpace& memory) {
  ModuleContext context{.ptx = std::make_shared<std::string>(ptx)};
  context.syntax = parse(*context.ptx);
  Module module{.architecture = context.syntax.architecture};
  try {
    for (const Variable& variable : context.syntax.variables) {
      if (variable.space != Space::global && variable.space != Space::constant) continue;
      context.addresses[&variable] = place_variable(variable, memory, module);
    }
    for (const Function& function : context.syntax.functions) {
      if (function.is_entry) module.entries.push_back(entry_of(function, context));
    }
  } catch (const Violation&) {
    for (uint64_t address : module.allocations) memory.release(address);
    throw;
  }
  return module;
}

void run(const Entry& entry, const LaunchShape& shape, std::span<const void* const> parameters,
         AddressSpace& memory, uint64_t seed, Counts* counts) {
  const Code& code = *entry.code;
  if (parameters.size() != entry.parameter_bytes.size()) {
    throw std::invalid_argument(entry.name + " takes another number of parameters");
  }
  Launch launch{.code = code, .memory = memory, .counts = counts};
  launch.parameters.resize(code.parameter_bytes);
  for (size_t index = 0; index < parameters.size(); ++index) {
    std::memcpy(&launch.parameters[code.parameter_offsets[index]], parameters[index],
                entry.parameter_bytes[index]);
  }
  launch.shared_regions = code.shared;
  launch.shared.resize(lay_out(launch.shared_regions, shape.dynamic_shared_bytes));
  launch.shared_history = SharedHistory(launch.shared.size());
  launch.local_regions = code.local;
  launch.local_bytes = lay_out(launch.local_regions, 0);
  launch.local.resize(launch.local_bytes * shape.threads);
  Runner(launch, shape, seed).run_grid();
}

}  // namespace tensmith::stand_in
