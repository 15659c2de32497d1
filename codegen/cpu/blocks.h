// Cuts an iteration space into blocks that follow one another in row-major order.
#pragma once

#include <vector>

#include "ir/type.h"

namespace tensmith::cpu {

struct Range {
  Expr begin;
  Expr count;
};
using Ranges = std::vector<Range>;

Ranges whole_ranges(const Shape& extents);
Shape counts_of(const Ranges& ranges);

class Blocks {
 public:
  // A block holds about `capacity` points: inner dimensions whole, a part of the next, and one
  // value of each other. Along each dimension it starts at a multiple of that one's granule.
  Blocks(Shape extents, int64_t capacity, const Ints& granules);

  const Shape& grid() const { return grid_; }   // how many blocks there are along each dimension
  const Ints& sizes() const { return sizes_; }  // of a whole block
  Ranges ranges_at(std::span<const Expr> block) const;

 private:
  Shape extents_;
  Shape grid_;
  Ints sizes_;
};

// The size, at most `limit`, that cuts `extent` into parts as equal as can be.
int64_t even_part(const Expr& extent, int64_t limit);

}  // namespace tensmith::cpu
