// Reads TensorProtos, wherever their contents lie: inline, in a typed field or in another file.
#pragma once

#include "frontend/captured.h"
#include "frontend/onnx/external_data.h"

namespace onnx {
class TensorProto;
}

namespace tensmith::onnx {

// Refuses too many axes, negative sizes, and sizes whose bytes cannot be counted in 63 bits.
void check_sizes(const Ints& sizes);

class TensorReader {
 public:
  explicit TensorReader(const captured::Source& source) : source_(&source), external_(source) {}

  // The tensor comes from the source by way of `without_raw_data`.
  TensorData read(const ::onnx::TensorProto& tensor);
  // Counts one more copy of a tensor in the compiled model. Many may share the bytes of one.
  void count_copy(const TensorData& data);

 private:
  std::shared_ptr<const std::byte> inline_bytes(const ::onnx::TensorProto& tensor, uint64_t length);
  std::shared_ptr<const std::byte> external_bytes(const ::onnx::TensorProto& tensor,
                                                  uint64_t length);

  const captured::Source* source_;
  ExternalData external_;
  int64_t copied_bytes_ = 0;
};

}  // namespace tensmith::onnx
