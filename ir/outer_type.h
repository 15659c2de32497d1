// The type of an input or output as its caller sees it, after the passes that change types.
#pragma once

#include "ir/pairs.h"
#include "ir/signature.h"

namespace tensmith {

// `declared` is an Input or an Output.
Type outer_type_of(const auto& declared, Type type) {
  type.dtype = declared.narrow_type.value_or(type.dtype);
  return outer_type(std::move(type), declared.holds_pairs);
}

}  // namespace tensmith
