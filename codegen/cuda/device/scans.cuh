// Running folds.

// The value of a lane of the thread's aligned group of `kLanes`. The whole warp calls.
template <int kLanes, class T>
__device__ T value_in_lane(T value, int lane) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (u32 i = 0; i < sizeof words / 4; ++i) words[i] = __shfl_sync(~0U, words[i], lane, kLanes);
  memcpy(&value, words, sizeof(T));
  return value;
}

// A product that cannot overflow. A zero followed by large factors must give 0, not 0 * inf.
template <class Real>
struct ScaledProduct {
  Real fraction;
  i64 exponent;

  ScaledProduct() = default;
  __device__ explicit ScaledProduct(Real x, i64 scale = 0) {
    int shift;
    fraction = frexp(x, &shift);
    exponent = scale + shift;
  }
  __device__ explicit operator Real() const {
    constexpr i64 kBeyondRange = 4096;
    return ldexp(fraction, int(minimum(maximum(exponent, -kBeyondRange), kBeyondRange)));
  }
  __device__ ScaledProduct operator*(ScaledProduct other) const {
    return ScaledProduct(fraction * other.fraction, exponent + other.exponent);
  }
};

// `kWidth` threads, which are part of a warp or a whole block, share a row. At each step, a thread
// takes `kPacks` packs of `kPack` neighbouring terms.
template <class Total, int kWidth, int kPacks, int kPack>
struct RowScan {
  static constexpr int kLanes = kWidth < 32 ? kWidth : 32;
  static constexpr int kWarps = kWidth / kLanes;

  // Turns the packs of neighbouring lanes into running folds that continue `total`.
  template <class Combine>
  static __device__ Total scan_lanes(Total total, Total (&pack)[kPack], Combine combine) {
#pragma unroll
    for (int i = 1; i < kPack; ++i) pack[i] = combine(pack[i - 1], pack[i]);
    Total before = total;
    Total through = pack[kPack - 1];
    if constexpr (kLanes > 1) {
      const int lane = threadIdx.x % kLanes;
#pragma unroll
      for (int distance = 1; distance < kLanes; distance *= 2) {
        const Total earlier = value_in_lane<kLanes>(through, (lane - distance) & (kLanes - 1));
        if (lane >= distance) through = combine(earlier, through);
      }
      const Total earlier = value_in_lane<kLanes>(through, (lane - 1) & (kLanes - 1));
      if (lane > 0) before = combine(total, earlier);
      through = value_in_lane<kLanes>(through, kLanes - 1);
    }
#pragma unroll
    for (int i = 0; i < kPack; ++i) pack[i] = combine(before, pack[i]);
    return combine(total, through);
  }

  // Gives what precedes the thread's warp, and adds all warps to `total`.
  template <class Combine>
  static __device__ Total scan_warps(Total& total, Total own, Combine combine) {
    __shared__ Total totals[kWarps];
    if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = own;
    __syncthreads();
    Total before = total;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      if (warp == threadIdx.x / 32) before = total;
      total = combine(total, totals[warp]);
    }
    __syncthreads();
    return before;
  }

  // Continues `total` over [begin, end), which is whole packs and equally long for all threads of a
  // warp, unless each has its own row. `read` and `write` take a position and a pack.
  template <class Combine, class Read, class Write>
  static __device__ Total run(i64 begin, i64 end, Total total, Total identity, Combine combine,
                              Read read, Write write) {
    const int offset = (threadIdx.x % kWidth / 32 * kPacks * 32 + threadIdx.x % kLanes) * kPack;
#pragma unroll 1
    for (; begin < end; begin += kWidth * kPacks * kPack) {
      Total packs[kPacks][kPack];
      // Without branches, all loads are under way at once.
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        read(minimum(begin + offset + p * kLanes * kPack, end - kPack), packs[p]);
      }
      Total own = kWarps > 1 ? identity : total;
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
#pragma unroll
        for (int i = 0; i < kPack; ++i) {
          if (begin + offset + p * kLanes * kPack >= end) packs[p][i] = identity;
        }
        own = scan_lanes(own, packs[p], combine);
      }
      if constexpr (kWarps > 1) {
        const Total before = scan_warps(total, own, combine);
#pragma unroll
        for (int i = 0; i < kPacks * kPack; ++i) {
          packs[i / kPack][i % kPack] = combine(before, packs[i / kPack][i % kPack]);
        }
      } else {
        total = own;
      }
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        const i64 position = begin + offset + p * kLanes * kPack;
        if (position < end) write(position, packs[p]);
      }
    }
    return total;
  }

  // Of `count` totals that lie `stride` apart.
  template <class Combine>
  static __device__ Total fold(const Total* totals, i64 count, i64 stride, Total identity,
                               Combine combine) {
    return RowScan < Total, kWidth, kWidth == 1 ? kPacks : 1,
           1 > ::run(
                   0, count, identity, identity, combine,
                   [&](i64 position, Total* pack) { *pack = totals[position * stride]; },
                   [](i64, Total*) {});
  }
};
