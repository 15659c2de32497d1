// Aligned memory for tensors. Large blocks ask for huge pages, which spare the TLB and keep a block
// spread evenly over the physically indexed caches.
#pragma once

#include <stdlib.h>

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

inline constexpr int64_t block_alignment = 64;
inline constexpr int64_t huge_page = 2 << 20;

constexpr int64_t round_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

// Null when there is no memory. Zero bytes succeed.
void* allocate(int64_t bytes);
void release(void* data, int64_t bytes);
// Of all that `allocate` gave. A large block costs neither time nor memory until it is touched
// again.
void zero(void* data, int64_t bytes);

// For the runtime's own small tables. Null when there is no memory.
template <class Item>
Item* zeroed(int64_t count) {
  return static_cast<Item*>(calloc(count + 1, sizeof(Item)));
}

template <class... Items>
void free_all(Items*... tables) {
  (free(const_cast<void*>(static_cast<const void*>(tables))), ...);
}

// Frees what came from `zeroed` or from libc.
template <class Item>
class Owned {
 public:
  explicit Owned(Item* items) : items_(items) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { free_all(items_); }

  operator Item*() const { return items_; }

 private:
  Item* items_;
};

// Memory that is reused from call to call, and only grows. All zeros is an empty block.
struct Block {
  char* data;
  int64_t capacity;
  int64_t held;  // the bytes in use, when a handle names the block

  // Growing loses the contents. Null when there is no memory.
  char* reserve(int64_t bytes) { return data && bytes <= capacity ? data : grow(bytes); }
  void clear();
  // Sizes that creep up, as in decoding, then allocate a logarithmic number of times.
  int64_t next_capacity(int64_t bytes) const {
    const int64_t grown = capacity + capacity / 2;
    return grown < bytes ? bytes : grown;
  }

 private:
  char* grow(int64_t bytes);
};

}  // namespace tensmith::runtime
