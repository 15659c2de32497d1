// NumPy arrays as the ABI's tensors, and back. NumPy lacks bfloat16 and the narrow types, which
// cross as structured dtypes that only this package uses.
#pragma once

#include <absl/container/inlined_vector.h>
#include <nanobind/nanobind.h>

#include <cstddef>

#include "runtime/tensmith_model.h"

namespace tensmith::python {

// Call it once, first. Returns the dtypes that carry those types, by their names.
nanobind::dict load_numpy();

// Views of arrays, which the caller keeps alive.
class TensorViews {
 public:
  // Fails if an item is not a plain, aligned array in this machine's byte order, of a dtype that
  // the ABI has. Converting those is left to Python code.
  bool assign(const nanobind::tuple& arrays);

  const TensmithTensor* data() const { return tensors_.data(); }
  int64_t size() const { return static_cast<int64_t>(tensors_.size()); }

 private:
  absl::InlinedVector<TensmithTensor, 8> tensors_;
  // Copies of sizes and strides: another thread may reshape an array while the GIL is released.
  absl::InlinedVector<int64_t, 64> numbers_;
};

bool is_writable(nanobind::handle array);

// The array takes over data that came from `output_allocator`, even if this throws.
nanobind::object adopt_output(const TensmithTensor& tensor);

}  // namespace tensmith::python
