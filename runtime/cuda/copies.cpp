#include "runtime/cuda/copies.h"

#include "runtime/cuda/device_code.h"
#include "runtime/dtypes.h"

namespace tensmith::runtime::cuda {
namespace {

// The kernels loop, so this only needs to fill any GPU many times over.
constexpr int64_t most_copy_blocks = 1 << 16;

int64_t word_of(const void* address) { return static_cast<int64_t>(on_device(address)); }

int64_t* launch(Queue& queue, Service service, int64_t items, int64_t word_count) {
  const int64_t threads = code().functions[service].threads;
  const int64_t blocks = (items + threads - 1) / threads;
  queue.begin_step(nullptr);
  return queue.launch(service, blocks < most_copy_blocks ? blocks : most_copy_blocks, word_count);
}

// A tensor as the fewest axes, innermost first and in bytes. The first axis is a run of bytes.
class StridedCopy {
 public:
  StridedCopy(Queue& queue, const TensmithTensor& tensor, bool gathers)
      : queue_(queue), gathers_(gathers) {
    axes_[0] = {element_bytes(tensor.dtype), 1};
    for (int32_t axis = tensor.rank - 1; axis >= 0; --axis) {
      const int64_t size = tensor.sizes[axis];
      if (size == 1) continue;
      Axis& inner = axes_[rank_ - 1];
      const int64_t adjoining = inner.size * inner.stride;
      const int64_t stride =
          tensor.strides ? tensor.strides[axis] * element_bytes(tensor.dtype) : adjoining;
      if (stride == adjoining) {
        inner.size *= size;
      } else {
        axes_[rank_++] = {size, stride};
      }
    }
  }

  bool run(const void* strided, const void* dense) const {
    return copy(word_of(strided), word_of(dense), rank_);
  }

 private:
  struct Axis {
    int64_t size;
    int64_t stride;
  };

  int64_t bytes_of(int64_t rank) const {
    int64_t bytes = 1;
    for (int64_t axis = 0; axis < rank; ++axis) bytes *= axes_[axis].size;
    return bytes;
  }

  // The host loops over the axes that the kernel has no parameters for.
  bool copy(int64_t strided, int64_t dense, int64_t rank) const {
    if (rank <= strided_copy_rank) return launch_for(strided, dense, rank);
    const Axis& outer = axes_[rank - 1];
    for (int64_t i = 0; i < outer.size; ++i) {
      if (!copy(strided + i * outer.stride, dense + i * bytes_of(rank - 1), rank - 1)) return false;
    }
    return true;
  }

  bool launch_for(int64_t strided, int64_t dense, int64_t rank) const {
    int64_t all_offsets = buffer_alignment | strided | dense | axes_[0].size;
    for (int64_t axis = 1; axis < rank; ++axis) all_offsets |= axes_[axis].stride;
    const int64_t width = all_offsets & -all_offsets;
    const int64_t items = bytes_of(rank) / width;
    int64_t* words = launch(queue_, strided_copy_service, items, 5 + 2 * strided_copy_rank);
    if (!words) return false;
    const int64_t head[] = {strided, dense, items, width, gathers_ ? 1 : 0, axes_[0].size / width,
                            width};
    for (const int64_t word : head) *words++ = word;
    for (int64_t axis = 1; axis < strided_copy_rank; ++axis) {
      *words++ = axis < rank ? axes_[axis].size : 1;
      *words++ = axis < rank ? axes_[axis].stride : 0;
    }
    return true;
  }

  Queue& queue_;
  bool gathers_;
  Axis axes_[64];  // each but the first at least doubles a number of bytes that fits 63 bits
  int64_t rank_ = 1;
};

char* reserve_staging(Queue& queue, Block& staging, int64_t bytes) {
  char* data = staging.reserve(bytes);
  if (!data) queue.outcome().out_of_host_memory(bytes);
  return data;
}

}  // namespace

bool copy_bytes(Queue& queue, char* to, const void* from, int64_t bytes) {
  if (bytes == 0 || to == from) return true;
  if (!is_aligned(to) || !is_aligned(from)) {
    return StridedCopy(queue, {to, TENSMITH_U8, 1, &bytes}, false).run(to, from);
  }
  int64_t* words =
      launch(queue, copy_service, round_up(bytes, buffer_alignment) / buffer_alignment, 3);
  if (!words) return false;
  words[0] = word_of(to);
  words[1] = word_of(from);
  words[2] = bytes;
  return true;
}

bool store(Queue& queue, void* to, uint64_t value, int64_t bytes) {
  int64_t* words = launch(queue, store_service, 1, 3);
  if (!words) return false;
  words[0] = word_of(to);
  words[1] = static_cast<int64_t>(value);
  words[2] = bytes;
  return true;
}

bool copy_runs(Queue& queue, const SavedRuns& saved, bool gathers) {
  const int64_t length = saved.run_bytes / saved.width;
  const int64_t items = saved.runs * length;
  const int64_t arguments[] = {
      word_of(saved.tensor), word_of(saved.copy), word_of(saved.places), items, length,
      saved.width,           gathers ? 1 : 0};
  int64_t* words = launch(queue, runs_service, items, sizeof arguments / sizeof(int64_t));
  if (words) __builtin_memcpy(words, arguments, sizeof arguments);
  return words != nullptr;
}

bool copy_in(Queue& queue, const TensmithTensor& tensor, char* dense, Block& staging) {
  const int64_t bytes = dense_bytes(tensor);
  if (tensor.device != TENSMITH_DEVICE_CPU) {
    return is_dense(tensor) ? copy_bytes(queue, dense, tensor.data, bytes)
                            : StridedCopy(queue, tensor, true).run(tensor.data, dense);
  }
  if (is_dense(tensor)) return queue.upload(dense, tensor.data, bytes);
  char* copy = reserve_staging(queue, staging, bytes);
  if (copy) copy_to_dense(tensor, copy);
  return copy && queue.upload(dense, copy, bytes);
}

bool copy_out(Queue& queue, const char* dense, const TensmithTensor& tensor, Block& staging) {
  const int64_t bytes = dense_bytes(tensor);
  if (tensor.device != TENSMITH_DEVICE_CPU) {
    return is_dense(tensor) ? copy_bytes(queue, static_cast<char*>(tensor.data), dense, bytes)
                            : StridedCopy(queue, tensor, false).run(tensor.data, dense);
  }
  if (is_dense(tensor)) return queue.download(tensor.data, dense, bytes);
  char* copy = reserve_staging(queue, staging, bytes);
  if (!copy || !queue.download(copy, dense, bytes) || !queue.wait()) return false;
  copy_from_dense(copy, tensor);
  return true;
}

}  // namespace tensmith::runtime::cuda
