#include "codegen/cpu/blocks.h"

#include <algorithm>

namespace tensmith::cpu {

Ranges whole_ranges(const Shape& extents) {
  Ranges ranges;
  for (const Expr& extent : extents) ranges.push_back({0, extent});
  return ranges;
}

Shape counts_of(const Ranges& ranges) {
  Shape counts;
  for (const Range& range : ranges) counts.push_back(range.count);
  return counts;
}

int64_t even_part(const Expr& extent, int64_t limit) {
  if (!extent.is_constant()) return std::clamp<int64_t>(extent.bounds().high, 1, limit);
  const int64_t total = extent.constant();
  for (int64_t size = std::min(limit, total); 2 * size > std::min(limit, total); --size) {
    if (total % size == 0) return size;
  }
  return std::max<int64_t>(ceil_div(total, ceil_div(total, limit)).constant(), 1);
}

Blocks::Blocks(Shape extents, int64_t capacity, const Ints& granules)
    : extents_(std::move(extents)), grid_(extents_.size()), sizes_(extents_.size()) {
  for (const int64_t granule : granules) capacity /= granule;
  for (size_t axis = extents_.size(); axis-- > 0;) {
    const Expr units = ceil_div(extents_[axis], granules[axis]);
    const int64_t size = even_part(units, std::max<int64_t>(capacity, 1));
    const bool whole = provably_less_equal(units, size);
    sizes_[axis] = size * granules[axis];
    grid_[axis] = whole ? 1 : ceil_div(units, size);
    capacity = whole ? capacity / size : 0;
  }
}

Ranges Blocks::ranges_at(std::span<const Expr> block) const {
  Ranges ranges;
  for (size_t axis = 0; axis < block.size(); ++axis) {
    const Expr begin = block[axis] * sizes_[axis];
    if (grid_[axis] == 1) {
      ranges.push_back({0, extents_[axis]});
    } else if (mod(extents_[axis], sizes_[axis]) == 0) {
      ranges.push_back({begin, sizes_[axis]});
    } else {
      ranges.push_back({begin, min(sizes_[axis], extents_[axis] - begin)});
    }
  }
  return ranges;
}

}  // namespace tensmith::cpu
