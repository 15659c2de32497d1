// A merge sort of keys with their positions. Positions break ties, which makes it stable.

// What a thread sorts or merges at a time. An odd number spreads a warp over all banks.
enum : int { kSortItems = 9 };

template <class Key>
struct alignas(2 * sizeof(Key)) SortItem {
  Key position, key;

  // Follows every real item.
  static __device__ SortItem padding() { return {Key(-1), Key(-1)}; }

  __device__ bool operator<(SortItem other) const {
    if constexpr (sizeof(Key) == 4) {
      return (u64(key) << 32 | position) < (u64(other.key) << 32 | other.position);
    } else {
      return key < other.key || (key == other.key && position < other.position);
    }
  }
};

// The items from `rank` on in the merger of the sorted [begin, middle) and [middle, end).
template <class Item>
__device__ void merge_from(const Item* items, int begin, int middle, int end, int rank,
                           Item (&own)[kSortItems]) {
  int low = maximum(0, rank - (end - middle));
  for (int high = minimum(rank, middle - begin); low < high;) {
    const int taken = (low + high) >> 1;
    if (items[middle + rank - 1 - taken] < items[begin + taken]) {
      high = taken;
    } else {
      low = taken + 1;
    }
  }
  int a = begin + low;
  int b = middle + rank - low;
  const auto head = [&](int at, int limit) {
    return at < limit ? Item(items[at]) : Item::padding();
  };
  Item left = head(a, middle);
  Item right = head(b, end);
#pragma unroll
  for (int i = 0; i < kSortItems; ++i) {
    const bool takes_right = right < left;
    own[i] = takes_right ? right : left;
    a += !takes_right;
    b += takes_right;
    const Item next = head(takes_right ? b : a, takes_right ? end : middle);
    left = takes_right ? left : next;
    right = takes_right ? next : right;
  }
}

template <class Item>
__device__ void sort_registers(Item (&own)[kSortItems]) {
#pragma unroll
  for (int round = 0; round < kSortItems; ++round) {
#pragma unroll
    for (int i = round % 2; i + 1 < kSortItems; i += 2) {
      const Item a = own[i], b = own[i + 1];
      own[i] = b < a ? b : a;
      own[i + 1] = b < a ? a : b;
    }
  }
}

// Sorts each `span` of the `count` items in shared memory. Several spans must be `kSortItems` times
// a power of two long. It starts and ends with a barrier.
template <class Item>
__device__ void sort_spans(Item* items, int count, int span) {
  const int first = threadIdx.x * kSortItems;
  Item own[kSortItems];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSortItems; ++i) {
    own[i] = first + i < count ? Item(items[first + i]) : Item::padding();
  }
  if (first < count) sort_registers(own);
#pragma unroll 1
  for (int threads = 1;; threads *= 2) {
    if (first < count) {
#pragma unroll
      for (int i = 0; i < kSortItems; ++i) items[first + i] = own[i];
    }
    __syncthreads();
    const int run = threads * kSortItems;
    if (run >= span) return;
    const int begin = (threadIdx.x & -(2 * threads)) * kSortItems;
    if (first < count) {
      merge_from(items, begin, minimum(begin + run, count), minimum(begin + 2 * run, count),
                 first - begin, own);
    }
    __syncthreads();
  }
}

// A block sorts several rows, each padded to `span`, or one tile of a longer row.
// `read(row, position)` gives an item, and `write(row, rank, item)` takes one.
template <class Item, int kThreads, class Read, class Write>
__device__ void sort_tile(i64 rows, i64 length, u32 span, Read read, Write write) {
  constexpr u32 kTile = kThreads * kSortItems;
  Item* items = reinterpret_cast<Item*>(shared);
  const u32 tiles = (length + kTile - 1) / kTile;
  const i64 first_row = i64(blockIdx.x / tiles) * (kTile / span);
  const i64 start = i64(blockIdx.x % tiles) * kTile;
#pragma unroll 3
  for (u32 step = 0; step < kSortItems; ++step) {
    const u32 i = step * kThreads + threadIdx.x;
    const i64 row = first_row + i / span, position = start + i % span;
    const Item item = read(minimum(row, rows - 1), minimum(position, length - 1));
    items[i] = position < length ? item : Item::padding();
  }
  sort_spans(items, minimum<i64>(kTile, (rows - first_row) * span), span);
#pragma unroll 1
  for (u32 i = threadIdx.x; i < kTile; i += kThreads) {
    const i64 row = first_row + i / span, rank = start + i % span;
    if (row < rows && rank < length) write(row, rank, items[i]);
  }
}

// How many of the first `rank` items of a merger come from `a`. A warp tries 32 answers at a time.
template <class Item>
__device__ i64 merger_cut(const Item* a, i64 a_count, const Item* b, i64 b_count, i64 rank) {
  i64 low = maximum<i64>(0, rank - b_count);
  for (i64 high = minimum(rank, a_count); low < high;) {
    const i64 step = (high - low + 31) >> 5;
    const i64 taken = low + threadIdx.x % 32 * step;
    const bool is_too_few = taken < high && a[taken] < b[rank - 1 - taken];
    const int too_few = __popc(__ballot_sync(~0U, is_too_few));
    high = minimum(high, low + too_few * step);
    if (too_few > 0) low += (too_few - 1) * step + 1;
  }
  return low;
}

// Rows consist of sorted runs of `kTile << pass` items. A block makes one tile of the merger of two
// runs, unless that holds none of their `keep` least items.
template <class Item, int kThreads, class Write>
__device__ void merge_tile(const Item* from, i64 length, i64 keep, int pass, Write write) {
  constexpr i64 kTile = kThreads * kSortItems;
  Item* items = reinterpret_cast<Item*>(shared);
  __shared__ i64 cuts[2];
  const u32 tiles = (length + kTile - 1) / kTile;
  const i64 row = blockIdx.x / tiles, tile = blockIdx.x % tiles;
  const i64 begin = (tile & -(2LL << pass)) * kTile;
  const i64 rank = tile * kTile - begin;
  if (rank >= keep) return;
  const i64 a_count = minimum(kTile << pass, length - begin);
  const i64 b_count = minimum(kTile << pass, length - begin - a_count);
  const int count = minimum(kTile, a_count + b_count - rank);
  const Item* a = from + row * length + begin;
  const Item* b = a + a_count;
  if (const int warp = threadIdx.x / 32; warp < 2) {
    const i64 cut = merger_cut(a, a_count, b, b_count, rank + warp * count);
    if (threadIdx.x % 32 == 0) cuts[warp] = cut;
  }
  __syncthreads();
  const int middle = cuts[1] - cuts[0];
  a += cuts[0];
  b += rank - cuts[0] - middle;
  Item own[kSortItems];
#pragma unroll
  for (int step = 0; step < kSortItems; ++step) {
    const int i = minimum<int>(step * kThreads + threadIdx.x, count - 1);
    own[step] = (i < middle ? a : b)[i];
  }
#pragma unroll
  for (int step = 0; step < kSortItems; ++step) items[step * kThreads + threadIdx.x] = own[step];
  __syncthreads();
  merge_from(items, 0, middle, count, threadIdx.x * kSortItems, own);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSortItems; ++i) items[threadIdx.x * kSortItems + i] = own[i];
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += kThreads) write(row, begin + rank + i, items[i]);
}

// A block finds the `keep` least items of [begin, end), at most one for each thread, and gives that
// of the rank `threadIdx.x`. The least items of `keep` threads bound them, so few others are
// sorted.
template <class Item, int kThreads, class Read>
__device__ Item select_least(i64 begin, i64 end, int keep, Read read) {
  constexpr int kAtOnce = kSortItems - 1;  // leaves room for those that are kept
  Item* items = reinterpret_cast<Item*>(shared);
  __shared__ int held;
  Item bound = Item::padding();
#pragma unroll 4
  for (i64 at = begin + threadIdx.x; at < end; at += kThreads) bound = minimum(bound, read(at));
  items[threadIdx.x] = bound;
  int count = kThreads;
#pragma unroll 1
  for (int kept = 0;; kept = minimum(count, keep)) {
    if (threadIdx.x == 0) held = kept;
    sort_spans(items, count, count);
    if (begin >= end) return int(threadIdx.x) < count ? Item(items[threadIdx.x]) : Item::padding();
    if (count >= keep) bound = items[keep - 1];
    // The sorted items were either the threads' least, none of which stays, or candidates.
    __syncthreads();
    do {
      Item own[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        own[i] = read(minimum(begin + i * kThreads + threadIdx.x, end - 1));
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const bool is_candidate = begin + i * kThreads + threadIdx.x < end && !(bound < own[i]);
        if (is_candidate) items[atomicAdd(&held, 1)] = own[i];
      }
      begin += kAtOnce * kThreads;
      __syncthreads();
      count = held;
      __syncthreads();
    } while (begin < end && count <= kThreads);
  }
}
