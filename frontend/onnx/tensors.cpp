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
#include "ir/limits.h"
#include "onnx-ml.pb.h"

namespace tensmith::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian data");

using ::onnx::TensorProto;
using Bytes = std::shared_ptr<const std::byte>;

// A file packs the types below a byte, the first element in the lowest bits.
int elements_per_byte(DType dtype) {
  if (dtype == DType::u4 || dtype == DType::i4 || dtype == DType::f4e2m1) return 2;
  return dtype == DType::u2 || dtype == DType::i2 ? 4 : 1;
}

int64_t stored_size(const TensorData& data) {
  const int packed = elements_per_byte(data.dtype);
  return (data.byte_size() + packed - 1) / packed;
}

Bytes one_element_per_byte(const TensorData& data) {
  const int packed = elements_per_byte(data.dtype);
  const int bits = 8 / packed;
  const int64_t count = stored_size(data);
  auto block = std::make_shared<std::vector<uint8_t>>(count * packed);
  const auto* from = reinterpret_cast<const uint8_t*>(data.bytes.get());
  uint8_t* next = block->data();
  for (int64_t i = 0; i < count; ++i) {
    for (int shift = 0; shift < 8; shift += bits) *next++ = (from[i] >> shift) & ((1 << bits) - 1);
  }
  return {block, reinterpret_cast<const std::byte*>(block->data())};
}

// A typed field holds each element, complex part or packed byte in the low bytes of a number that
// may be wider.
template <class Numbers>
Bytes pack(const Numbers& numbers, const TensorData& data) {
  const int64_t width = bit_width(real_type(data.dtype)) / 8;
  if (numbers.size() != stored_size(data) / width) {
    fail("it holds ", numbers.size(), " elements, but ", to_string(data.type()), " needs ",
         stored_size(data) / width);
  }
  auto block = std::make_shared<std::vector<std::byte>>(stored_size(data));
  std::byte* next = block->data();
  for (const auto& number : numbers) {
    std::memcpy(next, &number, width);
    next += width;
  }
  return {block, block->data()};
}

Bytes typed_bytes(const TensorProto& tensor, const TensorData& data) {
  switch (real_type(data.dtype)) {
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
    case TensorProto::COMPLEX64:
      return DType::c64;
    case TensorProto::COMPLEX128:
      return DType::c128;
    case TensorProto::FLOAT8E4M3FN:
      return DType::f8e4m3fn;
    case TensorProto::FLOAT8E4M3FNUZ:
      return DType::f8e4m3fnuz;
    case TensorProto::FLOAT8E5M2:
      return DType::f8e5m2;
    case TensorProto::FLOAT8E5M2FNUZ:
      return DType::f8e5m2fnuz;
    case TensorProto::FLOAT8E8M0:
      return DType::f8e8m0;
    case TensorProto::FLOAT4E2M1:
      return DType::f4e2m1;
    case TensorProto::UINT4:
      return DType::u4;
    case TensorProto::INT4:
      return DType::i4;
    case TensorProto::UINT2:
      return DType::u2;
    case TensorProto::INT2:
      return DType::i2;
    default:
      if (code <= TensorProto::UNDEFINED || code > TensorProto::DataType_MAX) {
        fail("the number ", code, " names no element type");
      }
      fail("the element type ", TensorProto::DataType_Name(static_cast<int>(code)),
           " is not supported");
  }
}

void check_sizes(const Ints& sizes) {
  if (std::ssize(sizes) > limits::kRank) {
    fail("it has ", sizes.size(), " axes; the limit is ", limits::kRank);
  }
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
    data.bytes = external_bytes(tensor, stored_size(data));
  } else if (tensor.has_raw_data()) {
    data.bytes = inline_bytes(tensor, stored_size(data));
  } else {
    data.bytes = typed_bytes(tensor, data);
  }
  if (data.element_count() == 0) return TensorData::zeros(data.dtype, data.sizes);
  count_copy(data);
  if (data.dtype == DType::boolean) data.bytes = normal_booleans(data);
  if (elements_per_byte(data.dtype) > 1) data.bytes = one_element_per_byte(data);
  return data;
}

void TensorReader::count_copy(const TensorData& data) {
  const int64_t stored = static_cast<int64_t>(source_->size) + external_.mapped_bytes();
  copied_bytes_ += data.byte_size();
  if (copied_bytes_ > limits::expanded_bytes(stored)) {
    fail("the model's tensors would take more than ", limits::expanded_bytes(stored),
         " bytes, although its files hold ", stored);
  }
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
