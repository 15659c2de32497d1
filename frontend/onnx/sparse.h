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
  static constexpr int64_t kFreeBytes = int64_t{256} << 20;

  TensorReader* tensors_;
  int64_t bytes_left_ = kFreeBytes;
};

}  // namespace tensmith::onnx
