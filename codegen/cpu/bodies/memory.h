// Loads and stores of elements, as scalars, contiguous vectors or gathers: whichever the index is.
#pragma once

#include "codegen/cpu/bodies/frame.h"

namespace tensmith::cpu {

struct Place {
  int buffer = 0;
  DType dtype = DType::f32;
  Expr index;
  Exprs guard;        // as in `Op`
  int64_t lanes = 0;  // of the vector loop around the access, if there is one
  Val mask;           // that loop's lanes which count; one at least
};

// Gives a scalar when all lanes get the same element.
Val load(Frame& frame, const Place& place);
void store(Frame& frame, const Place& place, Val value);
// To the place, and to the element after it.
void store_pair(Frame& frame, const Place& place, Val even, Val odd);

Val address_of(Frame& frame, int buffer, DType dtype, const Expr& index);

}  // namespace tensmith::cpu
