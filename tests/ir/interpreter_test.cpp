// The interpreter, against values computed by hand.
#include "ir/interpreter.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "ir/testing.h"

namespace tensmith {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

// Runs nodes that define %y from the inputs %a, %b and so on.
TensorData run(const std::string& nodes, const std::vector<TensorData>& inputs) {
  std::string text;
  char name = 'a';
  for (const TensorData& input : inputs) {
    text += concat("input %", std::string(1, name++), ": ", to_string(input.type()), "\n");
  }
  return interpret(parse_graph(concat(text, nodes, "\noutput y = %y")), inputs)[0];
}

TensorData truths(const Ints& values) {
  return integers({std::ssize(values)}, values, DType::boolean);
}

TensorData matrix() { return floats({2, 3}, {1, 2, 3, 4, 5, 6}); }

TEST(Interpreter, Rounding) {
  TensorData x = floats({4}, {-1.5, -0.25, 0.5, 2.5});
  EXPECT_EQ(run("%y = round %a", {x}), floats({4}, {-2, -0.0, 0, 2}));
  EXPECT_EQ(run("%y = floor %a", {x}), floats({4}, {-2, -1, 0, 2}));
  EXPECT_EQ(run("%y = ceil %a", {x}), floats({4}, {-1, -0.0, 1, 3}));
  EXPECT_EQ(run("%y = trunc %a", {x}), floats({4}, {-1, -0.0, 0, 2}));
}

TEST(Interpreter, Functions) {
  const std::vector<std::pair<std::string, double>> at_half = {{"neg", -0.5},
                                                               {"abs", 0.5},
                                                               {"sqrt", std::numbers::sqrt2 / 2},
                                                               {"exp", 1.6487212707},
                                                               {"expm1", 0.6487212707},
                                                               {"log", -std::numbers::ln2},
                                                               {"log1p", 0.4054651081},
                                                               {"sin", 0.4794255386},
                                                               {"cos", 0.8775825619},
                                                               {"tanh", 0.4621171573},
                                                               {"erf", 0.5204998778}};
  for (const auto& [name, expected] : at_half) {
    TensorData y = run(concat("%y = ", name, " %a"), {floats({}, {0.5}, DType::f64)});
    EXPECT_NEAR(std::get<double>(y.at(0)), expected, 1e-10) << name;
  }
  TensorData a = floats({2}, {-7, 9});
  EXPECT_EQ(run("%y = pow %a, %b", {a, floats({2}, {2, 0.5})}), floats({2}, {49, 3}));
  EXPECT_EQ(run("%y = fmod %a, %b", {a, floats({2}, {2, -4})}), floats({2}, {-1, 1}));
  EXPECT_EQ(run("%y = div %a, %b", {a, floats({2}, {0, 2})}), floats({2}, {-kInfinity, 4.5}));
}

TEST(Interpreter, NanAndSignedZero) {
  std::vector<TensorData> inputs = {floats({4}, {NAN, 1, -0.0, 1}), floats({4}, {1, NAN, 0, 2})};
  EXPECT_EQ(run("%y = maximum %a, %b", inputs), floats({4}, {NAN, NAN, 0, 2}));
  EXPECT_EQ(run("%y = minimum %a, %b", inputs), floats({4}, {NAN, NAN, -0.0, 1}));
  EXPECT_EQ(run("%y = eq %a, %b", inputs), truths({0, 0, 1, 0}));
  EXPECT_EQ(run("%y = ne %a, %b", inputs), truths({1, 1, 0, 1}));
  EXPECT_EQ(run("%y = lt %a, %b", inputs), truths({0, 0, 0, 1}));
  EXPECT_EQ(run("%y = le %a, %b", inputs), truths({0, 0, 1, 1}));
  EXPECT_EQ(run("%y = amax %a {axes = [0]}", inputs), floats({1}, {NAN}));
}

TEST(Interpreter, IntegersWrapAndNeverTrap) {
  std::vector<TensorData> inputs = {integers({4}, {-7, 7, 5, kLeast}),
                                    integers({4}, {2, -2, 0, -1})};
  EXPECT_EQ(run("%y = div %a, %b", inputs), integers({4}, {-3, -3, 0, kLeast}));
  EXPECT_EQ(run("%y = fmod %a, %b", inputs), integers({4}, {-1, 1, 0, 0}));
  EXPECT_EQ(run("%y = add %a, %b", inputs), integers({4}, {-5, 5, 5, kLargest}));
  EXPECT_EQ(run("%y = abs %a", inputs), integers({4}, {7, 7, 5, kLeast}));
  EXPECT_EQ(run("%y = mul %a, %a", {integers({1}, {12}, DType::i8)}),
            integers({1}, {-112}, DType::i8));

  inputs = {integers({1}, {-1}, DType::u64), integers({1}, {2}, DType::u64)};
  EXPECT_EQ(run("%y = lt %a, %b", inputs), truths({0}));
  EXPECT_EQ(run("%y = div %a, %b", inputs), integers({1}, {kLargest}, DType::u64));
}

TEST(Interpreter, Shifts) {
  std::vector<TensorData> inputs = {integers({5}, {-5, -5, -5, 67, 67}, DType::i8),
                                    integers({5}, {1, 8, -1, 1, 8}, DType::i8)};
  EXPECT_EQ(run("%y = shift_left %a, %b", inputs), integers({5}, {-10, 0, 0, -122, 0}, DType::i8));
  EXPECT_EQ(run("%y = shift_right %a, %b", inputs), integers({5}, {-3, -1, -1, 33, 0}, DType::i8));
  inputs = {integers({2}, {-1, -1}, DType::u64), integers({2}, {1, 64}, DType::u64)};
  EXPECT_EQ(run("%y = shift_right %a, %b", inputs), integers({2}, {kLargest, 0}, DType::u64));
}

TEST(Interpreter, Logic) {
  std::vector<TensorData> inputs = {truths({0, 0, 1, 1}), truths({0, 1, 0, 1})};
  EXPECT_EQ(run("%y = bitwise_not %a", inputs), truths({1, 1, 0, 0}));
  EXPECT_EQ(run("%y = bitwise_and %a, %b", inputs), truths({0, 0, 0, 1}));
  EXPECT_EQ(run("%y = bitwise_or %a, %b", inputs), truths({0, 1, 1, 1}));
  EXPECT_EQ(run("%y = bitwise_xor %a, %b", inputs), truths({0, 1, 1, 0}));
  EXPECT_EQ(
      run("%y = where %a, %b, %c", {truths({1, 0}), floats({2}, {1, 2}), floats({2}, {3, 4})}),
      floats({2}, {1, 4}));
}

TEST(Interpreter, Conversions) {
  auto to = [](const std::string& dtype, const TensorData& x) {
    return run(concat("%y = convert %a {dtype = ", dtype, "}"), {x});
  };
  TensorData x = floats({5}, {-1.9, 300.7, NAN, 1e30, -0.0});
  EXPECT_EQ(to("i64", x), integers({5}, {-1, 300, 0, kLargest, 0}));
  EXPECT_EQ(to("u8", x), integers({5}, {255, 44, 0, 255, 0}, DType::u8));
  EXPECT_EQ(to("bool", x), truths({1, 1, 1, 1, 0}));
  EXPECT_EQ(to("f32", integers({1}, {-1}, DType::u64)), floats({1}, {0x1p64}));
  EXPECT_EQ(to("f64", to("f16", floats({5}, {2049, 2051, 65519, 65520, 0x1.8p-25}))),
            floats({5}, {2048, 2052, 65504, kInfinity, 0x1p-24}, DType::f64));
  EXPECT_EQ(to("f32", to("bf16", floats({2}, {257, 259}))), floats({2}, {256, 260}));
}

TEST(Interpreter, Views) {
  EXPECT_EQ(run("%y = transpose %a {axes = [1, 0]}", {matrix()}),
            floats({3, 2}, {1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(run("%y = broadcast %a {shape = [2, 2]}", {floats({2, 1}, {1, 2})}),
            floats({2, 2}, {1, 1, 2, 2}));
  EXPECT_EQ(run("%y = slice %a {starts = [1, 2], steps = [1, -2], shape = [1, 2]}", {matrix()}),
            floats({1, 2}, {6, 4}));
  EXPECT_EQ(run("%y = window %a {axes = [0], shape = [2], strides = [2], dilations = [3]}",
                {floats({7}, {0, 1, 2, 3, 4, 5, 6})}),
            floats({2, 2}, {0, 3, 2, 5}));
  EXPECT_EQ(
      run("%y = window %a {axes = [1], shape = [5], strides = [1], dilations = [1]}", {matrix()}),
      floats({2, 0, 5}, {}));
}

TEST(Interpreter, Movement) {
  EXPECT_EQ(run("%y = pad %a, %b {low = [0, 1], high = [1, 0]}", {matrix(), floats({}, {9})}),
            floats({3, 4}, {9, 1, 2, 3, 9, 4, 5, 6, 9, 9, 9, 9}));
  EXPECT_EQ(run("%y = cat %b, %a {axis = 1}", {matrix(), floats({2, 1}, {7, 8})}),
            floats({2, 4}, {7, 1, 2, 3, 8, 4, 5, 6}));
  TensorData rows = integers({3}, {1, 0, 1});
  TensorData columns = integers({3}, {2, 1, 2});
  EXPECT_EQ(run("%y = gather %a, %b, %c", {matrix(), rows, columns}), floats({3}, {6, 2, 6}));
  std::vector<TensorData> inputs = {matrix(), floats({3}, {10, 20, 30}), rows, columns};
  EXPECT_EQ(run(R"(%y = scatter %a, %b, %c, %d {combine = "replace"})", inputs),
            floats({2, 3}, {1, 20, 3, 4, 5, 30}));
  EXPECT_EQ(run(R"(%y = scatter %a, %b, %c, %d {combine = "add"})", inputs),
            floats({2, 3}, {1, 22, 3, 4, 5, 46}));
  EXPECT_EQ(error_of([&] {
              run(R"(%y = gather %a, %c, %b @"lookup" "model.py:3")", {matrix(), rows, columns});
            }),
            "index 2 is out of range for axis 0 of size 2\n  in node 'lookup' (model.py:3)");
}

TEST(Interpreter, Reductions) {
  EXPECT_EQ(run("%y = sum %a {axes = [0]}", {matrix()}), floats({1, 3}, {5, 7, 9}));
  EXPECT_EQ(run("%y = prod %a {axes = [1]}", {matrix()}), floats({2, 1}, {6, 120}));
  EXPECT_EQ(run("%y = amin %a {axes = [0, 1]}", {matrix()}), floats({1, 1}, {1}));
  EXPECT_EQ(run("%y = cumsum %a {axis = 0}", {matrix()}), floats({2, 3}, {1, 2, 3, 5, 7, 9}));
  EXPECT_EQ(run("%y = cumsum %a {axis = 1}", {matrix()}), floats({2, 3}, {1, 3, 6, 4, 9, 15}));
  EXPECT_EQ(run("%y = sum %a {axes = [0]}", {floats({3}, {1e9, 1, -1e9})}), floats({1}, {1}));
  EXPECT_EQ(run("%y = amax %a {axes = [0]}", {floats({0}, {})}), floats({1}, {-kInfinity}));
  EXPECT_EQ(run("%y = amin %a {axes = [0]}", {integers({0}, {}, DType::i8)}),
            integers({1}, {127}, DType::i8));
}

TEST(Interpreter, Products) {
  EXPECT_EQ(run("%y = matmul %a, %b", {matrix(), floats({3, 2}, {1, 0, 0, 1, 1, 1})}),
            floats({2, 2}, {4, 5, 10, 11}));
  EXPECT_EQ(run("%y = matmul %a, %b {accumulator = i32}",
                {integers({2, 1, 2}, {100, 100, 1, 2}, DType::i8),
                 integers({2, 2, 1}, {100, -1, 3, 4}, DType::i8)}),
            integers({2, 1, 1}, {9900, 11}, DType::i32));
  EXPECT_EQ(run("%y = matmul %a, %b", {floats({1, 0}, {}), floats({0, 2}, {})}),
            floats({1, 2}, {0, 0}));

  // Two groups; the first channel holds 1 to 4, and the second ten times that.
  EXPECT_EQ(
      run("%y = convolution %a, %b {strides = [2], dilations = [2], low = [1], high = [0]}",
          {floats({1, 4, 2}, {1, 10, 2, 20, 3, 30, 4, 40}), floats({2, 2, 1, 1}, {1, 2, 3, 4})}),
      floats({1, 2, 2}, {4, 80, 10, 220}));
  // Two images of 2x3 pixels, a 2x2 kernel, and two output channels.
  EXPECT_EQ(run("%y = convolution %a, %b "
                "{strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]}",
                {floats({2, 2, 3, 1}, {1, 2, 3, 4, 5, 6, 0, 0, 0, 0, 1, 0}),
                 floats({1, 2, 2, 1, 2}, {1, 1, 10, 1, 100, 1, 1000, 1})}),
            floats({2, 1, 2, 2}, {5421, 12, 6532, 16, 1000, 1, 100, 1}));
}

TEST(Interpreter, ControlFlow) {
  const std::string choice = "%y = cond %a () { yield %b } () { %n = neg %b  yield %n }";
  EXPECT_EQ(run(choice, {integers({}, {1}, DType::boolean), floats({}, {2})}), floats({}, {2}));
  EXPECT_EQ(run(choice, {integers({}, {0}, DType::boolean), floats({}, {2})}), floats({}, {-2}));
  EXPECT_EQ(run(R"(%limit = mul %b, %b
                   %y = while_loop %a (%v: f32[]) { %go = lt %v, %limit  yield %go }
                                      (%v: f32[]) { %w = add %v, %v  yield %w })",
                {floats({}, {3}), floats({}, {10})}),
            floats({}, {192}));
  EXPECT_EQ(run(R"(%total, %y = scan %b, %a {carried = 1, length = 2} (%s: f32[3], %row: f32[3]) {
                     %next = add %s, %row
                     yield %next, %next
                   })",
                {matrix(), floats({3}, {10, 20, 30})}),
            floats({2, 3}, {11, 22, 33, 15, 27, 39}));
}

TEST(Interpreter, SolvesAndChecksSizes) {
  Graph graph = parse_graph(R"(
    symbol n in 1..4  symbol m  symbol k in 0..9
    input %a: u8[2*m + n]  input %b: u8[n]  input %count: i64[]
    check {condition = m, message = "m is 0"}
    bind %count {symbol = k}
    %y = sizes {dtype = i64, shape = [3], values = [n, m, k]}
    output y = %y)");
  auto call = [&](int64_t a, int64_t b, int64_t count) {
    return interpret(graph, {TensorData::zeros(DType::u8, {a}), TensorData::zeros(DType::u8, {b}),
                             integers({}, {count})})[0];
  };
  EXPECT_EQ(call(13, 3, 7), integers({3}, {3, 5, 7}));
  EXPECT_THAT(error_of([&] { call(12, 3, 7); }), testing::EndsWith("here [11], but is u8[12]"));
  EXPECT_EQ(error_of([&] { call(13, 5, 7); }),
            "the size 'n' of input 'b' must be at most 4, but is 5");
  EXPECT_EQ(error_of([&] { call(3, 3, 7); }), "m is 0");
  EXPECT_EQ(error_of([&] { call(13, 3, -1); }),
            "a size computed from data must be at least 0, but is -1");
  EXPECT_EQ(error_of([&] { interpret(graph, {matrix()}); }), "the graph takes 3 inputs, but got 1");
}

TEST(Interpreter, RefusesAViewThatLeavesItsOperand) {
  auto error = [](const std::string& node) {
    Graph graph = parse_graph(concat("symbol n  input %a: f32[n]  %y = ", node, " output y = %y"));
    return error_of([&] { interpret(graph, {floats({2}, {1, 2})}); });
  };
  EXPECT_EQ(error("slice %a {starts = [1], steps = [1], shape = [2]}"),
            "cannot take 2 elements from position 1 in steps of 1: axis 0 has size 2");
  EXPECT_EQ(error("reshape %a {shape = [3]}"),
            "cannot reshape [2] to [3]: the element counts differ");
}

}  // namespace
}  // namespace tensmith
