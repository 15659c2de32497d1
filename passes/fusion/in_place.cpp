#include "passes/fusion/in_place.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "ir/counters.h"

namespace tensmith::fusion {
namespace {

constexpr size_t kMaxGroupSize = 8;  // bounds the size of a kernel

const Op& store_of(const Nest& nest) { return nest.stage.epilogue.back(); }

}  // namespace

std::vector<int> buffers_read_by(const Nest& nest) {
  std::vector<int> buffers;
  for_each_op(nest.stage, [&](const Op& op) {
    if (op.kind == Op::Kind::load) buffers.push_back(op.buffer);
  });
  return buffers;
}

bool HeldUpdates::can_hold(const Nest& nest) {
  const Stage& stage = nest.stage;
  return stage.kind == Stage::Kind::map && nest.by_rows && nest.faults.empty() &&
         std::ranges::count(stage.epilogue, Op::Kind::store, &Op::kind) == 1 &&
         store_of(nest).guard.empty() && store_of(nest).index == position_of(stage.parallel);
}

void HeldUpdates::hold(Nest nest, int target) {
  const int temporary = nest.buffer;
  held_.emplace(temporary, Held{std::move(nest), target});
}

std::vector<Nest> HeldUpdates::release(std::vector<int> buffers) {
  std::vector<Nest> nests;
  for (size_t next = 0; next < buffers.size(); ++next) {
    auto entry = held_.extract(buffers[next]);
    if (entry.empty()) continue;
    nests.push_back(std::move(entry.mapped().nest));
    std::ranges::copy(buffers_read_by(nests.back()), std::back_inserter(buffers));
  }
  std::ranges::sort(nests, {}, &Nest::buffer);
  return nests;
}

std::vector<Nest> HeldUpdates::release_readers_of(int buffer) {
  std::vector<int> readers;
  for (const auto& [temporary, held] : held_) {
    if (std::ranges::count(buffers_read_by(held.nest), buffer) != 0) readers.push_back(temporary);
  }
  return release(std::move(readers));
}

std::vector<Nest> HeldUpdates::release_all() {
  std::vector<Nest> nests;
  for (auto& [temporary, held] : std::exchange(held_, {})) nests.push_back(std::move(held.nest));
  return nests;
}

// Two updates are in one group if one reads the other's old or new value.
std::map<int, HeldUpdates::Group> HeldUpdates::dependent_groups() const {
  absl::flat_hash_map<int, int> parents;  // a union-find over temporaries and targets
  for (const auto& [temporary, held] : held_) {
    parents.insert({{temporary, temporary}, {held.target, temporary}});
  }
  const auto root_of = [&](int buffer) {
    while (parents.at(buffer) != buffer)
      buffer = parents.at(buffer) = parents.at(parents.at(buffer));
    return buffer;
  };
  for (const auto& [temporary, held] : held_) {
    for (const int buffer : buffers_read_by(held.nest)) {
      if (parents.contains(buffer)) parents.at(root_of(buffer)) = root_of(temporary);
    }
  }
  std::map<int, Group> groups;
  for (const auto& [temporary, held] : held_) groups[root_of(temporary)].push_back(&held);
  return groups;
}

// Whether each point of the loop reads, of the group's own values, only the elements that it
// writes.
bool HeldUpdates::stays_at_its_position(const Group& group) {
  const Nest& first = group.front()->nest;
  const auto is_harmless = [&](const Op& op) {
    return op.kind != Op::Kind::load || std::ranges::all_of(group, [&](const Held* held) {
             if (op.buffer != held->target && op.buffer != held->nest.buffer) return true;
             return op.index == store_of(first).index &&
                    (op.buffer == held->target || op.guard.empty());
           });
  };
  return std::ranges::all_of(group, [&](const Held* held) {
    const Stage& stage = held->nest.stage;
    return stage.parallel == first.stage.parallel &&
           std::ranges::all_of(stage.epilogue, is_harmless);
  });
}

// All loads come before all stores.
Nest HeldUpdates::merge(const Group& group) {
  Nest merged{.stage = {.parallel = group.front()->nest.stage.parallel},
              .buffer = group.front()->target};
  Body& body = merged.stage.epilogue;
  Body stores;
  absl::flat_hash_map<int, int> new_values;  // by temporary
  for (const Held* held : group) {
    std::vector<int> moved;
    for (Op op : held->nest.stage.epilogue) {
      for (int& operand : op.operands) operand = moved[operand];
      if (op.kind == Op::Kind::store) {
        new_values[std::exchange(op.buffer, held->target)] = op.operands[0];
        stores.push_back(std::move(op));
      } else if (op.kind == Op::Kind::load && new_values.contains(op.buffer)) {
        moved.push_back(new_values.at(op.buffer));
      } else {
        const auto equal = op.kind == Op::Kind::load ? std::ranges::find(body, op) : body.end();
        moved.push_back(static_cast<int>(equal - body.begin()));
        if (equal == body.end()) body.push_back(std::move(op));
      }
    }
    std::ranges::copy(held->nest.origins, std::back_inserter(merged.origins));
  }
  std::ranges::move(stores, std::back_inserter(body));
  return merged;
}

HeldUpdates::Plan HeldUpdates::finish() {
  Plan plan;
  for (const auto& [root, group] : dependent_groups()) {
    if (group.size() > kMaxGroupSize || !stays_at_its_position(group)) continue;
    plan.in_place.push_back(merge(group));
    for (const Held* held : group) plan.temporaries.push_back(held->nest.buffer);
  }
  for (const int temporary : plan.temporaries) held_.erase(temporary);
  plan.released = release_all();
  return plan;
}

}  // namespace tensmith::fusion
