#include "frontend/onnx/sparse.h"

#include <cstring>
#include <vector>

#include "frontend/onnx/names.h"
#include "ir/limits.h"
#include "onnx-ml.pb.h"

namespace tensmith::onnx {
namespace {

// Indices are either positions in the flattened tensor, or rows of coordinates.
int64_t dense_position(const TensorData& indices, int64_t value, const Ints& extents) {
  int64_t position = 0;
  for (int64_t axis = 0; axis < std::ssize(extents); ++axis) {
    const int64_t index = std::get<int64_t>(indices.at((value * std::ssize(extents)) + axis));
    if (index < 0 || index >= extents[axis]) {
      fail("its index ", index, " is out of range for size ", extents[axis]);
    }
    position = (position * extents[axis]) + index;
  }
  return position;
}

}  // namespace

TensorData SparseReader::read(const ::onnx::SparseTensorProto& tensor) {
  const TensorData values = tensors_->read(tensor.values());
  TensorData dense = {.dtype = values.dtype, .sizes = {tensor.dims().begin(), tensor.dims().end()}};
  check_sizes(dense.sizes);
  if (values.sizes.size() != 1) fail("its values must have rank 1, not ", values.sizes.size());
  const int64_t count = values.element_count();
  value_bytes_ += values.byte_size();
  dense_bytes_ += dense.byte_size();
  if (dense_bytes_ > limits::dense_bytes(value_bytes_)) {
    fail("it has ", count, " values, but would take ", dense.byte_size(),
         " bytes as the dense tensor ", to_string(dense.type()), "; that is too sparse");
  }
  if (count == 0) return TensorData::zeros(dense.dtype, dense.sizes);

  const TensorData indices = tensors_->read(tensor.indices());
  const bool is_flat = indices.sizes == Ints{count};
  if (!is_integer(indices.dtype) ||
      (!is_flat && indices.sizes != Ints{count, std::ssize(dense.sizes)})) {
    fail("its indices must be i64[", count, "] or i64[", count, ", ", dense.sizes.size(), "], not ",
         to_string(indices.type()));
  }
  const Ints extents = is_flat ? Ints{dense.element_count()} : dense.sizes;
  const int64_t width = values.byte_size() / count;
  auto block = std::make_shared<std::vector<std::byte>>(dense.byte_size());
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(block->data() + (dense_position(indices, i, extents) * width),
                values.bytes.get() + (i * width), width);
  }
  dense.bytes = {block, block->data()};
  return dense;
}

}  // namespace tensmith::onnx
