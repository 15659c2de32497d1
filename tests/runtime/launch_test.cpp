// What a kernel is told of its scratch memory, under a pool whose order of tasks is fixed.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <utility>
#include <vector>

#include "runtime/call.h"

namespace tensmith::runtime {
namespace {

using testing::ElementsAre;

std::vector<int64_t> flags;  // the `resumes` of each call of the kernel

// Its argument is a stamp, which it leaves in the scratch memory.
void kernel(const int64_t* arguments, int64_t /*begin*/, int64_t /*end*/, void* scratch,
            int64_t* /*fault*/, int64_t resumes) {
  flags.push_back(resumes);
  if (scratch == nullptr) return;
  auto& stamp = *static_cast<int64_t*>(scratch);
  if (resumes != 0) EXPECT_EQ(stamp, *arguments);
  stamp = *arguments;
}

class Launches : public testing::Test {
 protected:
  struct Turn {
    int64_t task;
    int32_t thread;
  };

  Launches() {
    flags.clear();
    call.temporaries = &temporaries;
    call.context.pool = &pool;
  }
  ~Launches() override { temporaries.clear(); }

  // Gives the flags of the tasks that ran.
  std::vector<int64_t> launch(int64_t tasks, int64_t scratch_bytes, bool joins_next = false) {
    const int64_t* stamp = &(stamps.at(launched) = launched + 1);
    ++launched;
    EXPECT_EQ(tensmith_host_launch(&call, kernel, stamp, tasks, scratch_bytes, 1000 * tasks,
                                   nullptr, 0, 0, joins_next ? 1 : 0),
              TENSMITH_OK);
    return std::exchange(flags, {});
  }

  static void run(void* self, TensmithWork work, void* job, int64_t /*tasks*/, int64_t /*cycles*/) {
    for (const auto [task, thread] : static_cast<Launches*>(self)->turns) {
      work(job, task, task + 1, thread);
    }
  }

  std::vector<Turn> turns = {{0, 0}, {1, 1}, {2, 0}, {3, 1}};
  TensmithPool pool{.size = sizeof pool, .self = this, .threads = 2, .run = run};
  Temporaries temporaries{};
  std::array<int64_t, 8> stamps{};
  int64_t launched = 0;
  Call call{};
};

TEST_F(Launches, ResumeAfterTheFirstTaskOfEachThread) {
  for (const int64_t scratch_bytes : {64, 64, 1 << 20, 64}) {
    EXPECT_THAT(launch(4, scratch_bytes), ElementsAre(0, 0, 1, 1));
  }
}

TEST_F(Launches, DoNotResumeWithoutScratchMemory) {
  EXPECT_THAT(launch(4, 0), ElementsAre(0, 0, 0, 0));
}

TEST_F(Launches, DoNotResumeAfterAnotherOfTheirBatch) {
  turns = {{0, 0}, {1, 0}, {3, 0}, {2, 0}, {4, 1}, {5, 1}};
  EXPECT_THAT(launch(3, 64, true), ElementsAre());
  EXPECT_THAT(launch(3, 64), ElementsAre(0, 1, 0, 0, 0, 1));
}

TEST_F(Launches, StartAnewInAPoolOfAnotherSize) {
  EXPECT_THAT(launch(4, 1 << 20), ElementsAre(0, 0, 1, 1));
  pool.threads = 40;
  turns = {{0, 39}, {1, 0}, {2, 39}, {3, 0}};
  EXPECT_THAT(launch(4, 64), ElementsAre(0, 0, 1, 1));
}

}  // namespace
}  // namespace tensmith::runtime
