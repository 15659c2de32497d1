// Loss functions. Classes are on axis 1, or on the only axis.
#pragma once

#include <optional>

#include "ops/scalar.h"

namespace tensmith::ops {

enum class Reduction : uint8_t { none, mean, sum };  // numbered as in ATen's schemas

Reduction reduction_of(int64_t number);
Value reduce_losses(Value losses, Reduction reduction);

// The targets are class indices. The mean divides by the weights of those that are not ignored.
Value nll_loss(Value log_probabilities, Value target, OptionalValue weight, Reduction reduction,
               std::optional<int64_t> ignore_index);
// Here they may also be probabilities, of the logits' shape.
Value cross_entropy(Value logits, Value target, OptionalValue weight, Reduction reduction,
                    std::optional<int64_t> ignore_index, double label_smoothing = 0);

}  // namespace tensmith::ops
