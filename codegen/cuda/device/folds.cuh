// Folds over the threads of a warp.

// Over each aligned group of `kWidth` threads, all of which get the result. The whole warp calls.
template <int kWidth = 32, class T, class Combine>
__device__ T warp_fold(T value, Combine combine) {
#pragma unroll
  for (int distance = kWidth / 2; distance > 0; distance /= 2) {
    value = combine(value, T(__shfl_xor_sync(~0U, +value, distance)));
  }
  return value;
}
