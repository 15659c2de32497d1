// How many threads this process should use.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

inline constexpr int32_t max_threads = 256;

// TENSMITH_NUM_THREADS if it is a positive number; else the affinity mask, capped by the quota.
int32_t thread_count();

// The whole processors that the quotas of a process's cgroups allow, in [1, max_threads].
// `membership` is a file like /proc/self/cgroup, and `root` is where the cgroups are mounted.
int32_t cgroup_processors(const char* membership, const char* root);

}  // namespace tensmith::runtime
