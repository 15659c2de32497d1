// Products whose depth goes by in words (ir/dot_product.h).
#pragma once

#include "codegen/cpu/bodies/memory.h"
#include "ir/dot_product.h"

namespace tensmith::cpu {

// The same stage, if its product takes words with one point of the depth for each. Indices still
// count elements, and name a word's first.
Stage in_words(Stage stage, const Target& target);

// `count` neighbouring words of the elements that start at `place`, as i32. Pairs of bytes widen.
Val load_words(Frame& frame, Dot dot, Place place, int64_t count);
Val load_word(Frame& frame, Dot dot, const Place& place);  // as a scalar

}  // namespace tensmith::cpu
