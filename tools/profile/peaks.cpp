#include "tools/profile/peaks.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "compiler/arrays/array.h"
#include "tools/timer.h"

namespace tensmith::tools {
namespace {

// Many short trials, of which some escape other processes.
constexpr double kSecondsOfTrials = 0.1;
constexpr int kFewestTrials = 3;
constexpr int64_t kTasksPerThread = 16;
constexpr int64_t kRoundsPerTask = 1 << 13;
constexpr int64_t kCyclesToUseAllThreads = int64_t{1} << 40;

constexpr int64_t kMebibyte = 1 << 20;
constexpr int64_t kCacheMultiple = 4;
constexpr int64_t kFewestMebibytes = 128;
constexpr int64_t kMostMebibytes = 512;
// Prefetchers keep more lines in flight for several streams: 21 GB/s against 14 on an AMD core.
constexpr int64_t kStreams = 8;

// Rounds of independent operations, enough to fill the arithmetic units. They are in assembly so
// that the figure does not depend on how this file is compiled.
struct ArithmeticLoop {
  int64_t flops_per_round;
  void (*run)(int64_t rounds);
};

// clang-format off
#if defined(__x86_64__)

#define TENSMITH_LOOP(before, round, after)                                                     \
  [](int64_t rounds) {                                                                          \
    asm volatile(before "\n1:\n" round "\ndec %0\njnz 1b\n" after : "+r"(rounds) : : "cc",      \
                 "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                 "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                         \
  }
#define TENSMITH_EACH(numbers, instruction) ".irp r," numbers "\n" instruction "\n.endr\n"
#define TENSMITH_FMA_LOOP(vector)                                                               \
  TENSMITH_LOOP("vzeroall",                                                                     \
                TENSMITH_EACH("0,1,2,3,4,5,6,7,8,9,10,11",                                      \
                              "vfmadd231ps %%" vector "14, %%" vector "15, %%" vector "\\r"),   \
                "vzeroupper")

ArithmeticLoop arithmetic_loop(const Target& target) {
  if (target.vector_bytes == 64) return {12 * 16 * 2, TENSMITH_FMA_LOOP("zmm")};
  if (target.has_fma) return {12 * 8 * 2, TENSMITH_FMA_LOOP("ymm")};
  return {14 * 4, TENSMITH_LOOP(
      TENSMITH_EACH("0,1,2,3,4,5,6,7,8,9,10,11,12,13,15", "xorps %%xmm\\r, %%xmm\\r"),
      TENSMITH_EACH("0,1,2,3,4,5,6", "mulps %%xmm15, %%xmm\\r")
      TENSMITH_EACH("7,8,9,10,11,12,13", "addps %%xmm15, %%xmm\\r"), "")};
}

#else

#define TENSMITH_EACH(instruction) \
  ".irp r,0,1,2,3,4,5,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" instruction "\n.endr\n"

ArithmeticLoop arithmetic_loop(const Target& /*target*/) {
  return {22 * 4 * 2, [](int64_t rounds) {
    asm volatile("movi v7.4s, 0\n" TENSMITH_EACH("movi v\\r\\().4s, 0")
                 "1:\n" TENSMITH_EACH("fmla v\\r\\().4s, v7.4s, v7.4s")
                 "subs %0, %0, 1\nb.ne 1b" : "+r"(rounds) : : "cc",
                 "v0", "v1", "v2", "v3", "v4", "v5", "v7", "v16", "v17", "v18", "v19", "v20", "v21",
                 "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31");
  }};
}

#endif
// clang-format on

using Tasks = absl::FunctionRef<void(int64_t begin, int64_t end)>;

double seconds_to_run(const TensmithPool& pool, int64_t count, Tasks tasks) {
  const auto work = [](void* job, int64_t begin, int64_t end, int32_t /*thread*/) {
    (*static_cast<Tasks*>(job))(begin, end);
  };
  const Clock::time_point start = Clock::now();
  pool.run(pool.self, work, &tasks, count, kCyclesToUseAllThreads);
  return seconds_since(start);
}

// In billions per second, where each task does the given amount.
double best_rate(const TensmithPool& pool, int64_t count, int64_t amount, Tasks tasks) {
  double best = std::numeric_limits<double>::infinity();
  const Clock::time_point start = Clock::now();
  for (int trial = 0; trial < kFewestTrials || seconds_since(start) < kSecondsOfTrials; ++trial) {
    best = std::min(best, seconds_to_run(pool, count, tasks));
  }
  return 1e-9 * static_cast<double>(count * amount) / best;
}

double measure_gflops(const Target& target, const TensmithPool& pool) {
  const ArithmeticLoop loop = arithmetic_loop(target);
  return best_rate(pool, kTasksPerThread * pool.threads, kRoundsPerTask * loop.flops_per_round,
                   [&](int64_t begin, int64_t end) { loop.run((end - begin) * kRoundsPerTask); });
}

double measure_gb_per_second(const Target& target, const TensmithPool& pool) {
  const int64_t mebibytes =
      std::clamp<int64_t>(kCacheMultiple * sysconf(_SC_LEVEL3_CACHE_SIZE) / kMebibyte,
                          kFewestMebibytes, kMostMebibytes);
  const Array memory(TENSMITH_U8, {mebibytes, kMebibyte});
  std::byte* data = memory.bytes().data();
  // Pages that were never written would all be one page of zeros.
  seconds_to_run(pool, mebibytes, [&](int64_t begin, int64_t end) {
    std::memset(data + begin * kMebibyte, 1, (end - begin) * kMebibyte);
  });
  return best_rate(pool, mebibytes, kMebibyte, [&](int64_t begin, int64_t end) {
    const volatile std::byte* first = data + begin * kMebibyte;
    const int64_t length = (end - begin) * kMebibyte / kStreams;
    // Reading one byte fetches its whole line.
    for (int64_t at = 0; at < length; at += target.cache_line_bytes) {
#pragma GCC unroll kStreams
      for (int64_t stream = 0; stream < kStreams; ++stream) {
        [[maybe_unused]] const std::byte byte = first[stream * length + at];
      }
    }
  });
}

}  // namespace

Peaks measure_peaks(const Target& target, const TensmithPool& pool) {
  return {measure_gflops(target, pool), measure_gb_per_second(target, pool)};
}

}  // namespace tensmith::tools
