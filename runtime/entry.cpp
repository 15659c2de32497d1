#include "runtime/entry.h"

#include "runtime/arguments.h"
#include "runtime/device.h"
#include "runtime/status.h"

namespace tensmith::runtime {
namespace {

TensmithStatus copy_inputs(const Arguments& arguments) {
  Instance& instance = arguments.instance;
  for (int64_t i = 0; i < arguments.entry.signature_input_count; ++i) {
    InputSlot& slot = instance.inputs[i];
    if (!slot.is_given || !arguments.needs_copy(slot)) continue;
    void* copy = slot.copy.reserve(dense_bytes(slot.tensor));
    if (!copy) return out_of_memory(arguments.error, dense_bytes(slot.tensor));
    copy_to_dense(slot.tensor, copy);
    instance.input_addresses[i] = copy;
  }
  return TENSMITH_OK;
}

void* provide_output(Call& call, int64_t position, const int64_t* sizes) {
  const auto& arguments = *static_cast<const Arguments*>(call.owner);
  const TensmithAllocator* allocator = call.context.allocator;
  OutputSlot& slot = arguments.instance.outputs[position];
  int64_t bytes = 0;
  call.status = arguments.size_output(position, sizes, bytes);
  if (call.status) return nullptr;
  if (arguments.is_writable_in_place(position)) {
    slot.data = arguments.outputs[position].data;
  } else if (allocator && is_left_to_library(arguments.outputs[position])) {
    slot.data = allocator->allocate(allocator->self, bytes > 0 ? bytes : 1, block_alignment);
  } else {
    slot.data = arguments.unused_block(slot.blocks).reserve(bytes);
  }
  if (!slot.data) call.status = out_of_memory(call.error, bytes);
  return slot.data;
}

void release_outputs(const Arguments& arguments, const TensmithAllocator* allocator) {
  for (int64_t i = 0; allocator && i < arguments.entry.info.output_count; ++i) {
    void* data = arguments.instance.outputs[i].data;
    if (data && is_left_to_library(arguments.outputs[i])) allocator->release(allocator->self, data);
  }
}

void deliver(const Arguments& arguments) {
  const Instance& instance = arguments.instance;
  for (int64_t i = 0; i < arguments.entry.signature_input_count; ++i) {
    const TensmithTensor& tensor = instance.inputs[i].tensor;
    if (arguments.is_mutated_argument(i) && instance.input_addresses[i] != tensor.data) {
      copy_from_dense(instance.input_addresses[i], tensor);
    }
  }
  for (int64_t i = 0; i < arguments.entry.info.output_count; ++i) {
    const OutputSlot& slot = instance.outputs[i];
    TensmithTensor& output = arguments.outputs[i];
    if (is_left_to_library(output)) {
      output = provided_tensor(slot.data, arguments.entry.outputs[i], slot.sizes);
    } else if (slot.data != output.data) {
      copy_from_dense(slot.data, output);
    }
  }
}

void run_on_host(Arguments& arguments, Call& call) {
  call.temporaries->undo.roll_back();
  call.status = copy_inputs(arguments);
  if (call.status) return;
  call.owner = &arguments;
  call.provide_output = provide_output;
  arguments.entry.run(&call);
  if (call.status) {
    call.temporaries->undo.roll_back();
    release_outputs(arguments, call.context.allocator);
  } else {
    call.temporaries->undo.forget();
    deliver(arguments);
  }
}

TensmithStatus run(Arguments arguments, const TensmithTensor* inputs, int64_t count,
                   const TensmithContext* context) {
  Instance& instance = arguments.instance;
  Call call{};
  if (TensmithStatus status = resolve_context(context, call.context, arguments.error))
    return status;
  if (TensmithStatus status = arguments.check(inputs, count)) return status;
  static_cast<Frame&>(call) = {instance.input_addresses, instance.input_sizes, instance.stored};
  call.temporaries = &instance.temporaries;
  call.temporaries->workspace_needed = 0;
  call.error = arguments.error;
  if (tensmith_descriptor.device) {
    tensmith_descriptor.device->run(arguments, call);
  } else {
    run_on_host(arguments, call);
  }
  return call.status;
}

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
  Instance& instance = as_instance(handle);
  take_binding(instance);
  const TensmithStatus status = run({instance, form, outputs, error}, inputs, input_count, context);
  return_binding(instance);
  return status;
}

}  // namespace tensmith::runtime
