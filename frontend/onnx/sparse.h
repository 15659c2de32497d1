// Reads SparseTensorProtos as dense tensors.
#pragma once

#include "frontend/onnx/tensors.h"

namespace onnx {
class SparseTensorProto;
}

namespace tensmith::onnx {

// Refuses tensors that together would be out of all proportion to the bytes that state them.
class SparseReader {
 public:
  explicit SparseReader(TensorReader& tensors) : tensors_(&tensors) {}

  TensorData read(const ::onnx::SparseTensorProto& tensor);

 private:
  TensorReader* tensors_;
  int64_t value_bytes_ = 0;
  int64_t dense_bytes_ = 0;
};

}  // namespace tensmith::onnx
