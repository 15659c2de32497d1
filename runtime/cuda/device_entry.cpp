#include "runtime/cuda/device_entry.h"

#include "runtime/cuda/copies.h"
#include "runtime/cuda/residence.h"

namespace tensmith::runtime::cuda {
namespace {

bool is_on_gpu(const TensmithTensor& tensor) { return tensor.device == TENSMITH_DEVICE_CUDA; }

class EntryCall {
 public:
  explicit EntryCall(Call& call)
      : call_(call),
        arguments_(arguments_of(call)),
        entry_(arguments_.entry),
        instance_(arguments_.instance),
        residence_(*instance_.residence),
        queue_(residence_.queue),
        outcome_(call.status, call.error) {}

  void run() {
    for (int64_t i = 0; i < entry_.info.output_count; ++i)
      residence_.outputs[i].allocator = nullptr;
    residence_.joins_next = residence_.is_committed = false;
    on_stream(instance_, static_cast<CUstream>(call_.context.stream), outcome_, [&] {
      if (!check_places() || !copy_inputs()) return;
      entry_.run(&call_);
      // An output may overlap an input, which a failed call must not change.
      if (queue_.check_faults()) deliver();
    });
    if (!outcome_ && !residence_.is_committed) roll_back();
    instance_.temporaries.undo.forget();
    // A caller may free memory and try again, which must not repeat an update.
    if (call_.status == TENSMITH_OUT_OF_MEMORY && residence_.is_committed) {
      call_.status = TENSMITH_DEVICE_ERROR;
    }
    for (int64_t i = 0; i < entry_.info.output_count; ++i) {
      const DeviceOutput& output = residence_.outputs[i];
      if (outcome_ && is_left_to_library(arguments_.outputs[i])) {
        arguments_.outputs[i] = provided(i);
      } else if (output.allocator) {
        output.allocator->release(output.allocator->self, output.provided);
      }
    }
  }

  // Gives the place where the output is computed.
  void* provide_output(int64_t position, const int64_t* sizes) {
    int64_t bytes = 0;
    call_.status = arguments_.size_output(position, sizes, bytes);
    if (call_.status) return nullptr;
    const TensmithTensor& given = arguments_.outputs[position];
    DeviceOutput& output = residence_.outputs[position];
    void*& data = instance_.outputs[position].data;
    if (is_on_gpu(given) && arguments_.is_writable_in_place(position) && is_aligned(given.data)) {
      return data = given.data;
    }
    if (is_on_gpu(given) && is_left_to_library(given) && call_.context.device_allocator) {
      return data = allocate_on_gpu(output, bytes);
    }
    data = output.provided = queue_.reserve(arguments_.unused_block(output.blocks), bytes);
    if (data && !is_on_gpu(given) && !reserve_on_host(position, bytes)) return nullptr;
    return data;
  }

 private:
  // The queue has dropped the launches that it had not submitted, and some saves with them.
  void roll_back() {
    List<SavedRuns>& entries = instance_.temporaries.undo.entries;
    if (entries.count > 0 && queue_.has_lost_count()) call_.status = TENSMITH_DEVICE_ERROR;
    while (entries.count > 0 && entries[entries.count - 1].launch >= queue_.submitted_count()) {
      --entries.count;
    }
    if (entries.count == 0) return;
    TensmithStatus status = TENSMITH_OK;
    on_stream(instance_, static_cast<CUstream>(call_.context.stream), {status, nullptr}, [&] {
      for (int64_t i = entries.count; i-- > 0;) copy_runs(queue_, entries[i], false);
    });
    if (status) call_.status = TENSMITH_DEVICE_ERROR;
  }

  // The driver is asked once for as long as the address stays.
  bool check(const TensmithTensor& tensor, const void*& verified, const char* role,
             const char* name) const {
    if (is_on_gpu(tensor) && tensor.device_index == instance_.device_index &&
        tensor.data == verified) {
      return true;
    }
    if (!check_place(tensor, instance_.device_index, role, name, outcome_)) return false;
    if (is_on_gpu(tensor) && dense_bytes(tensor) > 0) verified = tensor.data;
    return true;
  }

  bool check_output_place(int64_t position) const {
    const TensmithTensor& output = arguments_.outputs[position];
    const char* name = entry_.outputs[position].name;
    if (!is_left_to_library(output)) {
      return check(output, residence_.outputs[position].verified, "output", name);
    }
    if (is_on_gpu(output) || output.device == TENSMITH_DEVICE_CPU) return true;
    outcome_.fail(TENSMITH_INVALID_ARGUMENT)
        << "output '" << name << "' is wanted on the unknown device type "
        << int64_t{output.device};
    return false;
  }

  bool check_places() const {
    for (int64_t i = 0; i < entry_.signature_input_count; ++i) {
      const InputSlot& slot = instance_.inputs[i];
      const char* name = entry_.inputs[i].info.name;
      if (slot.is_given && !check(slot.tensor, residence_.inputs[i].verified, "input", name)) {
        return false;
      }
    }
    for (int64_t i = 0; i < entry_.info.output_count; ++i) {
      if (!check_output_place(i)) return false;
    }
    const auto bytes = static_cast<int64_t>(call_.context.workspace_bytes);
    const TensmithTensor workspace = {
        call_.context.workspace, TENSMITH_U8,           1, &bytes, nullptr,
        TENSMITH_DEVICE_CUDA,    instance_.device_index};
    return !workspace.data ||
           check(workspace, residence_.verified_workspace, "the context's workspace", nullptr);
  }

  bool copy_inputs() {
    for (int64_t i = 0; i < entry_.signature_input_count; ++i) {
      InputSlot& slot = instance_.inputs[i];
      if (!slot.is_given) continue;
      const TensmithTensor& tensor = slot.tensor;
      if (is_on_gpu(tensor) && is_aligned(tensor.data) && !arguments_.needs_copy(slot)) continue;
      char* copy = queue_.reserve(residence_.inputs[i].copy, dense_bytes(tensor));
      if (!copy || !copy_in(queue_, tensor, copy, slot.copy)) return false;
      instance_.input_addresses[i] = copy;
    }
    return true;
  }

  bool allocate_with(const TensmithAllocator& allocator, DeviceOutput& output, int64_t bytes) {
    output.provided = allocator.allocate(allocator.self, bytes > 0 ? bytes : 1, block_alignment);
    if (output.provided) output.allocator = &allocator;
    return output.provided != nullptr;
  }

  void* allocate_on_gpu(DeviceOutput& output, int64_t bytes) {
    if (!allocate_with(*call_.context.device_allocator, output, bytes)) {
      outcome_.fail(TENSMITH_OUT_OF_MEMORY)
          << "the GPU is out of memory: the device allocator cannot allocate " << bytes << " bytes";
    } else if (!is_aligned(output.provided)) {
      outcome_.fail(TENSMITH_INVALID_ARGUMENT) << "the device allocator gave unaligned memory";
    } else {
      check({output.provided, TENSMITH_U8, 1, &bytes, nullptr, TENSMITH_DEVICE_CUDA,
             instance_.device_index},
            output.verified, "what the device allocator gave", nullptr);
    }
    return outcome_ ? output.provided : nullptr;
  }

  // Now, since nothing may fail once the inputs change.
  bool reserve_on_host(int64_t position, int64_t bytes) {
    const TensmithTensor& given = arguments_.outputs[position];
    DeviceOutput& output = residence_.outputs[position];
    if (!is_left_to_library(given) && is_dense(given)) return true;
    if (is_left_to_library(given) && call_.context.allocator) {
      allocate_with(*call_.context.allocator, output, bytes);
    } else {
      output.provided = host_block(position).reserve(bytes);
    }
    return output.provided || outcome_.out_of_host_memory(bytes);
  }

  Block& host_block(int64_t output) const {
    return arguments_.unused_block(instance_.outputs[output].blocks);
  }

  TensmithTensor provided(int64_t position) const {
    TensmithTensor tensor =
        provided_tensor(residence_.outputs[position].provided, entry_.outputs[position],
                        instance_.outputs[position].sizes);
    tensor.device = arguments_.outputs[position].device;
    if (is_on_gpu(tensor)) tensor.device_index = instance_.device_index;
    return tensor;
  }

  void deliver() {
    residence_.is_committed |= instance_.temporaries.undo.entries.count > 0;
    for (int64_t i = 0; outcome_ && i < entry_.signature_input_count; ++i) {
      InputSlot& slot = instance_.inputs[i];
      const auto* dense = static_cast<const char*>(instance_.input_addresses[i]);
      if (arguments_.is_mutated_argument(i) && dense != slot.tensor.data) {
        copy_out(queue_, dense, slot.tensor, slot.copy);
      }
    }
    for (int64_t i = 0; outcome_ && i < entry_.info.output_count; ++i) {
      const TensmithTensor& given = arguments_.outputs[i];
      const TensmithTensor tensor = is_left_to_library(given) ? provided(i) : given;
      const auto* dense = static_cast<const char*>(instance_.outputs[i].data);
      if (dense != tensor.data) copy_out(queue_, dense, tensor, host_block(i));
    }
  }

  Call& call_;
  const Arguments& arguments_;
  const EntryDescriptor& entry_;
  Instance& instance_;
  Residence& residence_;
  Queue& queue_;
  Outcome outcome_;
};

}  // namespace

void run_entry(const Arguments& arguments, Call& call) {
  call.owner = const_cast<Arguments*>(&arguments);
  call.provide_output = [](Call& self, int64_t position, const int64_t* sizes) {
    return EntryCall(self).provide_output(position, sizes);
  };
  EntryCall(call).run();
}

}  // namespace tensmith::runtime::cuda
