#include "cuda/machine/warp.h"

#include <algorithm>
#include <utility>

namespace tensmith::stand_in {
namespace {

template <class W>
void blend_lanes(Mask active, Lanes<W>& to, const Lanes<W>& values) {
  Lanes<W> blended;
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    const W kept = W{has_lane(active, lane)} - 1;
    blended[lane] = (to[lane] & kept) | (values[lane] & ~kept);
  }
  to = blended;
}

void park(Warp& warp, Path path) {
  if (path.lanes == 0) return;
  auto next = std::ranges::find_if(warp.paths, [&](Path at) { return at.place <= path.place; });
  if (next != warp.paths.end() && next->place == path.place) {
    *next = {path.place, next->lanes | path.lanes};
  } else {
    warp.paths.insert(next, path);
  }
}

[[noreturn]] void fail_to_meet(const Warp& warp) {
  const std::vector<BasicBlock>& blocks = warp.launch->code.basic_blocks;
  const Path behind = warp.paths.back(), ahead = warp.paths.front();
  warp.fail(Violation::Kind::deadlock, blocks[behind.place].gate_line, first_lane(behind.lanes),
            "deadlock: it waits here while thread " +
                std::to_string(warp.index * kLanes + first_lane(ahead.lanes)) + " waits at " +
                quote_line(*warp.launch->code.ptx, blocks[ahead.place].gate_line));
}

Path take_path(Warp& warp) {
  for (size_t index = warp.paths.size(); index-- > 0;) {
    const Path path = warp.paths[index];
    if (path.is_waiting) continue;
    warp.paths.erase(warp.paths.begin() + index);
    return path;
  }
  fail_to_meet(warp);
}

// Those of the lanes that need wait for no other lane of the warp.
Mask ready_lanes(const Warp& warp, const BasicBlock& block, Mask lanes) {
  if (block.gate == Gate::named_lanes) {
    const Lanes<Mask>& members = warp.row(block.members);
    const Mask strangers =
        lanes_where([&](uint32_t lane) { return !has_lane(members[lane], lane); });
    if ((strangers & lanes) != 0) {
      warp.fail(Violation::Kind::deadlock, block.gate_line, first_lane(strangers & lanes),
                "the mask of members leaves out the thread itself");
    }
    const Mask absent = warp.live & ~lanes;
    return lanes & lanes_where([&](uint32_t lane) { return (members[lane] & absent) == 0; });
  }
  if (block.gate == Gate::whole_warp && warp.live != kAllLanes) {
    warp.fail(Violation::Kind::deadlock, block.gate_line, first_lane(lanes),
              "this needs all 32 lanes, but lane " + std::to_string(first_lane(~warp.live)) +
                  " has ended or never began");
  }
  return lanes == warp.live ? lanes : 0;
}

void run_block(Warp& warp, const Code& code, const BasicBlock& block) {
  const Instruction* end = code.instructions.data() + block.end;
  for (const Instruction* step = code.instructions.data() + block.begin; step != end; ++step) {
    step->run(*step, warp);
  }
  if (Counts* counts = warp.launch->counts) counts->instructions += block.cost;
}

void branch_by_table(Warp& warp, const BasicBlock& block) {
  for_each_lane(warp.active, [&](uint32_t lane) {
    const uint32_t index = warp.row(block.selector)[lane];
    if (index >= block.targets.size()) {
      warp.fail(Violation::Kind::trap, block.exit_line, lane, "the index is beyond the targets");
    }
    park(warp, {block.targets[index], kLaneBits[lane]});
  });
}

// Returns where the active lanes go if they stay together. Otherwise it parks or ends them.
Path leave(Warp& warp, const BasicBlock& block) {
  const Mask lanes = warp.active;
  switch (block.exit) {
    case Exit::jump:
      return {block.targets[0], lanes};
    case Exit::fork: {
      const Mask taken = warp.predicate(block.selector) & lanes;
      if (taken == lanes || taken == 0) return {block.targets[taken == 0], lanes};
      park(warp, {block.targets[0], taken});
      park(warp, {block.targets[1], lanes & ~taken});
      break;
    }
    case Exit::table:
      branch_by_table(warp, block);
      break;
    case Exit::stop:
      warp.live &= ~lanes;
      for (Path& path : warp.paths) path.is_waiting = false;
      break;
  }
  return {};
}

}  // namespace

void Warp::blend(Lanes<uint32_t>& to, const Lanes<uint32_t>& values) const {
  blend_lanes(active, to, values);
}
void Warp::blend(Lanes<uint64_t>& to, const Lanes<uint64_t>& values) const {
  blend_lanes(active, to, values);
}

void Warp::fail(Violation::Kind kind, uint32_t line, uint32_t lane, const std::string& what) const {
  throw Violation(kind, launch->code.name + ", block " + std::to_string(launch->block) +
                            ", thread " + std::to_string(index * kLanes + lane) + ", " +
                            quote_line(*launch->code.ptx, line) + ": " + what);
}

void advance(Warp& warp, bool is_released) {
  const Code& code = warp.launch->code;
  Path path;
  while (warp.live != 0) {
    if (path.lanes != warp.live) {
      park(warp, path);
      path = take_path(warp);
    }
    const BasicBlock& block = code.basic_blocks[path.place];
    warp.active = path.lanes;
    if (block.gate != Gate::nobody) {
      warp.active = ready_lanes(warp, block, path.lanes);
      park(warp, {path.place, path.lanes & ~warp.active, true});
      if (warp.active == 0) {
        path = {};
        continue;
      }
      if (block.gate == Gate::whole_block && !std::exchange(is_released, false)) {
        return park(warp, path);
      }
    }
    run_block(warp, code, block);
    path = leave(warp, block);
  }
}

}  // namespace tensmith::stand_in
