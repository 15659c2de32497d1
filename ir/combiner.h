// The elementwise primitive that a reduction or a running fold folds with.
#pragma once

#include "ir/primitive.h"

namespace tensmith {

inline Prim combiner_of(Prim reduction) {
  switch (reduction) {
    case Prim::prod:
    case Prim::cumprod:
      return Prim::mul;
    case Prim::amax:
    case Prim::cummax:
      return Prim::maximum;
    case Prim::amin:
      return Prim::minimum;
    default:
      return Prim::add;
  }
}

}  // namespace tensmith
