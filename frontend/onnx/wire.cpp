#include "frontend/onnx/wire.h"

#include <array>
#include <cstdint>
#include <cstring>

#include "ir/error.h"
#include "ir/limits.h"
#include "onnx-ml.pb.h"

namespace tensmith::onnx {
namespace {

// Each level is three messages deep, and protobuf parses 100.
static_assert(3 * limits::kOnnxGraphDepth < 100);

enum class Message : uint8_t { model, function, graph, node, attribute, sparse, tensor };
enum class WireType : uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

struct Record {
  uint64_t offset;
  uint64_t length;
};

// The message in a field, for the fields that lead to tensors.
std::optional<Message> message_in(Message parent, uint64_t field) {
  struct Edge {
    Message parent;
    uint64_t field;
    Message child;
  };
  constexpr auto kEdges = std::to_array<Edge>({
      {Message::model, ::onnx::ModelProto::kGraphFieldNumber, Message::graph},
      {Message::model, ::onnx::ModelProto::kFunctionsFieldNumber, Message::function},
      {Message::function, ::onnx::FunctionProto::kNodeFieldNumber, Message::node},
      {Message::function, ::onnx::FunctionProto::kAttributeProtoFieldNumber, Message::attribute},
      {Message::graph, ::onnx::GraphProto::kSparseInitializerFieldNumber, Message::sparse},
      {Message::graph, ::onnx::GraphProto::kNodeFieldNumber, Message::node},
      {Message::graph, ::onnx::GraphProto::kInitializerFieldNumber, Message::tensor},
      {Message::node, ::onnx::NodeProto::kAttributeFieldNumber, Message::attribute},
      {Message::attribute, ::onnx::AttributeProto::kTFieldNumber, Message::tensor},
      {Message::attribute, ::onnx::AttributeProto::kGFieldNumber, Message::graph},
      {Message::attribute, ::onnx::AttributeProto::kSparseTensorFieldNumber, Message::sparse},
      {Message::sparse, ::onnx::SparseTensorProto::kValuesFieldNumber, Message::tensor},
      {Message::sparse, ::onnx::SparseTensorProto::kIndicesFieldNumber, Message::tensor},
  });
  for (const Edge& edge : kEdges) {
    if (edge.parent == parent && edge.field == field) return edge.child;
  }
  return std::nullopt;
}

// Protobuf's own stream counts bytes in an int, so it cannot walk a large file.
std::optional<uint64_t> take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

// The bytes of one field after its tag and length; empty for a varint.
std::optional<std::string_view> take_payload(std::string_view& rest, WireType type) {
  std::optional<uint64_t> length;
  if (type == WireType::varint && take_varint(rest)) length = 0;
  if (type == WireType::fixed64) length = 8;
  if (type == WireType::fixed32) length = 4;
  if (type == WireType::delimited) length = take_varint(rest);
  if (!length || *length > rest.size()) return std::nullopt;
  const std::string_view payload = rest.substr(0, *length);
  rest.remove_prefix(*length);
  return payload;
}

void append_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

void append_field(std::string& out, uint64_t tag, std::string_view payload) {
  append_varint(out, tag);
  append_varint(out, payload.size());
  out.append(payload);
}

std::optional<std::string> strip(std::string_view model, std::string_view rest, Message message,
                                 int nesting, int64_t& nodes) {
  if (message == Message::node && ++nodes > limits::kModelNodes) {
    fail("it has more than ", limits::kModelNodes, " nodes");
  }
  if (message == Message::graph && ++nesting > limits::kOnnxGraphDepth) {
    fail("subgraphs are nested more than ", limits::kOnnxGraphDepth, " deep");
  }
  std::string out;
  while (!rest.empty()) {
    const char* start = rest.data();
    const std::optional<uint64_t> tag = take_varint(rest);
    if (!tag || *tag > UINT32_MAX || *tag >> 3 == 0) return std::nullopt;
    const uint64_t field = *tag >> 3;
    const auto type = static_cast<WireType>(*tag & 7);
    const std::optional<std::string_view> payload = take_payload(rest, type);
    if (!payload) return std::nullopt;

    const std::optional<Message> child = message_in(message, field);
    if (type == WireType::delimited && child) {
      const std::optional<std::string> inner = strip(model, *payload, *child, nesting, nodes);
      if (!inner) return std::nullopt;
      append_field(out, *tag, *inner);
    } else if (type == WireType::delimited && message == Message::tensor &&
               field == ::onnx::TensorProto::kRawDataFieldNumber) {
      const Record record = {.offset = static_cast<uint64_t>(payload->data() - model.data()),
                             .length = payload->size()};
      append_field(out, *tag, {reinterpret_cast<const char*>(&record), sizeof record});
    } else {
      out.append(start, rest.data() - start);
    }
  }
  return out;
}

}  // namespace

std::optional<std::string> without_raw_data(std::string_view model) {
  int64_t nodes = 0;
  return strip(model, model, Message::model, 0, nodes);
}

std::string_view find_raw_data(std::string_view model, std::string_view record) {
  Record where{};
  if (record.size() != sizeof where) bug("a tensor's raw_data was not replaced by a record");
  std::memcpy(&where, record.data(), sizeof where);
  return model.substr(where.offset, where.length);
}

}  // namespace tensmith::onnx
