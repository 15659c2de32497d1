// Random graphs as CUDA code on the stand-in driver, against the interpreter.
#include "codegen/random_check.h"
#include "seeds.h"

namespace tensmith::testing {
namespace {

// Enough for many blocks, and for tiles with ragged edges.
constexpr int64_t kElementLimit = 30'000;

TEST(RandomGraphs, CudaCodeAgreesWithTheInterpreter) {
  const std::vector<Target> targets = runnable_targets();
  for (uint64_t seed : seeds(20)) {
    check_random_graph(seed, kElementLimit, targets[seed % targets.size()]);
  }
}

}  // namespace
}  // namespace tensmith::testing
