// Stable sorting of rows of unsigned keys, by a radix sort that starts at the leading digit. It
// descends only into the buckets that hold wanted ranks, so a selection takes linear time.
#include "runtime/routines/routine.h"

namespace tensmith::runtime {
namespace {

constexpr int64_t kFewItems = 24;  // an insertion sort is faster up to here
constexpr int kMaxDigitBits = 11;  // so that the lines being written fit the cache

template <class Key>
struct Item {
  Key key, position;
};

int bit_length(uint64_t value) { return value == 0 ? 0 : 64 - __builtin_clzll(value); }

// `from` may be `to`.
template <class Key>
void insert_each(const Item<Key>* from, Item<Key>* to, int64_t count) {
  for (int64_t next = 0; next < count; ++next) {
    const Item<Key> item = from[next];
    int64_t at = next;
    for (; at > 0 && item.key < to[at - 1].key; --at) to[at] = to[at - 1];
    to[at] = item;
  }
}

// Puts the items of the ranks [first, last) at those places of `result`, which is `items` or
// `spare`. Each level takes five bits or more off the keys' range, which bounds the recursion.
template <class Key>
void order(Item<Key>* items, Item<Key>* spare, Item<Key>* result, int64_t count, int64_t first,
           int64_t last) {
  if (count <= kFewItems) return insert_each(items, result, count);
  Key low = items[0].key;
  Key high = low;
  for (int64_t i = 1; i < count; ++i) {
    low = items[i].key < low ? items[i].key : low;
    high = items[i].key > high ? items[i].key : high;
  }
  if (low == high) return insert_each(items, result, count);

  const int bits = bit_length(count) < kMaxDigitBits ? bit_length(count) : kMaxDigitBits;
  const int shift = bit_length(high - low) > bits ? bit_length(high - low) - bits : 0;
  const auto buckets = static_cast<int64_t>((high - low) >> shift) + 1;
  Key cursors[1 << kMaxDigitBits];
  __builtin_memset(cursors, 0, buckets * sizeof(Key));
  for (int64_t i = 0; i < count; ++i) ++cursors[(items[i].key - low) >> shift];
  Key total = 0;
  for (int64_t bucket = 0; bucket < buckets; ++bucket) {
    const Key size = cursors[bucket];
    cursors[bucket] = total;
    total += size;
  }
  for (int64_t i = 0; i < count; ++i) spare[cursors[(items[i].key - low) >> shift]++] = items[i];

  // Small buckets that follow one another share one insertion sort.
  int64_t pending = 0;
  int64_t begin = 0;
  for (int64_t bucket = 0; begin < last && bucket < buckets; ++bucket) {
    const auto end = static_cast<int64_t>(cursors[bucket]);
    if (end <= first) {
      pending = end;
    } else if (end - begin > kFewItems) {
      insert_each(spare + pending, result + pending, begin - pending);
      order(spare + begin, items + begin, result + begin, end - begin, first - begin, last - begin);
      pending = end;
    }
    begin = end;
  }
  insert_each(spare + pending, result + pending, begin - pending);
}

// Of a row that is longer than `capacity`, only those keys are kept that may still rank below
// `last`.
template <class Key>
void rank_row(const Key* keys, int64_t length, int64_t first, int64_t last, Item<Key>* items,
              int64_t capacity) {
  Item<Key>* spare = items + capacity;
  int64_t held = 0;
  for (; held < capacity; ++held) items[held] = {keys[held], static_cast<Key>(held)};
  for (int64_t next = capacity; next < length;) {
    order(items, spare, items, held, 0, last);
    const Key limit = items[last - 1].key;
    for (held = last; next < length && held < capacity; ++next) {
      if (keys[next] < limit) items[held++] = {keys[next], static_cast<Key>(next)};
    }
  }
  order(items, spare, items, held, first, last);
}

template <class Key>
void rank_rows(const RoutineArguments& call) {
  const int64_t length = call.integers[0];
  const int64_t first = call.integers[1];
  const int64_t count = call.integers[2];
  if (count == 0) return;
  auto* items = static_cast<Item<Key>*>(call.scratch);
  for (int64_t row = call.begin; row < call.end; ++row) {
    rank_row(call.buffer<const Key>(0) + row * length, length, first, first + count, items,
             call.integers[3]);
    int64_t* positions = call.buffer<int64_t>(1) + row * count;
    for (int64_t i = 0; i < count; ++i)
      positions[i] = static_cast<int64_t>(items[first + i].position);
  }
}

}  // namespace
}  // namespace tensmith::runtime

// From keys [rows, length] to the positions i64[rows, count] of those whose ranks start at `first`.
// The integers are length, first, count, capacity and the bytes of a key, which must be able to
// hold the length. The capacity is the length, or less than that and more than first + count. The
// scratch memory holds four keys for each unit of it. A task is a row.
TENSMITH_ROUTINE(sort) {
  if (call.integers[4] == 4) {
    tensmith::runtime::rank_rows<uint32_t>(call);
  } else {
    tensmith::runtime::rank_rows<uint64_t>(call);
  }
}
