// Measures what this machine can do at best, to compare kernels with.
#pragma once

#include "ir/target.h"
#include "runtime/tensmith_model.h"

namespace tensmith::tools {

struct Peaks {
  double gflops = 0;         // float32 multiplications and additions in registers
  double gb_per_second = 0;  // reading from main memory
};

// Uses all of the pool's threads, and the target's instructions, which this machine must have.
Peaks measure_peaks(const Target& target, const TensmithPool& pool);

}  // namespace tensmith::tools
