// An operand that is dequantized codes, seen through views.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace tensmith::quantization {

class CodedOperand {
 public:
  // Looks through views, copies and casts between floats.
  static std::optional<CodedOperand> behind(Value x);

  // Each of these has the operand's shape.
  Value codes() const { return viewed(decoding_->operands[0]); }  // u8 or i8
  Value zero_points() const { return viewed(decoding_->operands[1]); }
  Value scales() const { return viewed(decoding_->operands[2]); }
  Value offsets() const;  // code - zero point, as i16
  // The codes as the other type of 8 bits, with their range moved to that one's.
  Value codes_as(DType wanted) const;
  Value viewed(Value part) const;  // from the shape of the decoding's operands

  const Node& decoding() const { return *decoding_; }
  DType dtype() const { return decoding_->operands[0].dtype(); }
  int64_t bits() const { return decoding_->attributes.integer("bits"); }
  bool has_scales() const { return decoding_->operands.size() == 3; }
  bool has_whole_zero_points() const { return decoding_->operands[1].dtype() == dtype(); }
  std::optional<int64_t> known_zero_point() const;
  int64_t widest_offset() const;  // in magnitude

 private:
  const Node* decoding_ = nullptr;
  std::vector<const Node*> views_;  // the last one first
};

// What `codes_as` adds to a code.
int64_t shift_between(DType from, DType to);

}  // namespace tensmith::quantization
