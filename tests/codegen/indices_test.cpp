// An index out of range is reported from whichever lane meets it, and never followed.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "codegen/guarded_model.h"
#include "ir/builder.h"
#include "ir/error.h"

namespace tensmith::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int64_t kCount = 37;

// The graph takes a table f32[n] and indices i64[kCount], and gives f32[kCount] or the table's
// type.
void expect_refusals(absl::FunctionRef<Value(Value table, Value indices)> use) {
  Graph graph;
  const Value table = graph.add_input({"table"}, {DType::f32, {Expr::symbol("n")}});
  const Value result = use(table, graph.add_input({"indices"}, {DType::i64, {kCount}}));
  graph.add_output({"y"}, result);
  for (const Target& target : runnable_targets()) {
    GuardedModel model(graph, target);
    const auto expect_refusal = [&](int64_t size, int64_t position, int64_t index) {
      std::vector<Element> indices(kCount, int64_t{0});
      indices[position] = index;
      const Tensors inputs = {TensorData::zeros(DType::f32, {size}),
                              TensorData::of(DType::i64, {kCount}, indices)};
      const TensorData output =
          TensorData::zeros(DType::f32, {result.size(0) == kCount ? kCount : size});
      EXPECT_THAT([&] { model(inputs, {output}); },
                  ThrowsMessage<Error>(HasSubstr(concat("index ", index, " is out of range"))))
          << target.name << " at " << position;
    };
    for (int64_t position = 0; position < kCount; ++position) {
      for (int64_t index : Ints{-1, 5, int64_t{1} << 32, INT64_MIN, INT64_MAX}) {
        expect_refusal(5, position, index);
      }
    }
    expect_refusal(0, 0, 0);
  }
}

TEST(Indices, AGatherRefusesOneOutOfRange) {
  expect_refusals([](Value table, Value indices) { return prims::gather(table, {indices}); });
}

TEST(Indices, AScatterRefusesOneOutOfRange) {
  expect_refusals([](Value table, Value indices) {
    return prims::scatter(table, prims::convert(indices, DType::f32), {indices},
                          prims::Combine::add);
  });
}

}  // namespace
}  // namespace tensmith::testing
