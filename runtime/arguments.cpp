#include "runtime/arguments.h"

#include "runtime/device.h"
#include "runtime/status.h"

namespace tensmith::runtime {

TensmithStatus Arguments::check(const TensmithTensor* inputs, int64_t count) const {
  if (TensmithStatus status = take_inputs(inputs, count)) return status;
  if (TensmithStatus status = check_mutated_inputs()) return status;
  return check_outputs();
}

TensmithStatus Arguments::take_inputs(const TensmithTensor* given, int64_t count) const {
  for (int64_t i = 0, next = 0; i < entry.signature_input_count; ++i) {
    const InputDescriptor& input = entry.inputs[i];
    if (input.state >= 0) {
      take_own(i, instance.state_addresses[input.state], input.info.sizes);
      continue;
    }
    if (input.fallback >= 0 && (next >= count || given[next].dtype == 0)) {
      take_own(i, instance.stored[input.fallback],
               tensmith_descriptor.stored[input.fallback].info.sizes);
    } else if (TensmithStatus status = take_input(i, given[next])) {
      return status;
    }
    ++next;
  }
  return TENSMITH_OK;
}

void Arguments::take_own(int64_t position, void* data, const int64_t* sizes) const {
  instance.inputs[position].is_given = false;
  instance.inputs[position].span = {};
  instance.input_addresses[position] = data;
  instance.input_sizes[position] = sizes;
}

TensmithStatus Arguments::take_input(int64_t position, const TensmithTensor& tensor) const {
  const TensmithTensorInfo& info = entry.inputs[position].info;
  if (TensmithStatus status = check_tensor(tensor, info, "input", error, model_device())) {
    return status;
  }
  InputSlot& slot = instance.inputs[position];
  for (int32_t axis = 0; axis < tensor.rank; ++axis) slot.sizes[axis] = tensor.sizes[axis];
  slot.is_given = true;
  slot.tensor = tensor;
  slot.tensor.sizes = slot.sizes;
  slot.span = span_of(tensor);
  instance.input_addresses[position] = tensor.data;
  instance.input_sizes[position] = slot.sizes;
  return TENSMITH_OK;
}

TensmithStatus Arguments::check_mutated_inputs() const {
  for (int64_t i = 0; i < entry.signature_input_count; ++i) {
    if (!is_mutated_argument(i)) continue;
    const InputSlot& slot = instance.inputs[i];
    auto refuse = [&] {
      return Failure(error) << "input '" << entry.inputs[i].info.name
                            << "' is updated in place, so it must not overlap ";
    };
    if (may_overlap_itself(slot.tensor)) return refuse() << "itself; pass a copy";
    if (slot.span.overlaps(state_)) return refuse() << "the instance's state; pass a copy";
    for (int64_t other = 0; other < entry.signature_input_count; ++other) {
      if (other == i || !slot.span.overlaps(instance.inputs[other].span)) continue;
      return refuse() << "input '" << entry.inputs[other].info.name << "'; pass a copy";
    }
  }
  return TENSMITH_OK;
}

TensmithStatus Arguments::check_outputs() const {
  for (int64_t i = 0; i < entry.info.output_count; ++i) {
    OutputSlot& slot = instance.outputs[i];
    slot.data = nullptr;
    slot.span = {};
    if (is_left_to_library(outputs[i])) continue;
    if (TensmithStatus status =
            check_tensor(outputs[i], entry.outputs[i], "output", error, model_device())) {
      return status;
    }
    slot.span = span_of(outputs[i]);
    if (TensmithStatus status = check_output_overlap(i)) return status;
  }
  return TENSMITH_OK;
}

TensmithStatus Arguments::check_output_overlap(int64_t position) const {
  Span span = instance.outputs[position].span;
  auto refuse = [&] {
    return Failure(error) << "output '" << entry.outputs[position].name << "' overlaps ";
  };
  if (may_overlap_itself(outputs[position])) return refuse() << "itself";
  if (span.overlaps(state_)) return refuse() << "the instance's state";
  for (int64_t other = 0; other < position; ++other) {
    if (!span.overlaps(instance.outputs[other].span)) continue;
    return refuse() << "output '" << entry.outputs[other].name << "'";
  }
  for (int64_t input = 0; input < entry.signature_input_count; ++input) {
    if (!is_mutated_argument(input) || !span.overlaps(instance.inputs[input].span)) continue;
    return refuse() << "input '" << entry.inputs[input].info.name << "', which is updated in place";
  }
  return TENSMITH_OK;
}

bool Arguments::overlaps_input(Span span) const {
  for (int64_t i = 0; i < entry.signature_input_count; ++i) {
    if (span.overlaps(instance.inputs[i].span)) return true;
  }
  return false;
}

TensmithStatus Arguments::size_output(int64_t position, const int64_t* sizes,
                                      int64_t& bytes) const {
  const TensmithTensorInfo& info = entry.outputs[position];
  const TensmithTensor& given = outputs[position];
  bytes = dense_bytes(info.dtype, info.rank, sizes);
  if (bytes < 0) {
    return Failure(error) << "output '" << info.name << "' would have impossible sizes: "
                          << provided_tensor(nullptr, info, sizes);
  }
  for (int64_t axis = 0; axis < info.rank; ++axis) {
    if (is_left_to_library(given)) {
      instance.outputs[position].sizes[axis] = sizes[axis];
    } else if (given.sizes[axis] != sizes[axis]) {
      return Failure(error) << "output '" << info.name << "' has the wrong size: expected "
                            << provided_tensor(nullptr, info, sizes) << ", got " << given;
    }
  }
  return TENSMITH_OK;
}

}  // namespace tensmith::runtime
