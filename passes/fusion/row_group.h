// Loop nests that run together, row by row, so that what one writes is still in cache when the next
// reads it. A softmax, a normalisation or attention becomes one kernel this way.
#pragma once

#include <absl/functional/function_ref.h>

#include <vector>

#include "ir/program.h"
#include "passes/fusion/nests.h"

namespace tensmith::fusion {

class RowGroup {
 public:
  explicit RowGroup(Nest first);

  // Whether the nest touches a buffer that the group writes, or writes one that it touches.
  bool conflicts_with(const Nest& nest) const;
  // Takes the nest if it reads only the row at hand of what the group writes.
  bool try_add(Nest& nest);

  // Whether it starts with a product, and could still go on to another.
  bool awaits_product() const {
    return nests_[0].chains && nests_[0].by_rows && (nests_.size() == 1 || !nests_.back().chains);
  }

  const std::vector<Nest>& nests() const { return nests_; }

  // Smaller groups that do the same, in order: with each product apart, or else the
  // heaviest nest.
  std::vector<RowGroup> pieces() const;

  // The kernel, and its launch without the kernel's number. `is_private` says which of the buffers
  // written here nothing else uses; of those, the kernel keeps one row at a time.
  std::pair<Kernel, Launch> finish(absl::FunctionRef<bool(int)> is_private) const;

 private:
  bool try_add_as_it_is(Nest& nest);
  bool reads_own_rows(const Nest& nest, size_t depth) const;
  const Nest* writer_of(int buffer) const;

  std::vector<Nest> nests_;
  size_t depth_ = 0;  // how many leading dimensions number the rows
};

}  // namespace tensmith::fusion
