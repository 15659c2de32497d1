// New values of inputs that are written straight over the old ones. Their nests are held back to
// the end of the call, when nothing can fail and nothing else needs the old values. Those that
// depend on each other, as the tensors of one optimizer step do, then become one loop.
#pragma once

#include <map>
#include <vector>

#include "passes/fusion/nests.h"

namespace tensmith::fusion {

class HeldUpdates {
 public:
  // Whether the nest is one store at each position of its buffer, and cannot fail.
  static bool can_hold(const Nest& nest);
  // The nest writes a temporary, which stands for the new contents of the buffer `target`.
  void hold(Nest nest, int target);
  bool is_empty() const { return held_.empty(); }

  // Gives up on writing these buffers in place. Gives the nests that must now run, in order.
  std::vector<Nest> release(std::vector<int> buffers);
  std::vector<Nest> release_readers_of(int buffer);
  std::vector<Nest> release_all();

  struct Plan {
    std::vector<Nest> released;    // these run first, and write their temporaries
    std::vector<Nest> in_place;    // these write their targets, in any order
    std::vector<int> temporaries;  // those that nothing writes or reads any more
  };
  Plan finish();

 private:
  struct Held {
    Nest nest;
    int target = 0;
  };
  using Group = std::vector<const Held*>;

  std::map<int, Group> dependent_groups() const;
  static bool stays_at_its_position(const Group& group);
  static Nest merge(const Group& group);

  std::map<int, Held> held_;  // by temporary, which is also the order of their computation
};

// The buffers that a nest loads from.
std::vector<int> buffers_read_by(const Nest& nest);

}  // namespace tensmith::fusion
