// Normalization layers. Channels are on axis 1.
#pragma once

#include <optional>

#include "ops/scalar.h"

namespace tensmith::ops {

// `shape` is that of the last axes, over which the statistics are taken.
Value layer_norm(Value x, const Shape& shape, OptionalValue weight, OptionalValue bias, double eps);
Value rms_norm(Value x, const Shape& shape, OptionalValue weight, std::optional<double> eps);
Value group_norm(Value x, int64_t groups, OptionalValue weight, OptionalValue bias, double eps);
// With stored statistics, as in evaluation.
Value batch_norm(Value x, OptionalValue weight, OptionalValue bias, Value running_mean,
                 Value running_variance, double eps);
// With the batch's own, as in training.
Value normalize_batch(Value x, OptionalValue weight, OptionalValue bias, double eps);
Value instance_norm(Value x, OptionalValue weight, OptionalValue bias, double eps);

}  // namespace tensmith::ops
