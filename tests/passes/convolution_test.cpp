// The passes that rearrange convolutional networks: layout, fold_batch_norm and order_columns.
#include <gtest/gtest.h>

#include "ir/error.h"
#include "passes/pass_checks.h"

namespace tensmith::testing {
namespace {

// A padded 3x3 convolution of four channels in two groups, channels first, as front ends emit it.
std::string convolve(std::string_view result, std::string_view x, std::string_view weight) {
  return concat(result, "_w = parameter {name = \"", weight, "\", data = f32[2, 3, 3, 2, 2]}\n",
                result, "_x = transpose ", x, " {axes = [0, 2, 3, 1]}\n", result,
                "_y = convolution ", result, "_x, ", result,
                "_w {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]}\n", result,
                " = transpose ", result, "_y {axes = [0, 3, 1, 2]}\n");
}

// result = x `prim` a parameter with one number per channel.
std::string per_channel(std::string_view result, std::string_view prim, std::string_view x,
                        std::string_view name) {
  return concat(result, "_p = parameter {name = \"", name, "\", data = f32[4]}\n", result,
                "_r = reshape ", result, "_p {shape = [1, 4, 1, 1]}\n", result, "_b = broadcast ",
                result, "_r {shape = [n, 4, 5, 6]}\n", result, " = ", prim, " ", x, ", ", result,
                "_b\n");
}

constexpr std::string_view kImage = "symbol n input %x: f32[n, 4, 5, 6]\n";

TEST(Layout, PutsBiasResidualAndActivationOnTheConvolution) {
  const Graph graph =
      run({"layout"}, concat(kImage, convolve("%a", "%x", "v"), convolve("%b", "%a", "w"),
                             per_channel("%c", "add", "%b", "bias"),
                             R"(%d = add %c, %a %y = tanh %d output "y" = %y)"));
  EXPECT_EQ(outline(graph),
            "transpose(tanh(add(add(convolution(convolution(transpose(x), v), w), "
            "broadcast(reshape(bias))), convolution(transpose(x), v))))");
}

TEST(Layout, CrossesPoolingGatingAndConcatenation) {
  const Graph graph =
      run({"simplify", "layout", "simplify"}, concat(kImage, convolve("%a", "%x", "u"), R"(
    %lowest = constant {dtype = f32, value = -inf}
    %padded = pad %a, %lowest {low = [0, 0, 1, 0], high = [0, 0, 1, 1]}
    %windows = window %padded {axes = [2, 3], shape = [3, 2], strides = [2, 1], dilations = [1, 1]}
    %largest = amax %windows {axes = [4, 5]}
    %pooled = reshape %largest {shape = [n, 4, 3, 6]}
    %total = sum %pooled {axes = [2, 3]})",
                                                     convolve("%gate", "%total", "v"), R"(
    %gates = broadcast %gate {shape = [n, 4, 3, 6]}
    %gated = mul %gates, %pooled
    %both = cat %gated, %pooled {axis = 1}
    %some = slice %both {starts = [0, 1, 0, 1], steps = [1, 2, 1, 1], shape = [n, 4, 3, 5]})",
                                                     convolve("%b", "%some", "w"), R"(
    %mean = sum %b {axes = [2, 3]}
    %y = reshape %mean {shape = [n, 4]}
    output "y" = %y)"));
  EXPECT_EQ(count(graph, Prim::transpose), 1);
}

TEST(Layout, TurnsPatchesIntoTokensByAReshape) {
  EXPECT_EQ(outline(run({"layout"}, concat(kImage, convolve("%a", "%x", "w"), R"(
    %flat = reshape %a {shape = [n, 4, 30]}
    %y = transpose %flat {axes = [0, 2, 1]}
    output "y" = %y)"))),
            "reshape(convolution(transpose(x), w))");
}

TEST(Layout, LeavesOtherTransposes) {
  EXPECT_EQ(outline(run({"layout"}, R"(input %x: f32[2, 3]
    %t = transpose %x {axes = [1, 0]}
    %y = exp %t
    output "y" = %y)")),
            "exp(transpose(x))");
}

TEST(FoldBatchNorm, LeavesScaledWeightsAndOneBias) {
  const std::string text =
      concat(kImage, convolve("%a", "%x", "w"), per_channel("%b", "add", "%a", "bias"),
             per_channel("%c", "sub", "%b", "mean"), per_channel("%d", "div", "%c", "spread"),
             per_channel("%e", "mul", "%d", "gamma"), per_channel("%y", "add", "%e", "beta"),
             "output \"y\" = %y");
  const std::string expected =
      "transpose(add(convolution(transpose(x), mul(w, broadcast(reshape(mul(div(1, spread), "
      "gamma))))), broadcast(reshape(add(mul(div(sub(bias, mean), spread), gamma), beta)))))";
  EXPECT_EQ(outline(run({"fold_batch_norm"}, text)), expected);
  EXPECT_EQ(outline(run({"layout", "fold_batch_norm"}, text)), expected);
}

TEST(FoldBatchNorm, LeavesAResultWithTwoUsers) {
  EXPECT_EQ(outline(run({"fold_batch_norm"}, concat(kImage, convolve("%a", "%x", "w"),
                                                    per_channel("%y", "mul", "%a", "s"),
                                                    R"(output "y" = %y output "a" = %a)"))),
            "mul(transpose(convolution(transpose(x), w)), broadcast(reshape(s)))");
}

std::string scaled_product(std::string_view scale, std::string_view operation) {
  return outline(run({"fold_batch_norm"}, concat("input %x: f32[4, 3]\n", scale, R"(
    %w = parameter {name = "w", data = f32[3, 4]}
    %product = matmul %x, %w
    %scale = broadcast %s {shape = [4, 4]}
    %y = )",
                                                 operation, " output \"y\" = %y")));
}

TEST(FoldBatchNorm, FoldsOnlyFixedScalesOfColumns) {
  auto parameter = [](std::string_view shape) {
    return concat(R"(%s = parameter {name = "s", data = f32)", shape, "}");
  };
  const std::string unchanged = "mul(broadcast(s), matmul(x, w))";
  EXPECT_EQ(scaled_product(parameter("[1, 4]"), "mul %scale, %product"),
            "matmul(x, mul(w, broadcast(s)))");
  EXPECT_EQ(scaled_product(parameter("[4, 1]"), "mul %scale, %product"), unchanged);
  EXPECT_EQ(scaled_product(parameter("[1, 1]"), "mul %scale, %product"), unchanged);
  EXPECT_EQ(scaled_product("input %s: f32[1, 4]", "mul %scale, %product"), unchanged);
  EXPECT_EQ(scaled_product(parameter("[1, 4]"), "sub %scale, %product"),
            "sub(broadcast(s), matmul(x, w))");
}

TEST(Layout, KeepsASumOfUpdatesChannelsLast) {
  const Graph graph =
      run({"layout", "simplify"}, concat(R"(
    input %x: f32[2, 3, 2, 4]
    %updates = transpose %x {axes = [0, 3, 1, 2]})",
                                         "\n", splat("%zeros", "f32", "0.0", {"2", "4", "3", "5"}),
                                         splat("%one", "i64", "1", {"2", "4", "3", "2"}), R"(
    %channels = iota {size = 4}
    %column = reshape %channels {shape = [1, 4, 1, 1]}
    %channel = broadcast %column {shape = [2, 4, 3, 2]}
    %y = scatter %zeros, %updates, %one, %channel, %one, %one {combine = "add"}
    output "y" = %y)"));
  EXPECT_TRUE(outline(graph).starts_with("transpose(scatter(0, x, ")) << outline(graph);
}

std::string product_with_swapped_columns(int rows, int depth) {
  return outline(run({"order_columns"}, concat("input %x: f32[", rows, ", ", depth,
                                               "] input %w: f32[", depth, ", 24]", R"(
    %product = matmul %x, %w
    %split = reshape %product {shape = [)",
                                               rows, R"(, 2, 3, 4]}
    %y = transpose %split {axes = [0, 3, 1, 2]}
    output "y" = %y)")));
}

TEST(OrderColumns, ReordersTheSmallerOfFactorAndResult) {
  EXPECT_EQ(product_with_swapped_columns(7, 5),
            "reshape(matmul(x, reshape(clone(transpose(reshape(w))))))");
  EXPECT_EQ(product_with_swapped_columns(5, 7), "transpose(clone(reshape(matmul(x, w))))");
}

}  // namespace
}  // namespace tensmith::testing
