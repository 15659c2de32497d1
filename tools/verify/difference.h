// How far a tensor is from its reference.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/tensmith_model.h"

namespace tensmith::tools {

// The figures of floats cover the elements that are finite in both tensors.
struct Difference {
  int64_t elements = 0;  // a complex number counts as two
  // The norm of the difference over the reference's, or of integers the share that differs. NaN if
  // the sizes, NaNs or infinities differ, or if NaNs leave nothing to compare.
  double error = 0;
  double largest = 0;            // absolute
  std::optional<double> cosine;  // of floats
  // Of floats, the elements that are not finite in one tensor and are not the same in the other.
  int64_t mismatches = 0;
  int64_t shared_nans = 0;
  std::optional<double> same_arg_max;  // the share of rows, for real floats of rank 1 to 3
  bool sizes_differ = false;

  bool is_of_floats() const { return cosine.has_value(); }
};

// Both are dense, in host memory, and of one dtype. The narrow types are compared as bytes.
Difference compare(const TensmithTensor& tensor, const TensmithTensor& reference);

// Orders errors, with NaN as the greatest.
bool is_worse(double error, double other);

}  // namespace tensmith::tools
