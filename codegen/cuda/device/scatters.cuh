// Updates that may meet at one element.

// For integers of 32 and 64 bits.
template <class T>
__device__ void atomic_add(T* place, T value) {
  if constexpr (sizeof(T) == 4) {
    atomicAdd(reinterpret_cast<u32*>(place), u32(value));
  } else {
    atomicAdd(reinterpret_cast<u64*>(place), u64(value));
  }
}

// `change` maps the element's value to its next one. Every NaN becomes the same one, since the
// order of the updates decides which would remain.
template <class Word, class T, class Change>
__device__ void atomic_change(T* place, Change change) {
  Word* word = reinterpret_cast<Word*>(place);
  for (Word seen = *static_cast<volatile Word*>(word);;) {
    const T value = change(bit_cast<T>(seen));
    const Word next = value != value ? Word(-1) >> 1 : bit_cast<Word>(value);
    if (next == seen) return;
    const Word found = atomicCAS(word, seen, next);
    if (found == seen) return;
    seen = found;
  }
}

// Where the sorted keys stop being equal to that at `rank`.
template <class Key>
__device__ i64 end_of_equal_keys(const Key* keys, i64 rank, i64 length) {
  const Key key = keys[rank];
  i64 step = 1;
  for (; rank + step < length && keys[rank + step] == key; step *= 2) rank += step;
  while ((step >>= 1) > 0) {
    if (rank + step < length && keys[rank + step] == key) rank += step;
  }
  return rank + 1;
}
