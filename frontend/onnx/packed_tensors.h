// The sequence operators, for a sequence whose length or positions only a call knows.
#pragma once

#include "frontend/onnx/datum.h"

namespace tensmith::onnx {

SomeSizes common_sizes(SomeSizes sizes, const SomeSizes& others);

PackedTensors no_tensors(Graph& graph, DType dtype, const SomeSizes& shared);
PackedTensors packed(const Sequence& sequence);  // a list must not be empty
PackedTensors appended(const PackedTensors& tensors, const PackedTensors& more);
Expr length_of(const Sequence& sequence);

// A position is an i64[], and must be in range.
Value tensor_at(const PackedTensors& tensors, Value position);
PackedTensors tensors_before(const PackedTensors& tensors, Value position);
PackedTensors tensors_from(const PackedTensors& tensors, Value position);

// Along a new first axis. Without tensors, the sizes that are not shared are 0.
Value stacked(const PackedTensors& tensors);
PackedTensors unstacked(Value x);

Value concatenated(const PackedTensors& tensors, int64_t axis);
// `lengths` is an i64 vector, whose sum must be the axis's size.
PackedTensors split_into(Value x, int64_t axis, Value lengths);

}  // namespace tensmith::onnx
