#include "runtime/pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>
#include <vector>

#include "runtime/thread_count.h"

namespace tensmith::runtime {
namespace {

using namespace std::chrono_literals;

// More threads than a small machine has cores, so that workers are descheduled at awkward times.
constexpr int threads = 5;
constexpr int64_t many_cycles = 1 << 30;

class FixedThreadCount : public testing::Environment {
  void SetUp() override {
    setenv("TENSMITH_NUM_THREADS", std::to_string(threads).c_str(), 1);
    ASSERT_EQ(shared_pool()->threads, threads);
  }
};
testing::Environment* const environment = testing::AddGlobalTestEnvironment(new FixedThreadCount);

template <class Work>
void launch(int64_t tasks, int64_t cycles, Work work) {
  TensmithWork call = [](void* job, int64_t begin, int64_t end, int32_t thread) {
    (*static_cast<Work*>(job))(begin, end, thread);
  };
  shared_pool()->run(shared_pool()->self, call, &work, tasks, cycles);
}

bool runs_each_task_once(unsigned seed, int launches) {
  std::mt19937_64 random(seed);
  for (int i = 0; i < launches; ++i) {
    std::vector<int> runs(random() % 200);
    std::array<std::atomic<bool>, threads> in_use{};
    std::atomic<bool> sound = true;
    launch(std::ssize(runs), int64_t{1} << (random() % 24),
           [&](int64_t begin, int64_t end, int32_t thread) {
             if (begin >= end || in_use.at(thread).exchange(true)) sound = false;
             for (int64_t task = begin; task < end; ++task) ++runs.at(task);
             in_use.at(thread) = false;
           });
    if (!sound || std::ranges::count(runs, 1) != std::ssize(runs)) return false;
  }
  return true;
}

// Each task waits for the others, so this holds only if every thread takes one.
bool all_threads_take_part() {
  std::atomic<int64_t> arrived = 0;
  std::atomic<bool> met = true;
  auto deadline = std::chrono::steady_clock::now() + 5s;
  launch(threads, many_cycles, [&](int64_t, int64_t, int32_t) {
    ++arrived;
    while (arrived < threads && met) {
      std::this_thread::sleep_for(100us);
      if (std::chrono::steady_clock::now() > deadline) met = false;
    }
  });
  return met;
}

TEST(Pool, RunsEachTaskOnce) { EXPECT_TRUE(runs_each_task_once(1, 20000)); }

TEST(Pool, CoversAHugeRange) {
  constexpr int64_t tasks = (int64_t{1} << 62) + 12345;
  std::atomic<int64_t> covered = 0;
  launch(tasks, many_cycles, [&](int64_t begin, int64_t end, int32_t) { covered += end - begin; });
  EXPECT_EQ(covered, tasks);
}

TEST(Pool, KeepsASmallLaunchOnTheCaller) {
  std::vector<std::thread::id> callers;
  launch(100, 1000,
         [&](int64_t, int64_t, int32_t) { callers.push_back(std::this_thread::get_id()); });
  EXPECT_EQ(callers, std::vector{std::this_thread::get_id()});
}

TEST(Pool, WorkersSleepAndWake) {
  ASSERT_TRUE(runs_each_task_once(2, 100));
  std::this_thread::sleep_for(200ms);
  std::clock_t before = std::clock();
  std::this_thread::sleep_for(200ms);
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 50);
  EXPECT_TRUE(all_threads_take_part());
}

TEST(Pool, ServesManyCallers) {
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (unsigned seed = 0; seed < 4; ++seed) {
    callers.emplace_back([seed] { EXPECT_TRUE(runs_each_task_once(seed, 3000)); });
  }
}

TEST(Pool, SurvivesAForkDuringALaunch) {
  std::jthread caller([](const std::stop_token& stop) {
    while (!stop.stop_requested()) launch(64, many_cycles, [](int64_t, int64_t, int32_t) {});
  });
  for (int round = 0; round < 5; ++round) {
    pid_t child = fork();
    if (child == 0) _exit(all_threads_take_part() && runs_each_task_once(3, 200) ? 0 : 1);
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }
}

int32_t processors_under(const std::vector<std::pair<std::string, std::string>>& files) {
  auto root = std::filesystem::path(testing::TempDir()) / ("cgroup" + std::to_string(getpid()));
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  int32_t processors = cgroup_processors((root / "membership").c_str(), root.c_str());
  std::filesystem::remove_all(root);
  return processors;
}

TEST(ThreadCount, FollowsTheTightestQuota) {
  EXPECT_EQ(processors_under({{"membership", "0::/a/b\n"},
                              {"a/b/cpu.max", "max 100000\n"},
                              {"a/cpu.max", "350000 100000\n"},
                              {"cpu.max", "800000 100000\n"}}),
            3);
  EXPECT_EQ(processors_under({{"membership", "3:cpuset:/x\n2:cpu,cpuacct:/hidden\n"},
                              {"cpu/cpu.cfs_quota_us", "50000\n"},
                              {"cpu/cpu.cfs_period_us", "100000\n"}}),
            1);
  EXPECT_EQ(processors_under({{"membership", "1:cpu:/\n"},
                              {"cpu/cpu.cfs_quota_us", "-1\n"},
                              {"cpu/cpu.cfs_period_us", "100000\n"}}),
            max_threads);
  EXPECT_EQ(processors_under({}), max_threads);
}

TEST(ThreadCount, FindsTheQuotaOfANestedContainer) {
  const std::string deep = "/" + std::string(200, 'a') + "/" + std::string(200, 'b');
  std::string membership;
  for (int line = 0; line < 12; ++line) membership += "5:other:" + deep + "\n";
  EXPECT_EQ(processors_under({{"membership", membership + "2:cpuacct,cpu:" + deep + "\n"},
                              {"cpuacct,cpu" + deep + "/cpu.cfs_quota_us", "200000\n"},
                              {"cpuacct,cpu" + deep + "/cpu.cfs_period_us", "100000\n"}}),
            2);
}

}  // namespace
}  // namespace tensmith::runtime
