// Host code at work: sizes, failures, control flow, state and replaced parameters.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/running.h"
#include "ir/builder.h"
#include "ops/random.h"

namespace tensmith {
namespace {

using testing::HasSubstr;

MATCHER_P2(FailsWith, status, text, concat("fails with ", +status, ": ", text)) {
  *result_listener << "status " << arg.status << ": " << arg.message;
  return arg.status == status && arg.message.find(text) != std::string::npos;
}

TensorData blank(Ints sizes) { return TensorData::zeros(DType::f32, std::move(sizes)); }

TEST(Sizes, MessagesNameTheInputTheAxisAndBothSizes) {
  Running model(compile_text(R"(
    symbol n in 1..8  symbol m in 2..
    input %a: f32[n, 3]  input %b: f32[n, 2*m + 1]
    %y = cat %a, %b {axis = 1}
    output "y" = %y)"));
  EXPECT_EQ(model({blank({8, 3}), blank({8, 5})}), blank({8, 8}));
  const auto refuses = [&](const Ints& a, const Ints& b, const char* text) {
    EXPECT_THAT(model.call({blank(a), blank(b)}), FailsWith(TENSMITH_INVALID_ARGUMENT, text));
  };
  refuses({9, 3}, {9, 5}, "input 'a' has size 9 on axis 0, but n must be in 1..8");
  refuses({0, 3}, {0, 5}, "input 'a' has size 0 on axis 0, but n must be in 1..8");
  refuses({2, 3}, {3, 5},
          "input 'b' has size 3 on axis 0, but 2 is expected (n, from axis 0 of input 'a')");
  refuses({2, 3}, {2, 6}, "input 'b' has size 6 on axis 1, but 5 is expected (2*m + 1)");
  refuses({2, 3}, {2, 3}, "size 3 on axis 1, which is 2*m + 1 for m = 1, but m must be at least 2");
  refuses({2, 4}, {2, 5}, "input 'a'");
}

TEST(Sizes, AnOverflowIsAnError) {
  Running model(compile_text(R"(
    symbol n
    input %x: f32[0, n]
    %one = constant {dtype = f32, value = 1.0}
    %row = reshape %one {shape = [1]}
    %y = broadcast %row {shape = [n*n]}
    output "y" = %y)"));
  EXPECT_EQ(model({blank({0, 2})}), floats({4}, {1, 1, 1, 1}));
  EXPECT_THAT(model.call({blank({0, int64_t{1} << 32})}),
              FailsWith(TENSMITH_INVALID_ARGUMENT, "overflows 64 bits"));
}

// A size check is the one place where a result of host arithmetic shows.
TEST(Sizes, DivisionRoundsDownAndNeverTraps) {
  Graph graph;
  std::array<Expr, 4> values;
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = prims::bind(graph.add_input({concat("v", i)}, {DType::i64, {}}), {});
  }
  const auto& [a, b, quotient, remainder] = values;
  prims::check(graph, is_equal(floor_div(a, b), quotient), "quotient");
  prims::check(graph, is_equal(mod(a, b), remainder), "remainder");
  graph.add_output({"y"}, prims::constant(graph, DType::f32, 0.0));
  Running model(compile(graph));
  const auto check = [&](const Ints& numbers) {
    std::vector<TensorData> inputs;
    for (const int64_t number : numbers) inputs.push_back(integers({}, {number}));
    return model.call(inputs).message;
  };
  for (const Ints& right : std::vector<Ints>{{7, 2, 3, 1},
                                             {-7, 2, -4, 1},
                                             {7, -2, -4, -1},
                                             {-7, -2, 3, -1},
                                             {-6, 2, -3, 0},
                                             {7, 0, 0, 0},
                                             {7, -1, -7, 0}}) {
    EXPECT_EQ(check(right), "") << right[0] << " / " << right[1];
  }
  EXPECT_EQ(check({-7, 2, -3, -1}), "quotient");
  EXPECT_THAT(check({Bounds{}.low, -1, 0, 0}), HasSubstr("overflows"));
}

TEST(Sizes, AnOutputCanDependOnData) {
  Running model(compile_text(R"(
    symbol k in 0..1000
    input %count: i64[]
    bind %count {symbol = k} @"length"
    %i = iota {size = k}
    %sums = cumsum %i {axis = 0}
    %y = cumsum %sums {axis = 0}
    output "y" = %y)"));
  EXPECT_EQ(model({integers({}, {4})}), integers({4}, {0, 1, 4, 10}));
  EXPECT_EQ(model({integers({}, {0})}), integers({0}, {}));
  EXPECT_EQ(model({integers({}, {1000})}).at(999), Element(int64_t{999} * 1000 * 1001 / 6));
  EXPECT_THAT(
      model.call({integers({}, {-1})}),
      FailsWith(TENSMITH_CHECK_FAILED, "is -1, but must be in 0..1000\n  in node 'length'"));
}

TEST(Failures, AnIndexOutOfRangeLeavesTheStateAsItWas) {
  Running model(compile_text(R"(
    input %i: i64[1]
    state %table: f32[5] = [1, 2, 3, 4, 5]
    %doubled = add %table, %table
    %y = gather %doubled, %i @"lookup"
    output "table" = %doubled updates %table
    output "y" = %y)"));
  EXPECT_EQ(model({integers({1}, {4})}), floats({1}, {10}));
  EXPECT_THAT(model.call({integers({1}, {7})}),
              FailsWith(TENSMITH_INDEX_OUT_OF_RANGE,
                        "index 7 is out of range for size 5\n  in node 'lookup'"));
  EXPECT_EQ(model({integers({1}, {4})}), floats({1}, {20}));
}

TEST(Failures, ACheckGivesItsMessageAndOrigin) {
  Running model(compile_text(R"(
    symbol n
    input %x: f32[n]
    check {condition = min(max(n - 1, 0), 1), message = "needs 100%s of two rows"} @"guard"
    output "y" = %x)"));
  EXPECT_EQ(model({floats({2}, {1, 2})}), floats({2}, {1, 2}));
  EXPECT_THAT(model.call({blank({1})}),
              FailsWith(TENSMITH_CHECK_FAILED, "needs 100%s of two rows\n  in node 'guard'"));
}

TEST(State, EachInstanceStartsFromTheInitialValue) {
  const Artifact artifact = compile_text(R"(
    state %total: i64[2] = [0, 0]
    input %x: i64[2]
    %sum = add %total, %x
    output "total" = %sum updates %total
    output "before" = %total)");
  Running first(artifact);
  EXPECT_EQ(first({integers({2}, {1, 2})}), integers({2}, {0, 0}));
  EXPECT_EQ(first({integers({2}, {1, 2})}), integers({2}, {1, 2}));
  EXPECT_EQ(Running(artifact)({integers({2}, {1, 2})}), integers({2}, {0, 0}));
}

// Every update sees the old values, whether it is written in place or not.
TEST(State, UpdatesDoNotSeeEachOther) {
  Running model(compile_text(R"(
    state %a: f32[2, 2] = [1, 2, 3, 4]  state %b: f32[2, 2] = [10, 20, 30, 40]
    state %c: f32[2, 2] = [5, 6, 7, 8]  state %d: f32[2, 2] = [0, 0, 0, 0]
    state %e: f32[2, 2] = [1, 1, 1, 1]
    %all = cat %a, %b, %c, %d, %e {axis = 0}
    %sum = add %a, %b  %difference = sub %sum, %a
    %turned = transpose %c {axes = [1, 0]}  %skew = sub %c, %turned
    %more = add %e, %e
    output "a" = %sum updates %a  output "b" = %difference updates %b
    output "c" = %skew updates %c  output "d" = %a updates %d  output "e" = %more updates %e
    output "all" = %all)"));
  model({});
  EXPECT_EQ(model({}),
            floats({10, 2}, {11, 22, 33, 44, 10, 20, 30, 40, 0, -1, 1, 0, 1, 2, 3, 4, 2, 2, 2, 2}));
}

TEST(State, ALibraryFromBeforeCheckpointsSaysSo) {
  const TensmithApi first_version = {.version = 1};
  TensmithInstance instance = {&first_version};
  TensmithError error;
  EXPECT_EQ(tensmith_state_load(&instance, "state", nullptr), TENSMITH_INVALID_ARGUMENT);
  ASSERT_EQ(tensmith_state_save(&instance, "state", &error), TENSMITH_INVALID_ARGUMENT);
  EXPECT_THAT(error.message, HasSubstr("compile the model again"));
}

// The known answers that the generator's authors publish for 13 rounds.
TEST(Random, ThreefryGivesItsKnownAnswers) {
  const auto words = [](const Ints& values) {
    return TensorData::of(DType::u32, {3}, std::vector<Element>(values.begin(), values.end()));
  };
  Graph graph;
  Values inputs;
  for (const char* name : {"key0", "key1", "counter0", "counter1"}) {
    inputs.push_back(graph.add_input({name}, {DType::u32, {3}}));
  }
  const auto [first, second] = ops::threefry({inputs[0], inputs[1]}, {inputs[2], inputs[3]});
  graph.add_output({"first"}, first);
  graph.add_output({"second"}, second);
  const Outcome outcome =
      Running(compile(graph))
          .call({words({0, 0xffffffff, 0x13198a2e}), words({0, 0xffffffff, 0x03707344}),
                 words({0, 0xffffffff, 0x243f6a88}), words({0, 0xffffffff, 0x85a308d3})});
  EXPECT_EQ(outcome.outputs, (std::vector{words({0x9d1c5ec6, 0xfd36d048, 0xba3e4725}),
                                          words({0x8bd50731, 0x2d17272c, 0xf27d669e})}));
}

TEST(ControlFlow, ALoopHoldsABranch) {
  Running collatz(compile_text(R"(
    input %start: i64[]
    %zero = constant {dtype = i64, value = 0}  %one = constant {dtype = i64, value = 1}
    %two = constant {dtype = i64, value = 2}  %three = constant {dtype = i64, value = 3}
    %end, %steps = while_loop %start, %zero (%a: i64[], %unused: i64[]) {
      %go = lt %one, %a
      yield %go
    } (%x: i64[], %count: i64[]) {
      %bit = fmod %x, %two
      %even = eq %bit, %zero
      %next = cond %even () { %half = div %x, %two  yield %half }
                         () { %triple = mul %x, %three  %odd = add %triple, %one  yield %odd }
      %more = add %count, %one
      yield %next, %more
    }
    output "steps" = %steps)"));
  EXPECT_EQ(collatz({integers({}, {27})}), integers({}, {111}));
  EXPECT_EQ(collatz({integers({}, {1})}), integers({}, {0}));
}

TEST(ControlFlow, ASizeIsBoundAnewInEachIteration) {
  Running model(compile_text(R"(
    symbol k
    input %limit: i64[]
    %zero = constant {dtype = i64, value = 0}  %one = constant {dtype = i64, value = 1}
    %end, %total = while_loop %zero, %zero (%a: i64[], %unused: i64[]) {
      %go = lt %a, %limit
      yield %go
    } (%i: i64[], %so_far: i64[]) {
      bind %i {symbol = k}
      %range = iota {size = k}
      %sums = cumsum %range {axis = 0}
      %row = sum %sums {axes = [0]}
      %scalar = reshape %row {shape = []}
      %added = add %so_far, %scalar
      %next = add %i, %one
      yield %next, %added
    }
    output "total" = %total)"));
  // The sum of the first tetrahedral numbers.
  EXPECT_EQ(model({integers({}, {100})}), integers({}, {int64_t{98} * 99 * 100 * 101 / 24}));
}

// y = x @ (w * scale), for x of ones: each result is the sum of a column.
class ScaledProduct : public testing::Test {
 protected:
  static constexpr int64_t kSide = 256;  // the weight is too large for the artifact to keep raw

  static TensorData filled(Ints sizes, double value) {
    const std::vector<double> values(sizes[0] * sizes[1], value);
    return floats(std::move(sizes), values);
  }

  static Artifact compile_with(const TensorData& weight) {
    Graph graph;
    const Value x = graph.add_input({"x"}, {DType::f32, {1, kSide}});
    const Value scale = prims::parameter(graph, "scale", filled({1, kSide}, 2));
    const Value scaled = prims::apply(
        Prim::mul, {prims::parameter(graph, "w", weight), prims::broadcast(scale, {kSide, kSide})});
    graph.add_output({"y"}, prims::matmul(x, scaled));
    return compile(graph);
  }

  TensorData ones = filled({1, kSide}, 1);
};

TEST_F(ScaledProduct, TheWeightIsHeldOnce) {
  const TensorData weight = filled({kSide, kSide}, 1);
  const Artifact artifact = compile_with(weight);
  EXPECT_LT(std::ssize(bytes_of(artifact)), weight.byte_size() + 100'000);
}

TEST_F(ScaledProduct, ReplacingTheWeightPreparesItAgain) {
  Running model(compile_with(filled({kSide, kSide}, 1)));
  EXPECT_EQ(model({ones}), filled({1, kSide}, 2 * kSide));
  ASSERT_EQ(model.replace({"w"}, {filled({kSide, kSide}, 3)}).message, "");
  EXPECT_EQ(model({ones}), filled({1, kSide}, 6 * kSide));
}

TEST_F(ScaledProduct, ReplacingTheScaleAsksForTheWeight) {
  Running model(compile_with(filled({kSide, kSide}, 1)));
  const TensorData scale = filled({1, kSide}, 5);
  EXPECT_THAT(model.replace({"scale"}, {scale}),
              FailsWith(TENSMITH_INVALID_ARGUMENT, "also supply 'w'"));
  ASSERT_EQ(model.replace({"scale", "w"}, {scale, filled({kSide, kSide}, 1)}).message, "");
  EXPECT_EQ(model({ones}), filled({1, kSide}, 5 * kSide));
}

TEST_F(ScaledProduct, AWeightMayBeUnaligned) {
  TensorData weight = filled({kSide, kSide}, 1);
  const auto storage = std::make_shared<std::vector<std::byte>>(weight.byte_size() + 1);
  std::memcpy(storage->data() + 1, weight.bytes.get(), weight.byte_size());
  weight.bytes = {storage, storage->data() + 1};
  EXPECT_EQ(Running(compile_with(weight))({ones}), filled({1, kSide}, 2 * kSide));
}

}  // namespace
}  // namespace tensmith
