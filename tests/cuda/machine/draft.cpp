#include "cuda/machine/draft.h"

#include <algorithm>
#include <limits>
#include <queue>
#include <utility>

#include "cuda/machine/machine.h"

namespace tensmith::stand_in {
namespace {

constexpr uint32_t kNone = std::numeric_limits<uint32_t>::max();

// Bourdoncle's weak topological order of the nodes that the entry reaches.
class Ordering {
 public:
  explicit Ordering(const Draft& draft) : nodes_(draft.nodes), numbers_(nodes_.size()) {}

  std::vector<uint32_t> order() {
    visit(0);
    return {reversed_.rbegin(), reversed_.rend()};
  }

 private:
  // Returns the least number that the node reaches.
  uint32_t visit(uint32_t node) {
    stack_.push_back(node);
    uint32_t head = numbers_[node] = ++count_;
    bool is_in_loop = false;
    for (uint32_t target : nodes_[node].block.targets) {
      const uint32_t least = numbers_[target] == 0 ? visit(target) : numbers_[target];
      is_in_loop |= least <= head;
      head = std::min(head, least);
    }
    if (head != numbers_[node]) return head;
    for (; stack_.back() != node; stack_.pop_back()) numbers_[stack_.back()] = 0;
    stack_.pop_back();
    numbers_[node] = kNone;
    for (uint32_t target : nodes_[node].block.targets) {
      if (is_in_loop && numbers_[target] == 0) visit(target);
    }
    reversed_.push_back(node);
    return head;
  }

  const std::vector<Draft::Node>& nodes_;
  std::vector<uint32_t> numbers_;
  std::vector<uint32_t> stack_;
  std::vector<uint32_t> reversed_;
  uint32_t count_ = 0;
};

// Labels and guards leave many nodes that only jump. A few steps cannot go round a loop for ever.
void skip_empty_nodes(Draft& draft) {
  constexpr int kMostSteps = 4;
  for (Draft::Node& node : draft.nodes) {
    for (uint32_t& target : node.block.targets) {
      for (int step = 0; step < kMostSteps; ++step) {
        const Draft::Node& next = draft.nodes[target];
        if (!next.steps.empty() || next.block.gate != Gate::nobody || next.block.exit != Exit::jump)
          break;
        target = next.block.targets[0];
      }
    }
  }
}

void order_nodes(Draft& draft) {
  std::vector<uint32_t> places(draft.nodes.size());
  std::vector<Draft::Node> ordered;
  for (uint32_t node : Ordering(draft).order()) {
    places[node] = ordered.size();
    ordered.push_back(std::move(draft.nodes[node]));
  }
  for (Draft::Node& node : ordered) {
    for (uint32_t& target : node.block.targets) target = places[target];
  }
  draft.nodes = std::move(ordered);
}

// Calls `visit(register, is_written)` in the order in which the node uses them.
template <class Visit>
void for_each_use(Draft::Node& node, Visit visit) {
  if (node.members) visit(*node.members, false);
  for (Draft::Step& step : node.steps) {
    for (int index = step.count - 1; index >= 0; --index) {
      visit(step.operands[index], index < step.results);
    }
  }
  if (node.selector) visit(*node.selector, false);
}

// NVRTC moves most constants to a register of their own before each use.
void forward_presets(Draft& draft) {
  std::vector<uint32_t> writes(draft.registers.size());
  for (Draft::Node& node : draft.nodes) {
    for_each_use(node, [&](Register used, bool is_written) { writes[used] += is_written; });
  }
  std::vector<Register> replacements(draft.registers.size(), kNone);
  for (Draft::Node& node : draft.nodes) {
    std::erase_if(node.steps, [&](const Draft::Step& step) {
      const Register to = step.operands[0], from = step.operands[1];
      if (!step.is_copy || writes[to] != 1 || !draft.registers[from].preset) return false;
      replacements[to] = from;
      return true;
    });
  }
  for (Draft::Node& node : draft.nodes) {
    for_each_use(node, [&](Register& used, bool) {
      if (replacements[used] != kNone) used = replacements[used];
    });
  }
}

// From the first to the last place where a register may hold something that is still needed.
struct Life {
  void include(uint32_t place) {
    first = std::min(first, place);
    last = std::max(last, place);
  }

  uint32_t first = kNone;
  uint32_t last = 0;
  bool starts_unset = false;
};

std::vector<Life> lives_of(Draft& draft) {
  struct Mention {
    Register used;
    uint32_t node;
    bool is_written;
  };
  const size_t count = draft.nodes.size();
  std::vector<Life> lives(draft.registers.size());
  std::vector<Mention> mentions;  // the first in each node
  std::vector<uint32_t> starts{0};
  std::vector<std::vector<uint32_t>> predecessors(count);
  for (uint32_t node = 0; node < count; ++node) {
    uint32_t place = starts.back();
    bool was_written = false;
    for_each_use(draft.nodes[node], [&](Register used, bool is_written) {
      if (lives[used].last <= starts.back()) mentions.push_back({used, node, is_written});
      // The results of one instruction share a place, so that none gets the row of another.
      place += !(std::exchange(was_written, is_written) && is_written);
      lives[used].include(place);
    });
    starts.push_back(place + 1);
    for (uint32_t target : draft.nodes[node].block.targets) predecessors[target].push_back(node);
  }

  // A value lives from each read back to the nodes that write it before they read it.
  std::ranges::sort(mentions, {}, &Mention::used);
  std::vector<Register> seen(count, kNone);
  std::vector<uint32_t> open;
  for (auto mention = mentions.begin(); mention != mentions.end();) {
    const Register used = mention->used;
    for (; mention != mentions.end() && mention->used == used; ++mention) {
      seen[mention->node] = used;
      if (!mention->is_written && !draft.registers[used].preset) open.push_back(mention->node);
    }
    while (!open.empty()) {
      const uint32_t node = open.back();
      open.pop_back();
      lives[used].include(starts[node]);
      lives[used].starts_unset |= node == 0;
      for (uint32_t before : predecessors[node]) {
        lives[used].include(starts[before + 1] - 1);
        if (std::exchange(seen[before], used) != used) open.push_back(before);
      }
    }
  }
  return lives;
}

// A linear scan. A result may get the row of a source that the same instruction is the last to use.
std::vector<Row> assign_rows(Draft& draft, Code& code) {
  const std::vector<Life> lives = lives_of(draft);
  std::vector<std::pair<uint32_t, Register>> births;
  for (Register used = 0; used < lives.size(); ++used) {
    if (lives[used].first == kNone) continue;
    births.emplace_back(draft.registers[used].preset ? 0 : lives[used].first, used);
  }
  std::ranges::sort(births);

  std::vector<Row> rows(lives.size());
  std::array<std::vector<Row>, 3> free;
  std::priority_queue<std::pair<int64_t, Register>> deaths;  // the earliest on top
  for (auto [place, born] : births) {
    for (; !deaths.empty() && -deaths.top().first < place; deaths.pop()) {
      const Register dead = deaths.top().second;
      free[size_t(draft.registers[dead].width)].push_back(rows[dead]);
    }
    const Draft::RegisterFacts& facts = draft.registers[born];
    const uint32_t size = facts.width == Width::wide ? 2 : 1;
    if (std::vector<Row>& pool = free[size_t(facts.width)]; pool.empty()) {
      rows[born] = std::exchange(code.rows, code.rows + size);
    } else {
      rows[born] = pool.back();
      pool.pop_back();
    }
    if (facts.preset) {
      code.presets.emplace_back(*facts.preset).row = rows[born];
    } else {
      deaths.emplace(-int64_t{lives[born].last}, born);
    }
    for (uint32_t part = 0; part < size && lives[born].starts_unset; ++part) {
      code.unset_rows.push_back(rows[born] + part);
    }
  }
  if (code.rows > std::numeric_limits<Row>::max()) {
    throw Violation(Violation::Kind::bad_ptx, code.name + " needs too many registers");
  }
  return rows;
}

}  // namespace

void finish(Draft draft, Code& code) {
  forward_presets(draft);
  skip_empty_nodes(draft);
  order_nodes(draft);
  const std::vector<Row> rows = assign_rows(draft, code);
  for (Draft::Node& node : draft.nodes) {
    node.block.begin = code.instructions.size();
    for (Draft::Step& step : node.steps) {
      for (int index = 0; index < step.count; ++index) {
        step.instruction.rows[index] = rows[step.operands[index]];
      }
      code.instructions.push_back(step.instruction);
    }
    node.block.end = code.instructions.size();
    if (node.members) node.block.members = rows[*node.members];
    if (node.selector) node.block.selector = rows[*node.selector];
    code.basic_blocks.push_back(std::move(node.block));
  }
}

}  // namespace tensmith::stand_in
