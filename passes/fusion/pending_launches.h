// The launches of a function that is being scheduled. Their kernels are made last, since only then
// is it known which buffers never leave their kernel.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <vector>

#include "passes/fusion.h"
#include "passes/fusion/catalog.h"
#include "passes/fusion/row_group.h"

namespace tensmith::fusion {

class PendingLaunches {
 public:
  PendingLaunches(Function& function, Catalog& catalog, const FusionOptions& options)
      : function_(function), catalog_(catalog), options_(options) {}

  // Both give a launch for the function's steps, which only `finish` can read.
  Launch of_group(RowGroup group);
  Launch of_routine(Launch launch, Kernel kernel);

  // Keeps the buffer in the function's memory, as a host step or a routine needs it.
  void share(int buffer) { shared_.insert(buffer); }

  // Makes the kernels, and takes their local buffers out of the function's memory.
  void finish();

 private:
  int add_group(RowGroup group);
  std::pair<Kernel, Launch> finish_group(int number) const;
  void append_suited(Steps& steps, int number);
  void split_unsuited_groups(Steps& steps);
  bool is_local(int buffer) const;
  void make_kernels(Steps& steps);

  Function& function_;
  Catalog& catalog_;
  const FusionOptions& options_;

  std::vector<RowGroup> groups_;
  absl::flat_hash_map<int, int> first_user_;  // buffer to group
  absl::flat_hash_set<int> shared_;           // buffers that several groups, or the host, use
};

}  // namespace tensmith::fusion
