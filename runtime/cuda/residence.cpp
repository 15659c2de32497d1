#include "runtime/cuda/residence.h"

#include "runtime/cuda/copies.h"
#include "runtime/cuda/device_entry.h"
#include "runtime/device.h"
#include "runtime/weights.h"

namespace tensmith::runtime::cuda {
namespace {

const ModelDescriptor& descriptor = tensmith_descriptor;

// For what has no stream of the caller's: it is done on return.
template <class Work>
TensmithStatus at_once(const Instance& instance, TensmithError* error, Work work) {
  TensmithStatus status = TENSMITH_OK;
  on_stream(instance, nullptr, {status, error}, [&] {
    Queue& queue = instance.residence->queue;
    if (work(queue)) queue.wait();
  });
  return status;
}

TensmithStatus settle_at_once(const Instance& instance, TensmithError* error) {
  return at_once(instance, error, [](Queue& /*queue*/) { return true; });
}

bool restore_state(const Instance& instance, Queue& queue) {
  for (int64_t state = 0; queue.outcome() && state < descriptor.state_count; ++state) {
    char* address = instance.state_addresses[state];
    const int64_t offset = descriptor.states[state].offset;
    if (state_bytes(state) > 0 && address == reinterpret_cast<char*>(instance.random)) {
      queue.zero(address + sizeof(uint64_t), sizeof(uint64_t));  // the seed stays
    } else if (offset < 0) {
      queue.zero(address, state_bytes(state));
    } else {
      queue.upload(address, weights_at(offset), state_bytes(state));
    }
  }
  return static_cast<bool>(queue.outcome());
}

TensmithStatus attach(Instance& instance, int32_t index, TensmithError* error) {
  instance.residence = zeroed<Residence>(1);
  if (!instance.residence) return out_of_memory(error, sizeof(Residence));
  Residence& residence = *instance.residence;
  residence.inputs = zeroed<DeviceInput>(instance.input_capacity);
  residence.outputs = zeroed<DeviceOutput>(instance.output_capacity);
  if (!residence.inputs || !residence.outputs) return out_of_memory(error, sizeof(Residence));

  TensmithStatus status = TENSMITH_OK;
  const Outcome outcome(status, error);
  residence.gpu = acquire_gpu(index, outcome);
  if (!residence.gpu) return status;
  instance.device_index = residence.gpu->index;
  within(residence.gpu->context, outcome, [&] {
    if (!residence.queue.create(*residence.gpu, outcome)) return;
    if (descriptor.state_count == 0) return;
    // An empty state at the end still lies in the block.
    if (char* block = allocate_on_device(instance.state_bytes + 1, outcome)) {
      place_state(instance, block);
    }
  });
  if (status) return status;
  return at_once(instance, error, [&](Queue& queue) {
    return queue.zero(instance.state, instance.state_bytes) && restore_state(instance, queue);
  });
}

TensmithStatus bind(const Instance& instance, Binding& binding, TensmithError* error) {
  TensmithStatus status = TENSMITH_OK;
  const Outcome outcome(status, error);
  if (refuse_if_forked(outcome)) return status;
  const Residence& residence = *instance.residence;
  if (residence.queue.was_captured()) {
    return Failure(error)
           << "a call of this instance was captured into a CUDA graph, whose replays "
              "would keep the old weights; use a new instance";
  }
  within(residence.gpu->context, outcome,
         [&] { binding.weights = acquire_weights(*residence.gpu, *binding.model, outcome); });
  for (int64_t i = 0; outcome && i < descriptor.stored_count; ++i) {
    binding.stored[i] = binding.weights->stored[i];
  }
  return status;
}

void unbind(const Instance& instance, const Binding& binding) {
  if (is_forked()) return;
  const Residence& residence = *instance.residence;
  quietly_within(residence.gpu->context, [&] { residence.queue.await_closed_work(); });
  release_weights(binding.weights);
}

template <class Visitor>
void for_each_block(Instance& instance, Visitor visit) {
  const Residence& residence = *instance.residence;
  Temporaries& temporaries = instance.temporaries;
  visit(temporaries.workspace);
  for (int64_t i = 0; i < temporaries.arena_blocks; ++i) visit(temporaries.arena[i]);
  for (int64_t i = 0; i < instance.input_capacity; ++i) visit(residence.inputs[i].copy);
  for (int64_t i = 0; i < instance.output_capacity; ++i) {
    for (Block& block : residence.outputs[i].blocks) visit(block);
  }
}

void leave_gpu(Instance& instance) {
  Residence& residence = *instance.residence;
  // What is on the GPU belongs to the parent.
  if (!is_forked()) {
    quietly_within(residence.gpu->context, [&] {
      residence.queue.destroy();
      residence.blas.destroy();
      for_each_block(instance, [](const Block& block) { free_on_device(block.data); });
      free_on_device(instance.state);
    });
    release_gpu(residence.gpu);
  }
  for_each_block(instance, [](Block& block) { block = {}; });
  instance.state = nullptr;
}

void detach(Instance& instance) {
  Residence* residence = instance.residence;
  if (!residence) return;
  if (residence->gpu) leave_gpu(instance);
  residence->queue.release();
  residence->staging.clear();
  free_all(residence->inputs, residence->outputs, residence);
}

// Nothing says which streams use a tensor on the GPU.
bool await(const Instance& instance, const TensmithTensor& tensor, Queue& queue) {
  return check_place(tensor, instance.device_index, "the tensor for a state", nullptr,
                     queue.outcome()) &&
         (tensor.device == TENSMITH_DEVICE_CPU || queue.outcome()(driver.cuCtxSynchronize));
}

TensmithStatus read_state(const Instance& instance, const char* from, const TensmithTensor& to,
                          TensmithError* error) {
  return at_once(instance, error, [&](Queue& queue) {
    return await(instance, to, queue) && copy_out(queue, from, to, instance.residence->staging);
  });
}

TensmithStatus write_state(const Instance& instance, const TensmithTensor& from, char* to,
                           TensmithError* error) {
  return at_once(instance, error, [&](Queue& queue) {
    return await(instance, from, queue) && copy_in(queue, from, to, instance.residence->staging);
  });
}

TensmithStatus expose_state(const Instance& instance, TensmithError* error) {
  Residence& residence = *instance.residence;
  residence.is_state_exposed = true;
  if (!residence.owes_reset && !residence.owes_seed) return TENSMITH_OK;
  return settle_at_once(instance, error);
}

// After a failure the debt remains, and the next use reports it.
void reset_state(const Instance& instance) {
  Residence& residence = *instance.residence;
  residence.owes_reset = descriptor.state_count > 0;
  residence.seed[1] = 0;
  if (residence.owes_reset) settle_at_once(instance, nullptr);
}

void set_seed(const Instance& instance, uint64_t seed, uint64_t counter) {
  Residence& residence = *instance.residence;
  residence.owes_seed = true;
  residence.seed[0] = seed;
  residence.seed[1] = counter;
  if (residence.is_state_exposed) settle_at_once(instance, nullptr);
}

}  // namespace

bool settle_state(const Instance& instance) {
  Residence& residence = *instance.residence;
  Queue& queue = residence.queue;
  if (!residence.owes_reset && !residence.owes_seed) return true;
  if (queue.refuse_capture("follows a seed or a reset, which every replay would repeat")) {
    return false;
  }
  if (residence.owes_reset) restore_state(instance, queue);
  for (int64_t i = 0; residence.owes_seed && i < 2; ++i) {
    store(queue, instance.random + i, residence.seed[i], sizeof(uint64_t));
  }
  if (!queue.flush()) return false;
  residence.owes_reset = residence.owes_seed = false;
  return true;
}

constinit const Device tensmith_device_runtime = {
    .attach = attach,
    .detach = detach,
    .bind = bind,
    .unbind = unbind,
    .run = run_entry,
    .read_state = read_state,
    .write_state = write_state,
    .expose_state = expose_state,
    .reset_state = reset_state,
    .set_seed = set_seed,
    .download = download_parameter,
};

}  // namespace tensmith::runtime::cuda
