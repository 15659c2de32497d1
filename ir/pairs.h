// A complex tensor in memory: a real one with one more axis, which holds the two parts.
#pragma once

#include "ir/tensor_data.h"

namespace tensmith {

// These leave a real tensor as it is.
inline Type as_pairs(Type type) {
  if (is_complex(type.dtype)) type.shape.emplace_back(2);
  return {real_type(type.dtype), std::move(type.shape)};
}

inline TensorData as_pairs(TensorData data) {
  if (is_complex(data.dtype)) data.sizes.push_back(2);
  return {real_type(data.dtype), std::move(data.sizes), std::move(data.bytes)};
}

// The type of an input or output as its caller sees it.
inline Type outer_type(Type type, bool holds_pairs) {
  if (!holds_pairs) return type;
  type.shape.pop_back();
  return {complex_type(type.dtype), std::move(type.shape)};
}

}  // namespace tensmith
