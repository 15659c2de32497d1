// Greedy non-maximum suppression.

template <class T>
struct alignas(16) CornerBox {
  T left, top, right, bottom;

  __device__ T area() const { return (right - left) * (bottom - top); }

  // The comparisons pass over NaN as those of the CPU's routine do.
  __device__ bool suppresses(CornerBox box, T threshold) const {
    const auto larger = [](T a, T b) { return a < b ? b : a; };
    const auto smaller = [](T a, T b) { return b < a ? b : a; };
    const T common = larger(0, smaller(right, box.right) - larger(left, box.left)) *
                     larger(0, smaller(bottom, box.bottom) - larger(top, box.top));
    return (common > 0 || threshold < 0) && common / (area() + box.area() - common) > threshold;
  }
};

// A block decides on 32 boxes at a time, one for each lane. Its warps share out the boxes that were
// kept before, and the 32 themselves.
template <int kThreads, class T>
__device__ void suppress_boxes(const CornerBox<T>* boxes, i64 count, T threshold, i64 candidates,
                               i64 limit, CornerBox<T>* kept_boxes, bool* is_kept) {
  constexpr int kWarps = kThreads / 32;
  __shared__ u32 lost[kWarps], beaten_by[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  i64 first = 0;
  for (i64 kept = 0; first < candidates && kept < limit; first += 32) {
    const int present = minimum<i64>(32, candidates - first);
    const CornerBox<T> box = boxes[first + minimum(lane, present - 1)];
    bool loses = lane >= present;
#pragma unroll 2
    for (i64 k = warp; k < kept; k += kWarps) loses |= kept_boxes[k].suppresses(box, threshold);
    const u32 losers = __ballot_sync(~0U, loses);
    if (lane == 0) lost[warp] = losers;
#pragma unroll 1
    for (int k = warp; k < present; k += kWarps) {
      const u32 beaten = __ballot_sync(~0U, boxes[first + k].suppresses(box, threshold));
      if (lane == 0) beaten_by[k] = beaten;
    }
    __syncthreads();
    u32 open = ~0U, winners = 0;
#pragma unroll
    for (int other = 0; other < kWarps; ++other) open &= ~lost[other];
    while (open != 0 && kept + __popc(winners) < limit) {
      const int best = __ffs(open) - 1;
      winners |= 1U << best;
      open &= ~(beaten_by[best] | 1U << best);
    }
    if (warp == 0 && first + lane < count) {
      const bool wins = winners >> lane & 1;
      is_kept[first + lane] = wins;
      if (wins) kept_boxes[kept + __popc(winners & ((1U << lane) - 1))] = box;
    }
    kept += __popc(winners);
    __syncthreads();
  }
  for (i64 i = first + threadIdx.x; i < count; i += kThreads) is_kept[i] = false;
}
