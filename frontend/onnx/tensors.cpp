#include "frontend/onnx/tensors.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "frontend/onnx/element_type.h"
#include "frontend/onnx/wire.h"
#include "ir/error.h"
#include "onnx-ml.pb.h"

namespace tensmith::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian data");

using ::onnx::TensorProto;
using Bytes = std::shared_ptr<const std::byte>;

// A typed field holds each element in the low bytes of a number that may be wider.
template <class Numbers>
Bytes pack(const Numbers& numbers, const TensorData& data) {
  if (numbers.size() != data.element_count()) {
    fail("it holds ", numbers.size(), " elements, but ", to_string(data.type()), " needs ",
         data.element_count());
  }
  const size_t width = bit_width(data.dtype) / 8;
  auto block = std::make_shared<std::vector<std::byte>>(data.byte_size());
  std::byte* next = block->data();
  for (const auto& number : numbers) {
    std::memcpy(next, &number, width);
    next += width;
  }
  return {block, block->data()};
}

Bytes typed_bytes(const TensorProto& tensor, const TensorData& data) {
  switch (data.dtype) {
    case DType::f32:
      return pack(tensor.float_data(), data);
    case DType::f64:
      return pack(tensor.double_data(), data);
    case DType::i64:
      return pack(tensor.int64_data(), data);
    case DType::u32:
    case DType::u64:
      return pack(tensor.uint64_data(), data);
    default:
      return pack(tensor.int32_data(), data);
  }
}

// Generated code takes a boolean to be 0 or 1.
Bytes normal_booleans(const TensorData& data) {
  const std::span<const std::byte> bytes(data.bytes.get(), data.byte_size());
  if (std::ranges::all_of(bytes, [](std::byte byte) { return byte <= std::byte{1}; })) {
    return data.bytes;
  }
  auto block = std::make_shared<std::vector<std::byte>>(bytes.size());
  std::ranges::transform(bytes, block->begin(),
                         [](std::byte byte) { return std::min(byte, std::byte{1}); });
  return {block, block->data()};
}

uint64_t byte_count(const ::onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("the ", entry.key(), " of its external data is '", text, "', not a number of bytes");
  }
  return count;
}

}  // namespace

DType element_type(int64_t code) {
  switch (code) {
    case TensorProto::BOOL:
      return DType::boolean;
    case TensorProto::UINT8:
      return DType::u8;
    case TensorProto::UINT16:
      return DType::u16;
    case TensorProto::UINT32:
      return DType::u32;
    case TensorProto::UINT64:
      return DType::u64;
    case TensorProto::INT8:
      return DType::i8;
    case TensorProto::INT16:
      return DType::i16;
    case TensorProto::INT32:
      return DType::i32;
    case TensorProto::INT64:
      return DType::i64;
    case TensorProto::FLOAT16:
      return DType::f16;
    case TensorProto::BFLOAT16:
      return DType::bf16;
    case TensorProto::FLOAT:
      return DType::f32;
    case TensorProto::DOUBLE:
      return DType::f64;
    default:
      if (code <= TensorProto::UNDEFINED || code > TensorProto::DataType_MAX) {
        fail("the number ", code, " names no element type");
      }
      fail("the element type ", TensorProto::DataType_Name(static_cast<int>(code)),
           " is not supported");
  }
}

void check_sizes(const Ints& sizes) {
  int64_t bits = 64;
  for (const int64_t size : sizes) {
    if (size < 0) fail("it has the negative size ", size);
    if (__builtin_mul_overflow(bits, std::max<int64_t>(size, 1), &bits)) {
      fail("its sizes are too large: their product overflows");
    }
  }
}

TensorData TensorReader::read(const TensorProto& tensor) {
  if (tensor.has_segment()) fail("segmented tensors are not supported");
  TensorData data = {.dtype = element_type(tensor.data_type()),
                     .sizes = {tensor.dims().begin(), tensor.dims().end()}};
  check_sizes(data.sizes);
  if (tensor.data_location() == TensorProto::EXTERNAL) {
    data.bytes = external_bytes(tensor, data.byte_size());
  } else if (tensor.has_raw_data()) {
    data.bytes = inline_bytes(tensor, data.byte_size());
  } else {
    data.bytes = typed_bytes(tensor, data);
  }
  if (data.element_count() == 0) return TensorData::zeros(data.dtype, data.sizes);
  if (data.dtype == DType::boolean) data.bytes = normal_booleans(data);
  return data;
}

Bytes TensorReader::inline_bytes(const TensorProto& tensor, uint64_t length) {
  const std::string_view raw = find_raw_data(
      {reinterpret_cast<const char*>(source_->bytes.get()), source_->size}, tensor.raw_data());
  if (raw.size() != length) {
    fail("it holds ", raw.size(), " bytes, but its type and sizes need ", length);
  }
  return {source_->bytes, reinterpret_cast<const std::byte*>(raw.data())};
}

Bytes TensorReader::external_bytes(const TensorProto& tensor, uint64_t length) {
  std::string location;
  uint64_t offset = 0;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = byte_count(entry);
    if (entry.key() == "length" && byte_count(entry) != length) {
      fail("its external data has ", entry.value(), " bytes, but its type and sizes need ", length);
    }
  }
  return external_.find(location, offset, length);
}

}  // namespace tensmith::onnx
