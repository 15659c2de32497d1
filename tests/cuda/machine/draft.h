// A function between decoding and running. It has as many registers as the PTX declares, which
// would not fit a cache, and its basic blocks are in the order of the text.
#pragma once

#include <optional>
#include <vector>

#include "cuda/machine/code.h"

namespace tensmith::stand_in {

enum class Width : uint8_t { predicate, narrow, wide };
using Register = uint32_t;  // an index of Draft::registers

struct Draft {
  struct RegisterFacts {
    Width width = Width::narrow;
    bool is_temporary = false;  // within one instruction of PTX
    std::optional<Preset> preset;
  };
  struct Step {
    Instruction instruction;
    std::array<Register, Instruction::kMostOperands> operands{};
    uint8_t results = 0;
    uint8_t count = 0;
    bool is_copy = false;
  };
  struct Node {
    BasicBlock block;
    std::optional<Register> members;
    std::optional<Register> selector;
    std::vector<Step> steps;
  };

  std::vector<RegisterFacts> registers;
  std::vector<Node> nodes;  // the first is the entry
};

// Orders the basic blocks and gives the registers their rows.
void finish(Draft draft, Code& code);

}  // namespace tensmith::stand_in
