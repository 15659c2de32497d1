// The steps of attention for one warp, which has 16 queries. A thread holds rows `lane / 4` and 8
// more, as the elements 0, 1 and 2, 3 of each tile of 8 columns.
//
// Rows in shared memory end in 16 spare bytes, which spreads their starts over the banks.

// Float32 goes through the tensor cores as two tf32 parts, unless `kParts` is 1.
template <int kParts, int kCount>
struct Split {
  u32 high[kCount], low[kCount];
  __device__ void set(int at, f32 x) {
    high[at] = to_tf32(x);
    low[at] = __float_as_uint(x - __uint_as_float(high[at]));
  }
};

// Takes elements `at` and `at + 1` of b. The small terms come first.
template <int kParts, int kCount>
__device__ void multiply_split(f32 (&sums)[4], const Split<kParts, 4>& a,
                               const Split<kParts, kCount>& b, int at) {
  if constexpr (kParts == 2) {
    multiply_tile<f32>(sums, a.low, b.high[at], b.high[at + 1]);
    multiply_tile<f32>(sums, a.high, b.low[at], b.low[at + 1]);
  }
  multiply_tile<f32>(sums, a.high, b.high[at], b.high[at + 1]);
}

template <int kParts>
__device__ Split<kParts, 4> split_all(const u32 (&bits)[4]) {
  Split<kParts, 4> parts;
#pragma unroll
  for (int i = 0; i < 4; ++i) parts.set(i, __uint_as_float(bits[i]));
  return parts;
}

template <int kParts, int kDepth, class T, int kTiles>
__device__ void multiply_keys(f32 (&scores)[kTiles][4], const T* queries, const T* keys) {
  constexpr int kPack = 16 / sizeof(T);
  constexpr int kRow = kDepth + kPack;
  const u32 lane = threadIdx.x % 32;
  queries += (threadIdx.x / 32 * 16 + lane % 16) * kRow + lane / 16 * kPack;
  keys += (lane / 16 * 8 + lane % 8) * kRow + lane / 8 % 2 * kPack;
#pragma unroll(sizeof(T) == 2 ? 8 : 2)
  for (int depth = 0; depth < kDepth; depth += 2 * kPack) {
    u32 a[4], b[4];
    load_matrices<false>(a, queries + depth);
#pragma unroll
    for (int tile = 0; tile < kTiles; tile += 2) {
      load_matrices<false>(b, keys + tile * 8 * kRow + depth);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if constexpr (sizeof(T) == 2) {
          multiply_tile<T>(scores[tile + half], a, b[2 * half], b[2 * half + 1]);
        } else {
          multiply_split(scores[tile + half], split_all<kParts>(a), split_all<kParts>(b), 2 * half);
        }
      }
    }
  }
}

// What is known of the softmax of a thread's two rows, from the keys so far.
template <class T>
struct RunningSoftmax {
  T peak[2] = {minus_infinity(), minus_infinity()};
  T total[2] = {};  // of this thread's columns
  T shrink[2];      // what the last step did to earlier weights

  __device__ static T minus_infinity() { return __uint_as_float(0xff800000); }

  // A mask may be the lowest float, so the difference comes before the scaling.
  __device__ static T power(T x, T shift) {
    T result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"((x - shift) * 1.44269504f));
    return result;
  }

  // Turns scores into weights that are yet to be divided by the total. A NaN shows in that.
  template <int kTiles>
  __device__ void step(T (&scores)[kTiles][4]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      T highest = peak[row];
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) highest = fmaxf(highest, scores[i / 2][2 * row + i % 2]);
      highest = warp_fold<4>(highest, [](T a, T b) { return fmaxf(a, b); });
      const T shift = highest == minus_infinity() ? 0 : highest;
      shrink[row] = power(peak[row], shift);
      peak[row] = highest;
      T sum = 0;
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) {
        T& score = scores[i / 2][2 * row + i % 2];
        score = power(score, shift);
        sum += score;
      }
      total[row] = fma(total[row], shrink[row], sum);
    }
  }

  __device__ T row_total(int row) const {
    return warp_fold<4>(total[row], [](T a, T b) { return a + b; });
  }
};

template <class T>
__device__ u32 round_pair(f32 first, f32 second) {
  u32 pair;
  if constexpr (is_same<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

// sums = sums * shrink + weights * values
template <int kParts, class T, int kSums, int kTiles>
__device__ void multiply_values(f32 (&sums)[kSums][4], const f32 (&shrink)[2],
                                const f32 (&weights)[kTiles][4], const T* values) {
  constexpr int kRow = kSums * 8 + 16 / sizeof(T);
  const u32 lane = threadIdx.x % 32;
  if constexpr (sizeof(T) == 2) {
    values += lane % 16 * kRow + lane / 16 * 8;
#pragma unroll
    for (int i = 0; i < 4 * kSums; ++i) sums[i / 4][i % 4] *= shrink[i % 4 / 2];
#pragma unroll
    for (int tile = 0; tile < kTiles; tile += 2) {
      u32 a[4], b[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        a[i] =
            round_pair<T>(weights[tile + i / 2][i % 2 * 2], weights[tile + i / 2][i % 2 * 2 + 1]);
      }
#pragma unroll
      for (int sum = 0; sum < kSums; sum += 2) {
        load_matrices<true>(b, values + tile * 8 * kRow + sum * 8);
        multiply_tile<T>(sums[sum], a, b[0], b[1]);
        multiply_tile<T>(sums[sum + 1], a, b[2], b[3]);
      }
    }
  } else {
    // A thread holds the weights of keys 2t and 2t + 1, and the product wants those of t and t + 4
    // from it. So the values are taken in that order too.
    values += lane % 4 * 2 * kRow + lane / 4;
    Split<kParts, 4> a[kTiles];
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) a[i / 4].set(i % 4, weights[i / 4][i % 2 * 2 + i % 4 / 2]);
#pragma unroll
    for (int sum = 0; sum < kSums; sum += 2) {
      f32 fresh[2][4] = {};  // tensor cores round toward zero, so their sums stay short
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) {
        const T* pair = values + i / 2 * 8 * kRow + (sum + i % 2) * 8;
        Split<kParts, 2> b;
        b.set(0, pair[0]);
        b.set(1, pair[kRow]);
        multiply_split(fresh[i % 2], a[i / 2], b, 0);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        f32& total = sums[sum + i / 4][i % 4];
        total = fma(total, shrink[i % 4 / 2], fresh[i / 4][i % 4]);
      }
    }
  }
}
