#include "runtime/entry.h"

#include "runtime/instance.h"
#include "runtime/status.h"

namespace tensmith::runtime {
namespace {

class EntryCall {
 public:
  EntryCall(Instance& instance, const EntryDescriptor& entry, TensmithTensor* outputs,
            TensmithError* error)
      : instance_(instance),
        entry_(entry),
        outputs_(outputs),
        error_(error),
        state_(span_of(instance.state, instance.state_bytes)) {}

  TensmithStatus run(const TensmithTensor* inputs, int64_t count, const TensmithContext* context) {
    Call call{};
    if (TensmithStatus status = resolve_context(context, call.context, error_)) return status;
    if (TensmithStatus status = take_inputs(inputs, count)) return status;
    if (TensmithStatus status = check_mutated_inputs()) return status;
    if (TensmithStatus status = check_outputs()) return status;

    static_cast<Frame&>(call) = {instance_.input_addresses, instance_.input_sizes,
                                 instance_.stored};
    call.temporaries = &instance_.temporaries;
    call.temporaries->workspace_needed = 0;
    call.error = error_;
    call.owner = this;
    call.provide_output = [](Call& self, int64_t position, const int64_t* sizes) -> void* {
      auto& owner = *static_cast<EntryCall*>(self.owner);
      self.status = owner.provide_output(position, sizes, self.context.allocator);
      return self.status ? nullptr : owner.instance_.outputs[position].data;
    };
    entry_.run(&call);

    if (call.status) {
      release_outputs(call.context.allocator);
    } else {
      deliver();
    }
    return call.status;
  }

 private:
  bool is_mutated_argument(int64_t input) const {
    return entry_.inputs[input].state < 0 && entry_.inputs[input].info.mutated != 0;
  }

  TensmithStatus take_inputs(const TensmithTensor* given, int64_t count) {
    for (int64_t i = 0, next = 0; i < entry_.signature_input_count; ++i) {
      const InputDescriptor& input = entry_.inputs[i];
      if (input.state >= 0) {
        take_own(i, instance_.state_addresses[input.state], input.info.sizes);
        continue;
      }
      if (input.fallback >= 0 && (next >= count || given[next].dtype == 0)) {
        take_own(i, instance_.stored[input.fallback],
                 tensmith_descriptor.stored[input.fallback].info.sizes);
      } else if (TensmithStatus status = take_input(i, given[next])) {
        return status;
      }
      ++next;
    }
    return TENSMITH_OK;
  }

  void take_own(int64_t position, void* data, const int64_t* sizes) {
    instance_.inputs[position].span = {};
    instance_.input_addresses[position] = data;
    instance_.input_sizes[position] = sizes;
  }

  TensmithStatus take_input(int64_t position, const TensmithTensor& tensor) {
    const TensmithTensorInfo& info = entry_.inputs[position].info;
    if (TensmithStatus status = check_tensor(tensor, info, "input", error_)) return status;
    InputSlot& slot = instance_.inputs[position];
    for (int32_t axis = 0; axis < tensor.rank; ++axis) slot.sizes[axis] = tensor.sizes[axis];
    slot.tensor = tensor;
    slot.tensor.sizes = slot.sizes;
    slot.span = span_of(tensor);

    void* data = tensor.data;
    // Even an empty tensor gets a real address.
    if (slot.span.begin == slot.span.end || !is_dense(tensor) || slot.span.overlaps(state_)) {
      data = slot.copy.reserve(dense_bytes(tensor));
      if (!data) return out_of_memory(error_, dense_bytes(tensor));
      copy_to_dense(tensor, data);
    }
    instance_.input_addresses[position] = data;
    instance_.input_sizes[position] = slot.sizes;
    return TENSMITH_OK;
  }

  TensmithStatus check_mutated_inputs() const {
    for (int64_t i = 0; i < entry_.signature_input_count; ++i) {
      if (!is_mutated_argument(i)) continue;
      const InputSlot& slot = instance_.inputs[i];
      auto refuse = [&] {
        return Failure(error_) << "input '" << entry_.inputs[i].info.name
                               << "' is updated in place, so it must not overlap ";
      };
      if (may_overlap_itself(slot.tensor)) return refuse() << "itself; pass a copy";
      if (slot.span.overlaps(state_)) return refuse() << "the instance's state; pass a copy";
      for (int64_t other = 0; other < entry_.signature_input_count; ++other) {
        if (other == i || !slot.span.overlaps(instance_.inputs[other].span)) continue;
        return refuse() << "input '" << entry_.inputs[other].info.name << "'; pass a copy";
      }
    }
    return TENSMITH_OK;
  }

  TensmithStatus check_outputs() {
    for (int64_t i = 0; i < entry_.info.output_count; ++i) {
      OutputSlot& slot = instance_.outputs[i];
      slot.data = nullptr;
      slot.span = {};
      if (is_left_to_library(outputs_[i])) continue;
      if (TensmithStatus status = check_tensor(outputs_[i], entry_.outputs[i], "output", error_)) {
        return status;
      }
      slot.span = span_of(outputs_[i]);
      if (TensmithStatus status = check_output_overlap(i)) return status;
    }
    return TENSMITH_OK;
  }

  TensmithStatus check_output_overlap(int64_t position) const {
    Span span = instance_.outputs[position].span;
    auto refuse = [&] {
      return Failure(error_) << "output '" << entry_.outputs[position].name << "' overlaps ";
    };
    if (may_overlap_itself(outputs_[position])) return refuse() << "itself";
    if (span.overlaps(state_)) return refuse() << "the instance's state";
    for (int64_t other = 0; other < position; ++other) {
      if (!span.overlaps(instance_.outputs[other].span)) continue;
      return refuse() << "output '" << entry_.outputs[other].name << "'";
    }
    for (int64_t input = 0; input < entry_.signature_input_count; ++input) {
      if (!is_mutated_argument(input) || !span.overlaps(instance_.inputs[input].span)) continue;
      return refuse() << "input '" << entry_.inputs[input].info.name
                      << "', which is updated in place";
    }
    return TENSMITH_OK;
  }

  bool overlaps_input(Span span) const {
    for (int64_t i = 0; i < entry_.signature_input_count; ++i) {
      if (span.overlaps(instance_.inputs[i].span)) return true;
    }
    return false;
  }

  TensmithStatus provide_output(int64_t position, const int64_t* sizes,
                                const TensmithAllocator* allocator) {
    const TensmithTensorInfo& info = entry_.outputs[position];
    const TensmithTensor& given = outputs_[position];
    OutputSlot& slot = instance_.outputs[position];
    int64_t bytes = dense_bytes(info.dtype, info.rank, sizes);
    if (bytes < 0) {
      return Failure(error_) << "output '" << info.name << "' would have impossible sizes: "
                             << provided_tensor(nullptr, info, sizes);
    }

    if (is_left_to_library(given)) {
      for (int64_t axis = 0; axis < info.rank; ++axis) slot.sizes[axis] = sizes[axis];
      if (allocator) {
        slot.data = allocator->allocate(allocator->self, bytes > 0 ? bytes : 1, block_alignment);
        return slot.data ? TENSMITH_OK : out_of_memory(error_, bytes);
      }
    } else {
      for (int64_t axis = 0; axis < info.rank; ++axis) {
        if (given.sizes[axis] == sizes[axis]) continue;
        return Failure(error_) << "output '" << info.name << "' has the wrong size: expected "
                               << provided_tensor(nullptr, info, sizes) << ", got " << given;
      }
      if (is_dense(given) && !overlaps_input(slot.span)) {
        slot.data = given.data;
        return TENSMITH_OK;
      }
    }
    Span first = span_of(slot.blocks[0].data, slot.blocks[0].capacity);
    slot.data = slot.blocks[overlaps_input(first) ? 1 : 0].reserve(bytes);
    return slot.data ? TENSMITH_OK : out_of_memory(error_, bytes);
  }

  void release_outputs(const TensmithAllocator* allocator) const {
    for (int64_t i = 0; allocator && i < entry_.info.output_count; ++i) {
      void* data = instance_.outputs[i].data;
      if (data && is_left_to_library(outputs_[i])) allocator->release(allocator->self, data);
    }
  }

  void deliver() const {
    for (int64_t i = 0; i < entry_.signature_input_count; ++i) {
      const TensmithTensor& tensor = instance_.inputs[i].tensor;
      if (is_mutated_argument(i) && instance_.input_addresses[i] != tensor.data) {
        copy_from_dense(instance_.input_addresses[i], tensor);
      }
    }
    for (int64_t i = 0; i < entry_.info.output_count; ++i) {
      const OutputSlot& slot = instance_.outputs[i];
      if (is_left_to_library(outputs_[i])) {
        outputs_[i] = provided_tensor(slot.data, entry_.outputs[i], slot.sizes);
      } else if (slot.data != outputs_[i].data) {
        copy_from_dense(slot.data, outputs_[i]);
      }
    }
  }

  Instance& instance_;
  const EntryDescriptor& entry_;
  TensmithTensor* outputs_;
  TensmithError* error_;
  Span state_;
};

// The first form of entry 0 that takes all the inputs that are given.
const EntryDescriptor& form_for(const TensmithTensor* inputs, int64_t count) {
  const EntryDescriptor* form = tensmith_descriptor.entries;
  while (count > form->info.input_count && inputs[count - 1].dtype == 0) --count;
  while (form->info.input_count < count) ++form;
  return *form;
}

}  // namespace

TensmithStatus call_entry(TensmithInstance* handle, int64_t entry, const TensmithTensor* inputs,
                          int64_t input_count, TensmithTensor* outputs, int64_t output_count,
                          const TensmithContext* context, TensmithError* error) {
  if (entry < 0 || entry >= tensmith_descriptor.entry_count) {
    return Failure(error) << "the model has no entry point number " << entry;
  }
  const EntryDescriptor& descriptor = tensmith_descriptor.entries[entry];
  const int64_t least = descriptor.info.input_count;
  const int64_t most = entry == 0 ? widest_form().info.input_count : least;
  if (input_count < least || input_count > most) {
    Failure failure(error);
    failure << "wrong number of inputs: expected " << least;
    if (most > least) failure << " to " << most;
    return failure << ", got " << input_count;
  }
  if (output_count != descriptor.info.output_count) {
    return Failure(error) << "wrong number of outputs: expected " << descriptor.info.output_count
                          << ", got " << output_count;
  }
  if (input_count > 0 && !inputs) return Failure(error) << "the array of inputs is null";
  if (output_count > 0 && !outputs) return Failure(error) << "the array of outputs is null";
  const EntryDescriptor& form = input_count > least ? form_for(inputs, input_count) : descriptor;
  return EntryCall(as_instance(handle), form, outputs, error).run(inputs, input_count, context);
}

}  // namespace tensmith::runtime
