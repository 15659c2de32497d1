// What correct code computes on the machine, against the host's own arithmetic.
#include <bit>
#include <cmath>
#include <random>
#include <set>

#include "cuda/machine/test_gpu.h"

namespace tensmith::stand_in {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

constexpr const char* kSource = R"cuda(
template <class T>
__device__ void functions(const T* in, T* out) {
  const T x = in[threadIdx.x], y = in[threadIdx.x * 7 % blockDim.x];
  const T all[] = {exp(x), expm1(x), log(x), log1p(x), sin(x), cos(x), tanh(x), erf(x), pow(x, y),
                   fmod(x, y), sqrt(x), rsqrt(x), x / y, floor(x), rint(x), fmax(x, y)};
  for (int i = 0; i < 16; ++i) out[threadIdx.x * 16 + i] = all[i];
}
KERNEL floats(const f32* in, f32* out) { functions(in, out); }
KERNEL doubles(const f64* in, f64* out) { functions(in, out); }

KERNEL integers(const i64* in, i64* out) {
  const i64 a = in[threadIdx.x], b = in[blockIdx.x];
  const u32 x = a, y = b;
  i64 sum, field;
  asm("{ .reg .b32 a<2>, b<2>; mov.b64 {a0, a1}, %1; mov.b64 {b0, b1}, %2;"
      "add.cc.u32 a0, a0, b0; addc.u32 a1, a1, b1; mov.b64 %0, {a0, a1}; }" : "=l"(sum) : "l"(a), "l"(b));
  asm("bfe.s64 %0, %1, 20, 24;" : "=l"(field) : "l"(a));
  u32 inserted, choice, found;
  asm("bfi.b32 %0, %1, %2, 4, 8;" : "=r"(inserted) : "r"(x), "r"(y));
  asm("lop3.b32 %0, %1, %2, 0xff00, 0xca;" : "=r"(choice) : "r"(x), "r"(y));
  asm("bfind.u32 %0, %1;" : "=r"(found) : "r"(x));
  const i64 all[] = {safe_div(a, b), safe_rem(i16(a), i16(b)), i64(__umul64hi(a, b)), __mulhi(x, y),
                     i64(i32(x)) * i32(y), shift_right(i8(a), i8(b & 15)), __popcll(a), __clz(x),
                     __brev(x) >> 31, __byte_perm(x, y, 0x4703), __funnelshift_l(x, y, 5), sum, field,
                     inserted, choice, found};
  for (int i = 0; i < 16; ++i) out[(blockIdx.x * blockDim.x + threadIdx.x) * 16 + i] = all[i];
}

KERNEL packed(u32* x) {
  const u32 a = x[0], b = x[1];
  asm("dp2a.lo.u32.u32 %0, %1, %2, 1;" : "=r"(x[0]) : "r"(a), "r"(b));
  asm("dp2a.hi.s32.u32 %0, %1, %2, 1;" : "=r"(x[1]) : "r"(a), "r"(b));
  asm("dp4a.u32.s32 %0, %1, %2, 1;" : "=r"(x[2]) : "r"(a), "r"(b));
}

KERNEL narrow(const f32* in, u32* out) {
  const f32 x = in[threadIdx.x];
  u32 pair;
  u16 cut;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x), "f"(1.0f));
  asm("cvt.rz.f16.f32 %0, %1;" : "=h"(cut) : "f"(x));
  const u32 all[] = {f16(x).bits, cut, pair, to_tf32(x), u32(__float2int_rn(x))};
  for (int i = 0; i < 5; ++i) out[threadIdx.x * 5 + i] = all[i];
}
KERNEL widen(f32* out, u16* back) {
  const u16 bits = blockIdx.x * blockDim.x + threadIdx.x;
  back[bits] = f16(out[bits] = f32(bit_cast<f16>(bits))).bits;
}
KERNEL directed(f32* x) {
  const f32 one = x[0], tiny = x[1];
  x[0] = __fadd_ru(one, tiny);
  x[1] = __fmaf_rd(tiny, -tiny, one);
  x[2] = one + tiny;
  x[3] = __int2float_rz(int(x[3]) - 1);
}

// A is 16 by 32 bytes and B is 32 bytes by 8, both by rows.
template <class T>
__device__ void product(const f32* a, const f32* b, f32* out) {
  constexpr int kDepth = 32 / sizeof(T);
  __shared__ __align__(16) T left[16][kDepth], right[2 * kDepth][8];
  const int lane = threadIdx.x, g = lane / 4, t = lane % 4;
  for (int i = lane; i < 16 * kDepth; i += 32) {
    left[i / kDepth][i % kDepth] = T(a[i]);
    right[i / 8][i % 8] = T(b[i % (8 * kDepth)]);
  }
  __syncwarp();
  u32 x[4], y[4];
  load_matrices<false>(x, &left[lane % 16][lane / 16 * kDepth / 2]);
  if constexpr (sizeof(T) == 2) {
    load_matrices<true>(y, right[lane]);
  } else {
    for (int i = 0; i < 2; ++i) y[i] = bit_cast<u32>(right[t + 4 * i][g]);
  }
  f32 sums[4];
  for (int i = 0; i < 4; ++i) sums[i] = out[(g + i / 2 * 8) * 8 + 2 * t + i % 2];
  multiply_tile<T>(sums, x, y[0], y[1]);
  for (int i = 0; i < 4; ++i) out[(g + i / 2 * 8) * 8 + 2 * t + i % 2] = sums[i];
}
KERNEL product_f16(const f32* a, const f32* b, f32* out) { product<f16>(a, b, out); }
KERNEL product_bf16(const f32* a, const f32* b, f32* out) { product<bf16>(a, b, out); }
KERNEL product_tf32(const f32* a, const f32* b, f32* out) { product<f32>(a, b, out); }
KERNEL product_f64(const f32* a, const f32* b, f32* out) {
  const int i = threadIdx.x;
  f64 x = out[2 * i], y = out[2 * i + 1];
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+d"(x), "+d"(y) : "d"(f64(a[i])), "d"(f64(b[i % 4 * 8 + i / 4])));
  out[2 * i] = x, out[2 * i + 1] = y;
}

KERNEL together(int* out) {
  const int i = threadIdx.x;
  u32 below;
  asm("mov.u32 %0, %%lanemask_lt;" : "=r"(below));
  const int all[] = {__shfl_up_sync(~0U, i, 3, 8), __shfl_down_sync(~0U, i, 3, 8),
                     __shfl_xor_sync(~0U, i, 5), __shfl_sync(~0U, i, 18, 16),
                     int(__ballot_sync(~0U, i % 4 == 0) & below), __any_sync(~0U, i == 40),
                     int(__match_any_sync(~0U, i / 8)), __reduce_add_sync(0xffffU << (i & 16), i),
                     __syncthreads_count(i % 3 == 0), __syncthreads_and(i < 63)};
  for (int k = 0; k < 10; ++k) out[i * 10 + k] = all[k];
}

KERNEL atomics(int* totals, int* tickets) {
  __shared__ int greatest;
  if (threadIdx.x == 0) greatest = 0;
  __syncthreads();
  atomicMax(&greatest, threadIdx.x);
  tickets[atomicAdd(totals, 1)] = blockIdx.x * blockDim.x + threadIdx.x;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(totals + 1, greatest);
  if (atomicCAS(totals + 2, 0, 7) == 0) ++totals[3];
}

__constant__ int steps[3] = {3, 1, 2};
__device__ __noinline__ int collatz(int n, const int* table) {
  int count = 0;
  for (; n != table[1]; ++count) n = n % 2 ? table[0] * n + table[1] : n / table[2];
  return count;
}
KERNEL diverge(int* out) {
  const int i = threadIdx.x;
  __shared__ int near[3];
  int own[3] = {3, 1, 2};
  if (i < 3) near[i] = steps[i];
  if (i >= 50) return;
  __syncthreads();
  const int count = collatz(i + 1, i % 3 == 0 ? near : i % 3 == 1 ? own : steps);
  out[2 * i + 1] = __activemask();
  int jump;
  asm("{ table: .branchtargets even, odd; brx.idx %1, table;"
      "even: mov.s32 %0, 0; bra end; odd: mov.s32 %0, 1000; end: }" : "=r"(jump) : "r"(i % 2));
  out[2 * i] = count + jump;
}

template <class T>
__device__ void strided(T* data, int stride) {
  __shared__ T tile[1024];
  tile[threadIdx.x * stride] = data[threadIdx.x * stride];
  __syncthreads();
  data[threadIdx.x] = tile[(threadIdx.x ^ 1) * stride];
}
KERNEL strided_4(int* data, int stride) { strided(data, stride); }
KERNEL strided_16(int4* data, int stride) { strided(data, stride); }
)cuda";

TestGpu& gpu() {
  static TestGpu gpu(kSource);
  return gpu;
}

template <class T>
void check_functions(const char* name) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> in{0,
                    -0.0,
                    1,
                    -1,
                    2.5,
                    1e6,
                    -3e11,
                    1e30,
                    Limits::max(),
                    Limits::denorm_min(),
                    Limits::infinity(),
                    -Limits::infinity(),
                    Limits::quiet_NaN()};
  std::mt19937 random(in.size());
  while (in.size() < 500)
    in.push_back(std::ldexp(std::normal_distribution<T>()(random), in.size() % 16 - 8));
  std::vector<T> out(16 * in.size());
  gpu().launch(name, {1, 500}, in, out);
  for (size_t i = 0; i < in.size(); ++i) {
    const T x = in[i], y = in[i * 7 % in.size()];
    using namespace std;
    const vector<T> all{exp(x),  expm1(x), log(x),    log1p(x),   sin(x),  cos(x),
                        tanh(x), erf(x),   pow(x, y), fmod(x, y), sqrt(x), 1 / sqrt(x),
                        x / y,   floor(x), rint(x),   fmax(x, y)};
    for (size_t k = 0; k < all.size(); ++k) {
      const T got = out[16 * i + k],
              error = 4 * (Limits::epsilon() * abs(all[k]) + Limits::denorm_min());
      ASSERT_TRUE(isfinite(all[k]) ? abs(got - all[k]) <= error
                  : isnan(all[k])  ? isnan(got)
                                   : got == all[k])
          << "function " << k << " of " << x << ", " << y << " is " << all[k] << ", not " << got;
    }
  }
}

TEST(Machine, RunsTheFloatFunctions) { check_functions<float>("floats"); }
TEST(Machine, RunsTheDoubleFunctions) { check_functions<double>("doubles"); }

TEST(Machine, ComputesWithIntegers) {
  std::vector<int64_t> in{1, -2, 7, 0xffffffff, INT64_MAX - 2}, out(40 * 40 * 16);
  std::mt19937_64 random(in.size());
  while (in.size() < 40) in.push_back(int64_t(random()) >> in.size());
  gpu().launch("integers", {40, 40}, in, out);
  for (size_t i = 0; i < 40 * 40; ++i) {
    const int64_t a = in[i % 40], b = in[i / 40];
    const uint32_t x = a, y = b;
    const int64_t product = int64_t{int32_t(x)} * int32_t(y);
    const std::vector<int64_t> all{a / b,
                                   int16_t(a) % int16_t(b),
                                   int64_t(__uint128_t{uint64_t(a)} * uint64_t(b) >> 64),
                                   product >> 32,
                                   product,
                                   int8_t(a) >> (b & 15),
                                   std::popcount(uint64_t(a)),
                                   std::countl_zero(x),
                                   x & 1,
                                   x >> 24 | (x & 0xff) << 8 | y >> 24 << 16 | y << 24,
                                   y << 5 | x >> 27,
                                   int64_t(uint64_t(a) + b),
                                   a << 20 >> 40,
                                   (y & ~0xff0) | (x << 4 & 0xff0),
                                   (x & y) | (~x & 0xff00),
                                   31 - std::countl_zero(x)};
    ASSERT_THAT(std::span(out).subspan(16 * i, 16), ElementsAreArray(all)) << a << ", " << b;
  }
}

TEST(Machine, MultipliesPackedIntegers) {
  std::vector<int> x{int(0xfffe0103), int(0x80070605), 0};
  gpu().launch("packed", {}, x);
  EXPECT_THAT(x, ElementsAre(1 + 0x103 * 5 + 0xfffe * 6, 1 + 0x103 * 7 - 2 * 0x80,
                             1 + 3 * 5 + 6 + 0xfe * 7 - 0xff * 0x80));
}

TEST(Machine, RoundsAsEachConversionSays) {
  std::vector<float> in{1 + 0x1p-11, 1 + 0x3p-11, -0x3p-25, 65520, 1 + 0x3p-8, 3e9, NAN};
  std::vector<uint32_t> out(5 * in.size());
  gpu().launch("narrow", {1, 7}, in, out);
  EXPECT_THAT(out,
              ElementsAreArray<uint32_t>({0x3c00, 0x3c00, 0x3f803f80, 0x3f802000, 1,          //
                                          0x3c02, 0x3c01, 0x3f803f80, 0x3f804000, 1,          //
                                          0x8002, 0x8001, 0xb3c03f80, 0xb3c00000, 0,          //
                                          0x7c00, 0x7bff, 0x47803f80, 0x47800000, 65520,      //
                                          0x3c0c, 0x3c0c, 0x3f823f80, 0x3f818000, 1,          //
                                          0x7c00, 0x7bff, 0x4f333f80, 0x4f32e000, INT32_MAX,  //
                                          0x7fff, 0x7fff, 0x7fff3f80, 0x7fffe000, 0}));
  std::vector<float> x{1, 0x1p-30, 0, 0x1p26};
  gpu().launch("directed", {}, x);
  EXPECT_THAT(x, ElementsAre(1 + 0x1p-23, 1 - 0x1p-24, 1, 0x1p26 - 4));
}

TEST(Machine, WidensEveryHalf) {
  std::vector<float> out(1 << 16);
  std::vector<uint16_t> back(1 << 16);
  gpu().launch("widen", {64, 1024}, out, back);
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const float value =
        bits < 0x400 ? std::ldexp(bits, -24) : std::ldexp(0x400 + bits % 0x400, bits / 0x400 - 25);
    ASSERT_TRUE(out[bits] == value && out[bits + 0x8000] == -value && back[bits] == bits) << bits;
  }
  EXPECT_EQ(out[0x7c00], INFINITY);
  EXPECT_TRUE(std::isnan(out[0x7c01]));
}

// `noise` is in bits that the instruction drops.
void check_product(const char* name, int rows, int depth, float noise) {
  std::mt19937 random(depth);
  const auto numbers = [&](int count) {
    std::vector<float> values(count);
    for (float& value : values) value = int(random() % 31) - 15;
    return values;
  };
  std::vector<float> a = numbers(rows * depth), b = numbers(depth * 8), out = numbers(rows * 8),
                     sums = out;
  for (int i = 0; i < rows * 8; ++i) {
    for (int k = 0; k < depth; ++k) sums[i] += a[i / 8 * depth + k] * b[k * 8 + i % 8];
  }
  for (float& value : a) value *= 1 + noise;
  EXPECT_EQ(gpu().launch(name, {1, 32}, a, b, out).tensor_instructions, 1);
  EXPECT_EQ(out, sums) << name;
}

TEST(Machine, MultipliesFragments) {
  check_product("product_f16", 16, 16, 0);
  check_product("product_bf16", 16, 16, 0);
  check_product("product_tf32", 16, 8, 0x1p-11);
  check_product("product_f64", 8, 4, 0);
}

TEST(Machine, ShufflesAndVotes) {
  std::vector<int> out(64 * 10);
  gpu().launch("together", {1, 64}, out);
  for (int i = 0; i < 64; ++i) {
    EXPECT_THAT(std::span(out).subspan(10 * i, 10),
                ElementsAre(i % 8 < 3 ? i : i - 3, i % 8 > 4 ? i : i + 3, i ^ 5, i / 16 * 16 + 2,
                            0x11111111 % (1U << i % 32), i >= 32, 0xff << (i & 24),
                            i / 16 * 256 + 120, 22, 0));
  }
}

TEST(Machine, RunsAtomicsInAnOrderThatTheSeedDecides) {
  std::set<int> first_blocks, first_warps, first_lanes;
  for (int repeat = 0; repeat < 16; ++repeat) {
    std::vector<int> totals(4), tickets(5 * 100);
    gpu().launch("atomics", {5, 100}, totals, tickets);
    EXPECT_THAT(totals, ElementsAre(500, 5 * 99, 7, 1));
    EXPECT_EQ(std::set(tickets.begin(), tickets.end()).size(), 500);
    first_blocks.insert(tickets[0] / 100);
    first_warps.insert(tickets[0] % 100 / 32);
    first_lanes.insert(tickets[0] % 100 % 32);
  }
  EXPECT_GT(first_blocks.size(), 1);
  EXPECT_GT(first_warps.size(), 1);
  EXPECT_GT(first_lanes.size(), 1);
}

TEST(Machine, DivergesAndComesTogether) {
  std::vector<int> out(2 * 50);
  gpu().launch("diverge", {1, 70}, out);
  for (int i = 0; i < 50; ++i) {
    int count = 0;
    for (int n = i + 1; n != 1; ++count) n = n % 2 != 0 ? 3 * n + 1 : n / 2;
    EXPECT_EQ(out[2 * i], count + i % 2 * 1000);
    EXPECT_EQ(out[2 * i + 1], i < 32 ? -1 : (1 << 18) - 1);
  }
}

TEST(Machine, CountsSectorsAndBankConflicts) {
  std::vector<int> data(4096);
  const auto costs = [&](const char* name, int stride) {
    const Counts counts = gpu().launch(name, {1, 32}, data, stride);
    return std::vector{counts.global_bytes, counts.global_sectors, counts.bank_conflicts};
  };
  EXPECT_THAT(costs("strided_4", 1), ElementsAre(256, 4 + 4, 0));
  EXPECT_THAT(costs("strided_4", 3), ElementsAre(256, 12 + 4, 0));
  EXPECT_THAT(costs("strided_4", 32), ElementsAre(256, 32 + 4, 2 * 31));
  EXPECT_THAT(costs("strided_16", 1), ElementsAre(1024, 16 + 16, 0));
  EXPECT_THAT(costs("strided_16", 2), ElementsAre(1024, 32 + 16, 2 * 4));
  EXPECT_THAT(costs("strided_16", 9), ElementsAre(1024, 32 + 16, 0));
  EXPECT_EQ(gpu().entry("strided_4").static_shared_bytes, 4096);
  EXPECT_THAT(gpu().entry("strided_4").parameter_bytes, ElementsAre(8, 4));
}

}  // namespace
}  // namespace tensmith::stand_in
