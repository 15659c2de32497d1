#include "passes/analysis/lifetimes.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

namespace tensmith {
namespace {

class Walker {
 public:
  explicit Walker(const Function& function) : histories_(function.buffers.size()) {
    walk(function.steps);
    for (const int buffer : saved_) histories_[buffer].last = now_;
  }

  Lifetime lifetime(int buffer, const Type& type) const {
    const History& history = histories_[buffer];
    const bool sized_by_data = std::ranges::any_of(type.shape, [&](const Expr& size) {
      return std::ranges::any_of(symbols_of(size),
                                 [&](const Expr& symbol) { return bound_.contains(symbol); });
    });
    const int first = sized_by_data ? history.allocated : history.first.value_or(history.allocated);
    return {buffer, first, std::max(first, history.last), sized_by_data};
  }

 private:
  struct History {
    int allocated = 0;
    size_t loop_depth = 0;  // of the allocation
    std::optional<int> first;
    int last = 0;
  };

  struct OpenLoop {
    int start = 0;
    std::vector<int> carried;  // used in this loop, and allocated just outside it
  };

  void walk(const Steps& steps) {
    walk_in_time(steps, now_, [this](const auto& action) { visit(action); });
  }

  void visit(const Launch& launch) {
    for (const int buffer : launch.buffers) use(buffer);
  }

  void visit(const Allocate& allocate) {
    histories_[allocate.buffer].allocated = now_;
    histories_[allocate.buffer].loop_depth = loops_.size();
  }

  void visit(const Copy& copy) {
    use(copy.from);
    use(copy.to);
  }

  void visit(const Hold& hold) {
    use(hold.from);
    use(hold.handle);
    if (hold.earlier) use(*hold.earlier);
  }

  void visit(const Fetch& fetch) { use(fetch.handle); }

  void visit(const Save& save) {
    for (const int buffer : {save.places, save.to}) {
      use(buffer);
      saved_.push_back(buffer);
    }
  }

  void visit(const Bind& bind) {
    bound_.insert(bind.symbol);
    use(bind.buffer);
  }

  void visit(const Check& /*check*/) {}

  void visit(const Branch& branch) {
    use(branch.predicate);
    walk(branch.then);
    walk(branch.otherwise);
  }

  void visit(const Loop& loop) {
    loops_.push_back({.start = now_});
    walk(loop.test);
    ++now_;
    if (!loop.turns) use(loop.predicate);
    walk(loop.body);
    for (const int buffer : loops_.back().carried) histories_[buffer].last = now_;
    loops_.pop_back();
  }

  void use(int buffer) {
    History& history = histories_[buffer];
    int since = now_;
    if (history.loop_depth < loops_.size()) {
      since = loops_[history.loop_depth].start;
      loops_[history.loop_depth].carried.push_back(buffer);
    }
    if (!history.first) history.first = since;
    history.last = now_;
  }

  std::vector<History> histories_;
  std::vector<OpenLoop> loops_;
  absl::flat_hash_set<Expr> bound_;
  std::vector<int> saved_;  // a failure of any later step needs these
  int now_ = 0;
};

}  // namespace

std::vector<Lifetime> temporary_lifetimes(const Function& function) {
  const Walker walker(function);
  std::vector<Lifetime> lifetimes;
  for (int index = 0; index < std::ssize(function.buffers); ++index) {
    const Buffer& buffer = function.buffers[index];
    if (buffer.home == Buffer::Home::temporary) {
      lifetimes.push_back(walker.lifetime(index, buffer.type));
    }
  }
  return lifetimes;
}

}  // namespace tensmith
