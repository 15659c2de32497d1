// The tiles of a matrix product in shared memory, and the sums that one warp makes of them.

// Keeps the value in a register. Else the compiler works it out again in each round of a loop.
template <class T>
__device__ T pinned(T value) {
  if constexpr (sizeof(T) == 4) {
    u32 bits = bit_cast<u32>(value);
    asm volatile("" : "+r"(bits));
    return bit_cast<T>(bits);
  } else {
    u64 bits = bit_cast<u64>(value);
    asm volatile("" : "+l"(bits));
    return bit_cast<T>(bits);
  }
}

template <class T>
__device__ void prefetch(const T* place) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(place)));
}

// `kPlaces` rows or columns of a matrix, by `kDepth` elements of its other dimension. Each line has
// its 16-byte packs permuted, so that the same pack of neighbouring lines lies in other banks:
// every `kAlike` lines, they move by `kTwist`. `kReadInPairs` suits threads that read two packs
// each.
template <class T, int kPlaces, int kDepth, bool kDepthInnermost, int kTwist, int kAlike = 1,
          bool kReadInPairs = false>
struct SharedTile {
  using Element = T;
  static constexpr bool kAlongDepth = kDepthInnermost;
  static constexpr u32 kBytes = kPlaces * kDepth * sizeof(T);
  static constexpr u32 kLine = (kAlongDepth ? kDepth : kPlaces) * sizeof(T);
  static constexpr u32 kPeriod = kLine < 128 ? kLine : 128;

  __device__ static constexpr u32 offset(u32 place, u32 depth) {
    const u32 line = kAlongDepth ? place : depth;
    const u32 plain = line * kLine + (kAlongDepth ? depth : place) * sizeof(T);
    const u32 twist = (line / (128 / kPeriod * kAlike) * kTwist * 16) % kPeriod;
    return plain ^ twist ^ (kReadInPairs ? plain >> 3 & 16 : 0);
  }

  // The element that lies so much further than the one at `start`, which may include a multiple of
  // 128. Each distance must share no bit with the coordinate that it adds to. Constant distances
  // then cost a few registers for all, and the rest is part of the instruction.
  __device__ static T* at(u32 start, u32 places, u32 depth) {
    const u32 distance = offset(places, depth);
    return reinterpret_cast<T*>(shared + (start ^ (distance & 112)) + (distance & ~112));
  }
};

// A warp's `kRows` by `kColumns` sums on tensor cores, over `kDepth` elements of each pair of
// tiles.
template <class Left, class Right, int kRows, int kColumns, int kDepth>
struct TensorSums {
  using T = typename Left::Element;
  static constexpr int kPack = 16 / sizeof(T);

  // Those of two packs of depth.
  struct Fragments {
    u32 left[kRows / 16][4], right[kColumns / 16][4];
  };

  f32 sums[kRows / 16][kColumns / 8][4] = {};
  Fragments waiting = {};
  u32 row, column, left, right;

  // A fragment is four matrices: two of 8 places, by two of a pack of depth. The left operand
  // counts them by places first, the right one by depth first.
  template <class Tile, bool kIsLeft>
  __device__ static u32 lane_offset(u32 lane, u32 place, u32 depth) {
    if (!Tile::kAlongDepth && sizeof(T) == 4)
      return Tile::offset(place + lane / 4, depth + lane % 4);
    place += (kIsLeft ? lane / 8 % 2 : lane / 16) * 8;
    depth += (kIsLeft ? lane / 16 : lane / 8 % 2) * kPack;
    return Tile::kAlongDepth ? Tile::offset(place + lane % 8, depth)
                             : Tile::offset(place, depth + lane % 8);
  }

  template <class Tile, bool kIsLeft>
  __device__ static void load(u32 (&to)[4], u32 start, int place, int depth) {
    if constexpr (Tile::kAlongDepth || sizeof(T) == 2) {
      load_matrices<!Tile::kAlongDepth>(to, Tile::at(start, place, depth));
    } else {  // the hardware transposes only 16-bit elements
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        to[i] = __float_as_uint(*Tile::at(start, place + (kIsLeft ? i % 2 : i / 2) * 8,
                                          depth + (kIsLeft ? i / 2 : i % 2) * kPack));
      }
    }
    if constexpr (sizeof(T) == 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) to[i] = to_tf32(__uint_as_float(to[i]));
    }
  }

  __device__ TensorSums(u32 lane, u32 first_row, u32 first_column, u32 depth)
      : row(first_row + lane / 4),
        column(first_column + lane % 4 * 2),
        left(pinned(lane_offset<Left, true>(lane, first_row, depth))),
        right(pinned(lane_offset<Right, false>(lane, first_column, depth) + Left::kBytes)) {}

  // The right tile follows the left one, which starts at `slot`. Fragments are loaded one turn
  // before their use, so the tensor cores have work across the barrier and during `start_copies`.
  template <class Copies>
  __device__ __forceinline__ void add(u32 slot, Copies start_copies) {
#pragma unroll
    for (int depth = 0; depth < kDepth; depth += 2 * kPack) {
      Fragments next;
#pragma unroll
      for (int i = 0; i < kRows / 16; ++i)
        load<Left, true>(next.left[i], slot + left, 16 * i, depth);
#pragma unroll
      for (int j = 0; j < kColumns / 16; ++j) {
        load<Right, false>(next.right[j], slot + right, 16 * j, depth);
      }
      if (depth == 0) start_copies();
      add_waiting();
      waiting = next;
    }
  }

  __device__ __forceinline__ void add_waiting() {
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) {
      const u32* pair = waiting.right[j / 2] + j % 2 * 2;
#pragma unroll
      for (int i = 0; i < kRows / 16; ++i) {
        multiply_tile<T>(sums[i][j], waiting.left[i], pair[0], pair[1]);
      }
    }
  }

  template <class Results>
  __device__ __forceinline__ void store(u32 slice) const {
    const u32 start = slice * Results::kBytes + Results::offset(row, column);
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns / 8; ++j) {
        const f32* pair = sums[i / 2][j] + i % 2 * 2;
        *reinterpret_cast<float2*>(Results::at(start, 8 * i, 8 * j)) = {pair[0], pair[1]};
      }
    }
  }
};

// The `kCount` rows or columns that a thread has, as one of `kLanes`: every so many single ones if
// their packs run along the depth, and else every so many packs.
template <class Tile, int kCount, int kLanes>
struct ThreadPlaces {
  using T = typename Tile::Element;
  static constexpr int kPack = 16 / sizeof(T);
  static constexpr int kRun = Tile::kAlongDepth ? 1 : kCount < kPack ? kCount : kPack;

  // From the thread's first.
  __device__ static constexpr int distance(int i) { return i / kRun * kRun * kLanes + i % kRun; }

  __device__ __forceinline__ static void load(T (&to)[kCount][kPack], u32 start) {
    constexpr int kWidth = Tile::kAlongDepth ? kPack : kRun;
#pragma unroll
    for (int depth = 0; depth < kPack; depth += kWidth / kRun) {
#pragma unroll
      for (int i = 0; i < kCount; i += kRun) {
        const auto pack =
            *reinterpret_cast<const Pack<T, kWidth>*>(Tile::at(start, distance(i), depth));
#pragma unroll
        for (int j = 0; j < kWidth; ++j) to[i + j % kRun][depth + j / kRun] = pack.at[j];
      }
    }
  }
};

// The same sums by fused multiply-adds, on 4 by 8 lanes. Neighbouring lanes form squares, whose
// common addresses let a 16-byte load serve half a warp at once.
template <class Left, class Right, int kRows, int kColumns, int kDepth>
struct FusedSums {
  using T = typename Left::Element;
  using Rows = ThreadPlaces<Left, kRows / 4, 4>;
  using Columns = ThreadPlaces<Right, kColumns / 8, 8>;
  static constexpr int kPack = 16 / sizeof(T);
  // Some 256 multiply-adds between two branches: more would only take longer to compile.
  static constexpr int kUnrolled = kRows * kColumns >= 2048 ? 1 : 2;

  T sums[kRows / 4][kColumns / 8] = {};
  u32 row, column, left, right;

  __device__ FusedSums(u32 lane, u32 first_row, u32 first_column, u32 depth)
      : row(first_row + (lane % 2 + lane / 16 * 2) * Rows::kRun),
        column(first_column + lane / 2 % 8 * Columns::kRun),
        left(pinned(Left::offset(row, depth))),
        right(pinned(Right::offset(column, depth))) {}

  template <class Copies>
  __device__ __forceinline__ void add(u32 slot, Copies start_copies) {
    start_copies();
#pragma unroll kUnrolled
    for (u32 depth = 0; depth < kDepth; depth += kPack) {
      T a[kRows / 4][kPack];
      T b[kColumns / 8][kPack];
      Rows::load(a, slot + (left ^ Left::offset(0, depth)));
      Columns::load(b, slot + Left::kBytes + (right ^ Right::offset(0, depth)));
#pragma unroll
      for (int k = 0; k < kPack; ++k) {
#pragma unroll
        for (int i = 0; i < kRows / 4; ++i) {
#pragma unroll
          for (int j = 0; j < kColumns / 8; ++j) sums[i][j] = fma(a[i][k], b[j][k], sums[i][j]);
        }
      }
    }
  }

  template <class Results>
  __device__ __forceinline__ void store(u32 slice) const {
    const u32 start = slice * Results::kBytes + Results::offset(row, column);
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns / 8; j += Columns::kRun) {
        Pack<T, Columns::kRun> pack;
#pragma unroll
        for (int k = 0; k < Columns::kRun; ++k) pack.at[k] = sums[i][j + k];
        *reinterpret_cast<decltype(pack)*>(
            Results::at(start, Rows::distance(i), Columns::distance(j))) = pack;
      }
    }
  }
};

// `kCount` neighbouring results, each the sum of what the warps of `kSlices` have stored.
template <class Results, int kSlices, int kCount>
__device__ Pack<typename Results::Element, kCount> load_results(u32 row, u32 column) {
  using T = typename Results::Element;
  constexpr int kWidth = kCount * sizeof(T) < 16 ? kCount : 16 / sizeof(T);
  const u32 start = Results::offset(row, column);
  Pack<T, kCount> total;
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) {
#pragma unroll
    for (int i = 0; i < kCount; i += kWidth) {
      const auto pack = *reinterpret_cast<const Pack<T, kWidth>*>(
          Results::at(start, 0, i) + slice * (Results::kBytes / sizeof(T)));
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        total.at[i + j] = slice == 0 ? pack.at[j] : total.at[i + j] + pack.at[j];
      }
    }
  }
  return total;
}

// The row and the column of a tile. Tiles go down bands of `kBand` rows, so that those under way
// at one time form a square, and share their operands in the L2 cache.
template <u32 kBand>
__device__ uint2 tile_position(u32 tile, u32 rows, u32 columns) {
  if (rows <= kBand) return {tile % rows, tile / rows};
  if (columns <= kBand) return {tile / columns, tile % columns};
  const u32 first = tile / (kBand * columns) * kBand;
  const u32 rest = tile - first * columns;
  const u32 height = first + kBand <= rows ? kBand : rows % kBand;
  return {first + rest % height, rest / height};
}
