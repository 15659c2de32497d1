// Axes that only a call gives. Ranks stay static: each size is selected on the call, as a new
// symbol, and the work itself is done on fixed axes of a reshaped tensor. A call fails when an axis
// is out of range or repeated.
#pragma once

#include "ir/graph.h"

namespace tensmith::onnx {

Value sizes_of(Value x);  // i64[rank]

// An i64[rank] that holds each of `values` at its axis, and `otherwise` at the other axes.
Value by_axis(Value axes, Value values, int64_t rank, int64_t otherwise);

// All axes of `x` if only a call gives `axes`, and else just those.
Ints possible_axes(Value x, Value axes);

// Each axis becomes two, of which one has size 1: the second holds it if it is among `axes`, else
// the first. So the odd axes of the result stand for `axes`. An empty list may mean all axes.
Value separate_axes(Value x, Value axes, bool none_means_all);

// As [all axes before it, the axis, all axes after it].
Value isolate_axis(Value x, Value axis);
// Undoes that for `x`, after the middle axis has changed its size.
Value rejoin_axis(Value isolated, Value x, Value axis);

Value squeeze_on_call(Value x, Value axes);
Value unsqueeze_on_call(Value x, Value axes);

}  // namespace tensmith::onnx
