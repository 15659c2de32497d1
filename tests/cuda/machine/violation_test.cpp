// Each fault that the machine catches, beside the code that lacks it.
#include <numeric>

#include "cuda/machine/test_gpu.h"

namespace tensmith::stand_in {
namespace {

using enum Violation::Kind;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::Field;
using ::testing::Property;
using ::testing::Throws;

// With `bad` 0, each reverses groups of 32 numbers. With 1 it has the fault in its name.
constexpr const char* kSource = R"cuda(
#define CASE(name) KERNEL name(const int* __restrict__ in, int* out, int bad)
#define I threadIdx.x
#define MIRROR (threadIdx.x ^ 31)
__shared__ __align__(16) int tile[128];

CASE(global_overrun) { out[I + bad] = in[MIRROR]; }
CASE(global_underrun) { out[I] = in[int(MIRROR) - bad]; }
CASE(global_misaligned) { out[I] = load_pack<4>(in + MIRROR / 4 * 4 + bad).at[MIRROR % 4]; }
CASE(shared_overrun) {
  int* dynamic = reinterpret_cast<int*>(shared);
  dynamic[I + bad] = in[I];
  __syncthreads();
  out[I] = dynamic[MIRROR + bad];
}
CASE(local_overrun) {
  int own[32];
  for (int i = 0; i < 32; ++i) own[i] = in[I / 32 * 32 + i];
  out[I] = own[MIRROR % 32 + bad];
}

CASE(read_after_write) {
  tile[I ^ 32] = in[I ^ 32];
  if (!bad) __syncthreads();
  out[I] = tile[MIRROR];
}
CASE(write_after_read) {
  tile[I] = in[I];
  __syncthreads();
  out[I] = tile[MIRROR];
  const int4 wide = reinterpret_cast<int4*>(tile)[I % 16];
  if (!bad) __syncthreads();
  reinterpret_cast<volatile i16*>(tile)[2 * MIRROR] = wide.x + wide.y + wide.z + wide.w;
}
CASE(write_after_write) {
  reinterpret_cast<volatile u8*>(tile)[bad ? I % 32 : I] = 1;
  out[I] = in[MIRROR];
}
CASE(read_after_atomic) {
  tile[I] = 0;
  __syncthreads();
  atomicMax(&tile[I], in[I]);
  atomicMax(&tile[I ^ 32], in[I ^ 32]);
  if (!bad) __syncthreads();
  out[I] = tile[MIRROR];
}
CASE(race_in_warp) {
  tile[I] = in[I];
  __syncwarp(bad ? 0xffffU << (I & 16) : ~0U);
  out[I] = tile[MIRROR];
}
CASE(race_across_warps) {
  tile[I ^ 32 * bad] = in[I];
  __syncwarp();
  out[I] = tile[MIRROR];
}
CASE(race_in_global) {
  out[I ^ 32] = in[MIRROR ^ 32];
  if (!bad) __syncthreads();
  static_cast<volatile int*>(out)[I] += in[0];
}
CASE(store_to_read_only) {
  const int value = __ldg(in + MIRROR);
  (bad ? const_cast<int*>(in) : out)[I] = value;
}

CASE(copy_not_awaited) {
  copy_async<4>(tile + 64 + I, in, false);
  commit_copies();
  copy_async<4>(tile + I, in + I, true);
  commit_copies();
  bad ? await_copies<1>() : await_copies<0>();
  __syncthreads();
  out[I] = tile[64 + I] + tile[MIRROR];
}
CASE(copy_not_committed) {
  copy_async<4>(tile + I, in + MIRROR, true);
  if (!bad) commit_copies();
  await_copies<0>();
  out[I] = tile[I];
}
CASE(copy_awaited_late) {
  if (I < 16) copy_async<16>(tile + 4 * I, in + 4 * I, true);
  commit_copies();
  __syncthreads();
  await_copies<0>();
  if (!bad) __syncthreads();
  out[I] = tile[MIRROR];
}
CASE(copy_misaligned) {
  if (I < 16) copy_async<16>(tile + 4 * I + bad, in + 4 * I, true);
  commit_copies();
  await_copies<0>();
  __syncthreads();
  out[I] = tile[MIRROR];
}

__device__ void through_matrix(const int* in, int* out, int shift, bool waits) {
  tile[MIRROR] = in[I];
  if (waits) __syncwarp();
  u32 value;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(value)
               : "r"(shared_address(tile + I / 32 * 32 + I % 32 * 4 + shift)) : "memory");
  out[I] = value;
}
CASE(matrix_misaligned) { through_matrix(in, out, bad, true); }
CASE(matrix_race) { through_matrix(in, out, 0, !bad); }
CASE(matrix_of_few) { if (I % 32 >= bad) through_matrix(in, out, 0, true); }

CASE(barrier_skipped) {
  if (I >= bad) __syncthreads();
  out[I] = __shfl_xor_sync(~0U, in[I], 31);
}
CASE(barriers_differ) {
  if (I >= 32 * bad) __syncthreads();
  out[I] = in[MIRROR];
  __syncthreads();
}
CASE(shuffle_skipped) {
  if (I >= bad) out[I] = __shfl_xor_sync(~0U, in[I], 31);
  __syncthreads();
}
CASE(trapped) {
  if (bad && I == 33) __trap();
  out[I] = in[MIRROR];
}

KERNEL last_block_adds(int* parts, int* done, int fences) {
  parts[blockIdx.x] = 1;
  if (fences) __threadfence();
  if (atomicAdd(done, 1) == 1) parts[2] = parts[0] + parts[1];
}

KERNEL unset(int* out) {
  int word;
  asm volatile("{ .reg .b32 never; mov.b32 %0, never; }" : "=r"(word));
  out[blockIdx.x * 32 + I] = word & tile[I] & __shfl_sync(1U << I, I, I ^ 1);
  static_cast<volatile int*>(tile)[I] = 0;
}
)cuda";

TestGpu& gpu() {
  static TestGpu gpu(kSource);
  return gpu;
}

auto violates(Violation::Kind kind, const std::string& pattern) {
  return Throws<Violation>(
      AllOf(Field(&Violation::kind, kind), Property(&Violation::what, ContainsRegex(pattern))));
}

void check(const std::string& name, Violation::Kind kind, const std::string& pattern) {
  SCOPED_TRACE(name);
  std::vector<int> in(64), out(64);
  std::iota(in.begin(), in.end(), 0);
  const auto launch = [&](int bad) { gpu().launch(name, {1, 64, 256}, in, out, bad); };
  const std::string message = name + ", block 0, thread [0-9]+, line [0-9]+ .*" + pattern;
  for (int seed = 0; seed < 4; ++seed) {
    launch(0);
    for (int i = 0; i < 64; ++i) ASSERT_EQ(out[i], i ^ 31);
    EXPECT_THAT([&] { launch(1); }, violates(kind, message));
  }
}

TEST(Violations, OfBounds) {
  check("global_overrun", illegal_address, "st.global.*ends 4 bytes after an allocation");
  check("global_underrun", illegal_address, "ld.global.*starts 4 bytes before an allocation");
  check("shared_overrun", illegal_address, "shared memory: at offset 256 of 256 bytes");
  check("local_overrun", illegal_address, "local memory: at offset 128 of 128 bytes");
}

TEST(Violations, OfAlignment) {
  check("global_misaligned", misaligned_address, "16 bytes");
  check("copy_misaligned", misaligned_address, "cp.async");
  check("matrix_misaligned", misaligned_address, "ldmatrix");
}

TEST(Violations, OfOrder) {
  check("read_after_write", race, "no barrier since");
  check("write_after_read", race, "read these bytes");
  check("write_after_write", race, "wrote these bytes");
  check("read_after_atomic", race, "atomically");
  check("race_in_warp", race, "wrote these bytes, with no __syncwarp");
  check("race_across_warps", race, "no barrier since");
  check("matrix_race", race, "ldmatrix.*no __syncwarp");
  check("race_in_global", race, "another warp wrote");
  check("store_to_read_only", race, "ld.global.nc");
}

TEST(Violations, OfOrderAmongBlocks) {
  std::vector<int> parts(3);
  const auto launch = [&](int fences) {
    std::vector<int> done(1);
    gpu().launch("last_block_adds", {2, 1}, parts, done, fences);
  };
  launch(1);
  EXPECT_EQ(parts[2], 2);
  EXPECT_THAT([&] { launch(0); }, violates(race, "no barrier or fence"));
}

TEST(Violations, OfAsynchronousCopies) {
  check("copy_not_awaited", race, "has not waited");
  check("copy_not_committed", race, "has not waited");
  check("copy_awaited_late", race, "shared memory");
}

TEST(Violations, OfMeetings) {
  check("barrier_skipped", deadlock, "bar.sync.*shfl.sync");
  check("barriers_differ", deadlock, "bar.sync.*bar.sync");
  check("shuffle_skipped", deadlock, "shfl.sync.*bar.sync");
  check("matrix_of_few", deadlock, "all 32 lanes");
  check("trapped", trap, "trap");
}

TEST(Violations, WhatIsUndefinedIsPoison) {
  std::vector<int> out(3 * 32);
  gpu().launch("unset", {3, 32}, out);
  EXPECT_THAT(out, Each(-1));
}

TEST(Violations, OfThePtx) {
  AddressSpace memory;
  const auto load = [&](const std::string& line) {
    return load_module(
        ".target sm_90a\n.global .b8 table[4];\n.entry f() { .reg .b32 %r<2>;\n" + line + "\n}",
        memory);
  };
  EXPECT_THAT([&] { load("vadd.s32 %r0, %r1, 1;"); },
              violates(bad_ptx, "line 4 .*vadd.*unknown instruction"));
  EXPECT_THAT([&] { load("add.sat.s32 %r0, %r1, 1;"); }, violates(bad_ptx, "because of .sat"));
  EXPECT_THAT([&] { load("add.s32 %r0, %r2, 1;"); }, violates(bad_ptx, "unknown operand '%r2'"));
  EXPECT_THAT([&] { load("add.s32 %r0, %r1"); }, violates(bad_ptx, "expected ;"));
  EXPECT_EQ(memory.bytes_in_use(), 0);
  EXPECT_EQ(load("add.s32 %r0, %r1, 1;").architecture, 90);
}

}  // namespace
}  // namespace tensmith::stand_in
