// The elementwise primitive that a reduction folds with.
#pragma once

#include "ir/primitive.h"

namespace tensmith {

inline Prim combiner_of(Prim reduction) {
  switch (reduction) {
    case Prim::prod:
      return Prim::mul;
    case Prim::amax:
      return Prim::maximum;
    case Prim::amin:
      return Prim::minimum;
    default:
      return Prim::add;
  }
}

}  // namespace tensmith
