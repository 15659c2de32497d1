// Checks and copies the tensors that callers pass.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

// The addresses from a tensor's lowest byte to past its highest.
struct Span {
  uintptr_t begin;
  uintptr_t end;

  bool overlaps(Span other) const {
    return (begin > other.begin ? begin : other.begin) < (end < other.end ? end : other.end);
  }
};

inline Span span_of(const void* data, int64_t bytes) {
  auto begin = reinterpret_cast<uintptr_t>(data);
  return {begin, begin + bytes};
}

// -1 when a size is negative or the product overflows.
int64_t dense_bytes(int64_t dtype, int64_t rank, const int64_t* sizes);

// Checks all but the sizes that `info` leaves open. `role` is a word such as "input". The tensor is
// on the CPU or on `device`. The functions below take only tensors that passed.
TensmithStatus check_tensor(const TensmithTensor& tensor, const TensmithTensorInfo& info,
                            const char* role, TensmithError* error,
                            int32_t device = TENSMITH_DEVICE_CPU);

inline int64_t dense_bytes(const TensmithTensor& tensor) {
  return dense_bytes(tensor.dtype, tensor.rank, tensor.sizes);
}
inline bool is_left_to_library(const TensmithTensor& tensor) {
  return !tensor.data || (tensor.flags & TENSMITH_PROVIDED) != 0;
}
TensmithTensor provided_tensor(void* data, const TensmithTensorInfo& info, const int64_t* sizes);

bool is_dense(const TensmithTensor& tensor);
Span span_of(const TensmithTensor& tensor);
bool may_overlap_itself(const TensmithTensor& tensor);

void copy_to_dense(const TensmithTensor& tensor, void* dense);
void copy_from_dense(const void* dense, const TensmithTensor& tensor);

}  // namespace tensmith::runtime
