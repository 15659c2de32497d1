#include "ops/code_blocks.h"

#include "ir/error.h"
#include "ops/narrow.h"
#include "ops/ops.h"

namespace tensmith::ops {

bool covers(const Bounds& outer, const Bounds& inner) {
  return outer.low <= inner.low && inner.high <= outer.high;
}

Bounds range_of_codes(DType dtype) {
  if (!is_integer(dtype) || bit_width(dtype) > 32) {
    fail(to_string(dtype), " is not a quantized type");
  }
  return integer_range(dtype);
}

Bounds stated_levels(DType dtype, const OptionalScalar& low, const OptionalScalar& high) {
  const Bounds range = range_of_codes(dtype);
  const double least = low ? low->number() : static_cast<double>(range.low);
  const double most = high ? high->number() : static_cast<double>(range.high);
  if (!(static_cast<double>(range.low) <= least && least <= most &&
        most <= static_cast<double>(range.high))) {
    fail("the levels from ", least, " to ", most, " do not fit ", to_string(dtype));
  }
  return {.low = static_cast<int64_t>(least), .high = static_cast<int64_t>(most)};
}

CodeBlocks::CodeBlocks(Value x, const Exprs& sizes) : shape_(x.shape()) {
  const auto misfit = [&] {
    return concat("blocks of ", to_string(sizes), " do not divide ", to_string(x.type()));
  };
  if (std::ssize(sizes) != x.rank()) fail(misfit());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Expr size = sizes[axis] == -1 ? shape_[axis] : sizes[axis];
    const bool is_whole = size == shape_[axis] && size != 1;
    if (!is_whole) {
      require(x.graph(), is_at_most(1, size), misfit);
      require(x.graph(), is_equal(mod(shape_[axis], size), 0), misfit);
      counts_of_divided_axes_.push_back(floor_div(shape_[axis], size));
    }
    sizes_.push_back(size);
    counts_.push_back(is_whole ? Expr(1) : counts_of_divided_axes_.back());
  }
}

CodeBlocks CodeBlocks::channels(Value x, int64_t dim) {
  return {x, with_size(x.shape(), existing_axis(x, dim), 1)};
}

CodeBlocks CodeBlocks::tokens(Value x) {
  return {x, with_size(Exprs(x.rank(), 1), existing_axis(x, -1), -1)};
}

CodeBlocks CodeBlocks::groups(Value x, int64_t length) {
  const int64_t last = existing_axis(x, -1);
  if (provably_less_equal(x.size(last), length)) return tokens(x);
  return {x, with_size(Exprs(x.rank(), 1), last, length)};
}

Value CodeBlocks::spread(Value factor, std::string_view role) const {
  if (factor.type().element_count() == 1) return prims::reshape(factor, Shape(shape_.size(), 1));
  require(factor.graph(), is_equal(factor.type().element_count(), product(counts_)), [&] {
    return concat("expected ", role, " of shape ", to_string(counts_), ", but got ",
                  to_string(factor.type()));
  });
  factor = prims::reshape(factor, counts_);
  for (int64_t axis = 0; axis < factor.rank(); ++axis) {
    if (counts_[axis] == 1) continue;
    factor = restate_axis(repeat_interleave(factor, sizes_[axis], axis), axis, shape_[axis]);
  }
  return factor;
}

CodeBlocks::Range CodeBlocks::range_of(Value x, bool keepdim) const {
  require_float(x, "quantize");
  Shape apart;
  Ints inner;
  for (size_t axis = 0; axis < sizes_.size(); ++axis) {
    apart = join(apart, {counts_[axis], sizes_[axis]});
    inner.push_back(std::ssize(apart) - 1);
  }
  x = prims::reshape(x, apart);
  const Shape& shape = keepdim ? counts_ : counts_of_divided_axes_;
  return {prims::reshape(minimum(amin(x, inner), 0), shape),
          prims::reshape(maximum(amax(x, inner), 0), shape)};
}

}  // namespace tensmith::ops
