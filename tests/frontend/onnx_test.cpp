// What the ONNX front end does that a compiled model cannot show. tests/python/test_onnx*.py check
// the operators' results and the messages for bad files.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "frontend/onnx/import.h"
#include "ir/error.h"
#include "ir/verifier.h"
#include "onnx-ml.pb.h"

namespace tensmith {
namespace {

using ::onnx::GraphProto;
using ::onnx::ModelProto;
using ::onnx::NodeProto;
using ::onnx::TensorProto;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Names = std::vector<std::string>;

ModelProto model_with_output(const std::string& name) {
  ModelProto model;
  model.set_ir_version(8);
  model.add_opset_import()->set_version(18);
  model.mutable_graph()->add_output()->set_name(name);
  return model;
}

// A size is a number, a name, or "" for one that is left open.
void add_input(GraphProto& graph, const std::string& name, const Names& sizes) {
  auto* input = graph.add_input();
  input->set_name(name);
  auto* type = input->mutable_type()->mutable_tensor_type();
  type->set_elem_type(TensorProto::FLOAT);
  auto* shape = type->mutable_shape();
  for (const std::string& size : sizes) {
    auto* dim = shape->add_dim();
    if (size.empty()) continue;
    if (size.find_first_not_of("-0123456789") == std::string::npos) {
      dim->set_dim_value(std::stoll(size));
    } else {
      dim->set_dim_param(size);
    }
  }
}

TensorProto& add_tensor(GraphProto& graph, const std::string& name, int type, const Ints& sizes) {
  TensorProto& tensor = *graph.add_initializer();
  tensor.set_name(name);
  tensor.set_data_type(type);
  tensor.mutable_dims()->Add(sizes.begin(), sizes.end());
  return tensor;
}

void add_ints(GraphProto& graph, const std::string& name, const Ints& values) {
  add_tensor(graph, name, TensorProto::INT64, {std::ssize(values)})
      .mutable_int64_data()
      ->Add(values.begin(), values.end());
}

NodeProto& add_node(GraphProto& graph, const std::string& op_type, const Names& inputs,
                    const std::string& output) {
  NodeProto& node = *graph.add_node();
  node.set_op_type(op_type);
  for (const std::string& input : inputs) node.add_input(input);
  node.add_output(output);
  return node;
}

::onnx::AttributeProto& add_attribute(NodeProto& node, const std::string& name,
                                      ::onnx::AttributeProto::AttributeType type) {
  auto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}

captured::Source source_of(const std::string& bytes) {
  auto owner = std::make_shared<std::vector<std::byte>>(bytes.size());
  std::ranges::transform(bytes, owner->begin(), [](char c) { return static_cast<std::byte>(c); });
  return {.bytes = {owner, owner->data()}, .size = bytes.size(), .name = "model.onnx"};
}

captured::Model read(const ModelProto& model) {
  return onnx::read_model(source_of(model.SerializeAsString()));
}

// Splits the last axis of x[batch, length, 6] in two, through the chain that exporters write.
ModelProto head_splitter() {
  ModelProto model = model_with_output("y");
  GraphProto& graph = *model.mutable_graph();
  add_input(graph, "x", {"batch", "length", "6"});
  add_tensor(graph, "w", TensorProto::FLOAT, {6, 6}).set_raw_data(std::string(144, '\0'));
  add_ints(graph, "leading", {0, 1});
  add_ints(graph, "heads", {2, -1});
  add_node(graph, "MatMul", {"x", "w"}, "projected");
  add_node(graph, "Shape", {"x"}, "shape");
  add_node(graph, "Gather", {"shape", "leading"}, "outer");
  add_attribute(add_node(graph, "Concat", {"outer", "heads"}, "target"), "axis",
                ::onnx::AttributeProto::INT);
  add_node(graph, "Reshape", {"projected", "target"}, "y");
  return model;
}

TEST(OnnxReader, InlineWeightsPointIntoTheSource) {
  const captured::Source source = source_of(head_splitter().SerializeAsString());
  const captured::Model model = onnx::read_model(source);
  const std::byte* weight = model.body.stored.front().data.bytes.get();
  EXPECT_GT(weight, source.bytes.get());
  EXPECT_LE(weight + 144, source.bytes.get() + source.size);
}

std::string field_header(int field, uint64_t length) {
  std::string bytes(1, static_cast<char>((field << 3) | 2));
  for (; length >= 0x80; length >>= 7) bytes.push_back(static_cast<char>(length | 0x80));
  return bytes + static_cast<char>(length);
}

// Protobuf merges a field that comes twice, so the large tensor can be appended to a small model.
// Its pages are never touched.
TEST(OnnxReader, ReadsInlineWeightsBeyondTwoGigabytes) {
  constexpr int64_t kElements = int64_t{5} << 28;
  constexpr uint64_t kBytes = 4 * kElements;
  GraphProto holder;
  std::string head = add_tensor(holder, "w", TensorProto::FLOAT, {kElements}).SerializeAsString() +
                     field_header(TensorProto::kRawDataFieldNumber, kBytes);
  head = field_header(GraphProto::kInitializerFieldNumber, head.size() + kBytes) + head;
  head = field_header(ModelProto::kGraphFieldNumber, head.size() + kBytes) + head;
  head = model_with_output("w").SerializeAsString() + head;

  const size_t size = head.size() + kBytes;
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  std::memcpy(memory, head.data(), head.size());
  const std::shared_ptr<const std::byte> bytes(static_cast<std::byte*>(memory),
                                               [size](std::byte* start) { munmap(start, size); });
  const captured::Model model = onnx::read_model({.bytes = bytes, .size = size, .name = "large"});
  EXPECT_THAT(model.body.stored.front().data.sizes, ElementsAre(kElements));
  EXPECT_EQ(model.body.stored.front().data.bytes.get(), bytes.get() + head.size());
}

TEST(OnnxReader, TellsParametersFromLiterals) {
  ModelProto model = model_with_output("y");
  GraphProto& graph = *model.mutable_graph();
  const auto add_zeros = [&](const std::string& name, int type, int64_t count, size_t width) {
    add_tensor(graph, name, type, {count}).set_raw_data(std::string(count * width, '\0'));
  };
  add_zeros("bias", TensorProto::FLOAT, 2, 4);
  add_zeros("epsilon", TensorProto::FLOAT, 1, 4);
  add_zeros("scales", TensorProto::FLOAT, 2, 4);
  add_zeros("mask", TensorProto::BOOL, 4096, 1);
  add_zeros("quantized", TensorProto::INT8, 4096, 1);
  add_node(graph, "Resize", {"bias", "", "scales"}, "y");
  Names parameters;
  for (const auto& stored : read(model).body.stored) parameters.push_back(stored.parameter_name);
  EXPECT_THAT(parameters, ElementsAre("bias", "", "", "", "quantized"));
}

TEST(OnnxReader, NamesDynamicAxes) {
  ModelProto model = model_with_output("x");
  add_input(*model.mutable_graph(), "x", {"batch", "", "-1", "0"});
  add_input(*model.mutable_graph(), "y", {"batch", "l + p", "x_dim1"});
  const std::vector<Type> types = read(model).input_types;
  EXPECT_EQ(types[0].shape[0], types[1].shape[0]);
  EXPECT_THAT(types[0].shape[1].name(), HasSubstr("x_dim1"));
  EXPECT_NE(types[0].shape[1], types[1].shape[2]);
  EXPECT_EQ(types[0].shape[2].name(), "x_dim2");
  EXPECT_EQ(types[0].shape[3], 0);
  EXPECT_EQ(types[1].shape[1].name(), "l + p");
}

TEST(OnnxReader, RefusesExcessiveNesting) {
  ModelProto model = model_with_output("y");
  GraphProto* graph = model.mutable_graph();
  for (int level = 0; level < 200; ++level) {
    graph =
        add_attribute(add_node(*graph, "If", {}, "y"), "then_branch", ::onnx::AttributeProto::GRAPH)
            .mutable_g();
  }
  EXPECT_THAT([&] { read(model); }, ThrowsMessage<Error>(HasSubstr("nested more than")));
}

TEST(OnnxReader, RefusesEveryTruncation) {
  const std::string bytes = head_splitter().SerializeAsString();
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THAT([&] { onnx::read_model(source_of(bytes.substr(0, size))); },
                ThrowsMessage<Error>(HasSubstr("truncated")))
        << size;
  }
}

TEST(OnnxLowering, ResolvesShapeChainsAtCompileTime) {
  const Graph graph = onnx::lower(read(head_splitter()));
  verify(graph);
  EXPECT_EQ(to_string(graph.body().results.front().type()), "f32[batch, length, 2, 3]");
  for (const Node* node : graph.body().nodes) EXPECT_NE(node->prim, Prim::bind);
}

TEST(OnnxLowering, DamagedFilesGiveAValidGraphOrAUserError) {
  const std::string original = head_splitter().SerializeAsString();
  std::seed_seq seed = {1};
  std::mt19937 random(seed);
  int refused = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    std::string bytes = original;
    bytes[random() % bytes.size()] = static_cast<char>(random() % (trial % 2 == 0 ? 16 : 256));
    try {
      verify(onnx::lower(onnx::read_model(source_of(bytes))));
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), Error::Kind::user) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace tensmith
