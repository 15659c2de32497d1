// An array of plain items that grows, and keeps its memory when it is emptied. All zeros is empty.
#pragma once

#include <stdint.h>
#include <stdlib.h>

namespace tensmith::runtime {

template <class Item>
struct List {
  Item* items;
  int64_t count;
  int64_t capacity;

  // Gives the first of the new items, which have no values yet, or null when there is no memory.
  Item* extend(int64_t more) {
    if (!items || count + more > capacity) {
      const int64_t wanted = 2 * (count + more) + 1;
      void* grown = realloc(static_cast<void*>(items), wanted * sizeof(Item));
      if (!grown) return nullptr;
      items = static_cast<Item*>(grown);
      capacity = wanted;
    }
    count += more;
    return items + count - more;
  }

  void release() {
    free(static_cast<void*>(items));
    *this = {};
  }

  Item& operator[](int64_t position) const { return items[position]; }
  Item* begin() const { return items; }
  Item* end() const { return items + count; }
};

}  // namespace tensmith::runtime
