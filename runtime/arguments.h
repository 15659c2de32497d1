// The tensors of one call, and the rules for them that hold on every device.
#pragma once

#include "runtime/instance.h"

namespace tensmith::runtime {

class Arguments {
 public:
  Arguments(Instance& called, const EntryDescriptor& form, TensmithTensor* results,
            TensmithError* message)
      : instance(called),
        entry(form),
        outputs(results),
        error(message),
        state_(span_of(called.state, called.state_bytes)) {}

  // Fills the instance's slots. Each given input's address is the caller's own until it is copied.
  TensmithStatus check(const TensmithTensor* inputs, int64_t count) const;

  bool is_mutated_argument(int64_t input) const {
    return entry.inputs[input].state < 0 && entry.inputs[input].info.mutated != 0;
  }
  // Even an empty tensor gets a real address.
  bool needs_copy(const InputSlot& slot) const {
    return slot.span.begin == slot.span.end || !is_dense(slot.tensor) || slot.span.overlaps(state_);
  }

  // Checks the sizes that an output turns out to have, and keeps them in its slot.
  TensmithStatus size_output(int64_t position, const int64_t* sizes, int64_t& bytes) const;
  bool is_writable_in_place(int64_t output) const {
    return !is_left_to_library(outputs[output]) && is_dense(outputs[output]) &&
           !overlaps_input(instance.outputs[output].span);
  }
  // Of an output's two blocks, one in which no input lies.
  Block& unused_block(Block* pair) const {
    return pair[overlaps_input(span_of(pair[0].data, pair[0].capacity)) ? 1 : 0];
  }

  Instance& instance;
  const EntryDescriptor& entry;
  TensmithTensor* outputs;
  TensmithError* error;

 private:
  TensmithStatus take_inputs(const TensmithTensor* given, int64_t count) const;
  void take_own(int64_t position, void* data, const int64_t* sizes) const;
  TensmithStatus take_input(int64_t position, const TensmithTensor& tensor) const;
  TensmithStatus check_mutated_inputs() const;
  TensmithStatus check_outputs() const;
  TensmithStatus check_output_overlap(int64_t position) const;
  bool overlaps_input(Span span) const;

  Span state_;
};

}  // namespace tensmith::runtime
