// Folds over the threads of a warp or a block. Their order is fixed, so results repeat.

// The least one from `value` on, which is positive.
__device__ inline i32 power_of_two(i32 value) { return 1 << (32 - __clz(value - 1)); }

template <class T, int kCount>
__device__ void move_sums(T (&from)[kCount], T (&to)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    to[i] += from[i];
    from[i] = 0;
  }
}

// Over the lanes whose numbers differ only in the bits from `low` up to, but without, `high`.
template <class T, int kCount, class Combine>
__device__ void fold_lanes(T (&values)[kCount], Combine combine, u32 low, u32 high) {
#pragma unroll
  for (u32 distance = 16; distance > 0; distance /= 2) {
    if (distance < low || distance >= high) continue;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values[i] = combine(values[i], T(__shfl_xor_sync(~0U, +values[i], distance)));
    }
  }
}

// Over each aligned group of `kWidth` threads, all of which get the result. The whole warp calls.
template <int kWidth = 32, class T, class Combine>
__device__ T warp_fold(T value, Combine combine) {
  T values[] = {value};
  fold_lanes(values, combine, 1, kWidth);
  return values[0];
}

// Over each aligned group of `width` threads, a power of two. `room` holds 32 of each value.
template <class T, int kCount, class Combine>
__device__ void fold_neighbours(T (&values)[kCount], char* room, Combine combine, u32 width) {
  fold_lanes(values, combine, 1, width);
  if (width <= 32) return;
  T* const parts = reinterpret_cast<T*>(room);
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, last = width / 32 - 1;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (lane == 0) parts[32 * i + warp] = values[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = parts[32 * i + (warp & ~last) + (lane & last)];
  fold_lanes(values, combine, 1, last + 1);
}

// Over the threads that lie a multiple of `distance` apart, a power of two. Those that are `wanted`
// get the results. `room` holds every thread's values.
template <int kThreads, class T, int kCount, class Combine>
__device__ void fold_block(T (&values)[kCount], char* room, Combine combine, u32 distance,
                           bool wanted) {
  fold_lanes(values, combine, distance, 32);
  const u32 step = distance < 32 ? 32 : distance;
  if (step == kThreads) return;
  T* const parts = reinterpret_cast<T*>(room);
#pragma unroll
  for (int i = 0; i < kCount; ++i) parts[kThreads * i + threadIdx.x] = values[i];
  __syncthreads();
  if (!wanted) return;
  const u32 first = threadIdx.x & (step - 1);
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = parts[kThreads * i + first];
  for (u32 other = step; other < kThreads; other += step) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values[i] = combine(values[i], parts[kThreads * i + first + other]);
    }
  }
}
