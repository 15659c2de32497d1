// What PyTorch's quantization operators share: the levels of a code, and the reach of a scale.
#pragma once

#include <optional>
#include <string_view>

#include "ops/scalar.h"

namespace tensmith::ops {

using OptionalScalar = std::optional<Scalar>;

bool covers(const Bounds& outer, const Bounds& inner);
Bounds range_of_codes(DType dtype);  // refuses a type that holds none
// From quant_min and quant_max, which default to the type's own.
Bounds stated_levels(DType dtype, const OptionalScalar& low, const OptionalScalar& high);

// Which elements of a tensor share a scale: blocks, with a size along each axis.
class CodeBlocks {
 public:
  CodeBlocks(Value x, const Exprs& sizes);  // -1 takes the whole axis

  static CodeBlocks whole(Value x) { return {x, x.shape()}; }
  static CodeBlocks channels(Value x, int64_t dim);
  static CodeBlocks tokens(Value x);
  static CodeBlocks groups(Value x, int64_t length);  // a shorter row is one group

  // From one element for each block, in any shape, to a tensor that broadcasts.
  Value spread(Value factor, std::string_view role) const;

  // What each block needs to cover: its elements, and 0.
  struct Range {
    Value low, high;
  };
  Range range_of(Value x, bool keepdim) const;

 private:
  Shape shape_, sizes_, counts_, counts_of_divided_axes_;
};

}  // namespace tensmith::ops
