// Which products are streamed, and that they keep their values.
#include <gtest/gtest.h>

#include "ir/error.h"
#include "passes/pass_checks.h"

namespace tensmith::testing {
namespace {

Graph streamed(const std::string& text) {
  return run({"stream_thin_products"}, text + "\noutput \"y\" = %y");
}

// Defines %b: two matrices of `length` rows and 4 columns, each repeated `copies` times.
std::string repeated(std::string_view length, int copies) {
  return concat("symbol n in 0..300\ninput %m: f32[2, 1, ", length, ", 4]\n",
                "%wide = broadcast %m {shape = [2, ", copies, ", ", length, ", 4]}\n",
                "%b = reshape %wide {shape = [", 2 * copies, ", ", length, ", 4]}\n");
}

std::string scores(std::string_view length, int copies, int rows) {
  return concat(repeated(length, copies), "input %a: f32[", 2 * copies, ", ", rows, ", 4]\n",
                "%t = transpose %b {axes = [0, 2, 1]}\n%y = matmul %a, %t");
}

std::string mixture(std::string_view length, int copies, int rows) {
  return concat(repeated(length, copies), "input %a: f32[", 2 * copies, ", ", rows, ", ", length,
                "]\n%y = matmul %a, %b");
}

TEST(ThinProducts, BecomeSums) {
  for (const char* length : {"n", "192", "200"}) {
    for (const int rows : {1, 2}) {
      EXPECT_EQ(count(streamed(scores(length, 3, rows)), Prim::matmul), 0);
      EXPECT_EQ(count(streamed(mixture(length, 3, rows)), Prim::matmul), 0);
    }
  }
}

TEST(ThinProducts, SumALongDepthInBlocksUnlessTheBatchIsLarge) {
  EXPECT_EQ(count(streamed(mixture("192", 1, 1)), Prim::sum), 2);
  EXPECT_EQ(count(streamed(mixture("200", 1, 1)), Prim::sum), 3);
  const Graph batch =
      streamed("input %a: f32[8, 1, 200] input %b: f32[8, 200, 4] %y = matmul %a, %b");
  EXPECT_EQ(count(batch, Prim::sum), 1);
}

TEST(ThinProducts, OfALargeGroupShareOneProduct) {
  EXPECT_EQ(outline(streamed(mixture("n", 12, 1))),
            "reshape(matmul(reshape(a), slice(reshape(broadcast(m)))))");
}

TEST(ThinProducts, AreNeitherTallNorShortNorOfWeights) {
  const std::string unchanged = "matmul(a, reshape(broadcast(m)))";
  EXPECT_EQ(outline(streamed(mixture("200", 3, 9))), unchanged);
  EXPECT_EQ(outline(streamed(mixture("100", 3, 1))), unchanged);
  EXPECT_EQ(outline(streamed("input %a: f32[1, 200] input %w: f32[200, 4] %y = matmul %a, %w")),
            "matmul(a, w)");
  EXPECT_EQ(outline(streamed(R"(input %a: f32[2, 1, 200]
                                %w = parameter {name = "w", data = f32[2, 200, 4]}
                                %y = matmul %a, %w)")),
            "matmul(a, w)");
}

}  // namespace
}  // namespace tensmith::testing
