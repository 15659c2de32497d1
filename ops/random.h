// Random numbers and dropout. Each element is a pure function of the instance's seed and counter,
// the draw and the element's position, so it does not depend on threads, vectors or the target.
#pragma once

#include <array>

#include "ops/scalar.h"

namespace tensmith::ops {

using Words = std::array<Value, 2>;  // of u32, all of one shape
// Threefry-2x32 with 13 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
Words threefry(const Words& key, const Words& counter);

// Each call is a new draw.
Value rand(Graph& graph, const Shape& shape, OptionalDType dtype = {});  // uniform in [0, 1)
Value randn(Graph& graph, const Shape& shape, OptionalDType dtype = {});

void require_probability(double probability);

// True for the elements that a dropout keeps. The probability is that of dropping one.
Value dropout_mask(Graph& graph, const Shape& shape, const Operand& probability);
// Zeroes the other elements, and scales these up.
Value apply_dropout(Value x, Value mask, const Operand& probability);
Value dropout(Value x, double probability, bool training = true);

}  // namespace tensmith::ops
