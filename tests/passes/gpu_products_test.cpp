// The orders and the padding that a GPU's products get.
#include "passes/gpu_products.h"

#include <gtest/gtest.h>

#include "ir/error.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "passes/pass_checks.h"

namespace tensmith::testing {
namespace {

std::string arranged(const std::string& text) {
  const Graph before = parse_graph(text + "\noutput \"y\" = %y");
  const Graph after = arrange_gpu_products(before, find_target("cuda:sm_80"));
  verify(after);
  expect_equivalent(before, after);
  return outline(after);
}

std::string matmul(std::string_view x, std::string_view weight) {
  return arranged(concat("input %x: ", x, "\n%w = parameter {name = \"w\", data = ", weight,
                         "}\n%y = matmul %x, %w"));
}

// The filter is in PyTorch's order.
std::string convolution(std::string_view x, std::string_view filter) {
  return arranged(concat("input %x: ", x, "\ninput %w: ", filter, R"(
    %filter = transpose %w {axes = [0, 3, 2, 1]}
    %y = convolution %x, %filter {strides = [1], dilations = [1], low = [1], high = [1]})"));
}

TEST(GpuProducts, LeavesOperandsThatHaveWholePacks) {
  EXPECT_EQ(matmul("bf16[9, 16]", "bf16[16, 24]"), "matmul(x, w)");
  EXPECT_EQ(matmul("f32[9, 13]", "f32[13, 256]"), "matmul(x, w)");
  EXPECT_EQ(convolution("bf16[1, 5, 8]", "bf16[1, 6, 8, 1]"), "convolution(x, transpose(w))");
}

TEST(GpuProducts, TurnsWeightsOfAnOddWidthOrForFewRows) {
  EXPECT_EQ(matmul("bf16[9, 16]", "bf16[16, 21]"), "matmul(x, transpose(clone(transpose(w))))");
  EXPECT_EQ(matmul("f32[1, 16]", "f32[16, 24]"), "matmul(x, transpose(clone(transpose(w))))");
}

TEST(GpuProducts, PadsBothOperandsOfTensorCores) {
  EXPECT_EQ(matmul("f16[9, 13]", "f16[13, 256]"),
            "matmul(pad(x, 0), transpose(clone(transpose(pad(w, 0)))))");
  EXPECT_EQ(convolution("bf16[1, 5, 3]", "bf16[1, 8, 3, 3]"),
            "convolution(pad(x, 0), clone(pad(transpose(w), 0)))");
}

TEST(GpuProducts, PutsChannelsInnermostInFilters) {
  EXPECT_EQ(convolution("f32[1, 5, 3]", "f32[1, 8, 3, 3]"), "convolution(x, clone(transpose(w)))");
  const char* turned = "convolution(x, transpose(clone(transpose(w))))";
  EXPECT_EQ(convolution("bf16[1, 5, 8]", "bf16[1, 8, 8, 3]"), turned);
  EXPECT_EQ(convolution("f32[1, 5, 8]", "f32[8, 1, 1, 3]"), turned);
}

}  // namespace
}  // namespace tensmith::testing
