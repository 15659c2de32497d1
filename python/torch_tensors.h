// PyTorch's tensors and Python's numbers as the ABI's tensors, through DLPack's exchange table.
#pragma once

#include <absl/container/fixed_array.h>
#include <nanobind/nanobind.h>

#include <span>
#include <vector>

#include "runtime/tensmith_model.h"

namespace tensmith::python {

// Call it once, first, with `torch.Tensor`.
void load_tensor_exchange(nanobind::handle tensor_type);

// The axes in which a library takes a tensor, outermost first. Empty for the tensor's own order.
using AxisOrder = std::vector<int32_t>;

// Views of objects, which the caller keeps alive.
class TorchViews {
 public:
  // `axes` is the sum of the ranks that the library expects.
  TorchViews(size_t count, size_t axes) : tensors_(count), numbers_((2 * axes) + count) {}

  // A number is a tensor of rank 0, or for rank 2 an empty tensor that has it as its last size.
  // None leaves an output to the library.
  void append(nanobind::handle value, const TensmithTensorInfo& info, const AxisOrder& order = {});

  TensmithTensor* data() { return tensors_.data(); }

 private:
  int64_t* take_numbers(int64_t count) { return &numbers_[(used_ += count) - count]; }

  absl::FixedArray<TensmithTensor, 16> tensors_;
  absl::FixedArray<int64_t, 128> numbers_;
  size_t count_ = 0, used_ = 0;
};

// Whether the memory of a value at one of the positions, from its first byte to its last, meets
// that of another value.
bool any_overlap(const nanobind::tuple& values, const std::vector<size_t>& positions);

// A hash of each tensor's address and, on the CPU, of a few of its elements.
size_t fingerprint(const nanobind::tuple& tensors);

}  // namespace tensmith::python
