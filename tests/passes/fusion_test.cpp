// Which kernels a graph becomes. The random graphs of tests/codegen check their numbers.
#include "passes/fusion.h"

#include <absl/strings/str_join.h>
#include <gtest/gtest.h>

#include <array>

#include "ir/error.h"
#include "ir/text.h"
#include "passes/pack_weights.h"
#include "passes/pass_checks.h"

namespace tensmith::testing {
namespace {

Program fused(const std::string& text) {
  return fuse(pack_weights(parse_graph(text), find_target("x86-64-v3")));
}

// The stages of each launch, such as "product; reduce map".
std::string launches(const Program& program) {
  constexpr std::array kNames = {"map", "reduce", "ordered", "product"};
  std::vector<std::string> kernels;
  for (const Step& step : program.entries[0].steps) {
    const auto* launch = std::get_if<Launch>(&step.action);
    if (launch == nullptr) continue;
    std::vector<std::string> stages;
    for (const Stage& stage : program.kernels[launch->kernel].stages) {
      stages.emplace_back(kNames[static_cast<size_t>(stage.kind)]);
    }
    kernels.push_back(absl::StrJoin(stages, " "));
  }
  return absl::StrJoin(kernels, "; ");
}

std::string linear(std::string_view result, std::string_view x, std::string_view name) {
  return concat(result, "_w = parameter {name = \"", name, "\", data = f32[40, 40]}\n", result,
                "_p = matmul ", x, ", ", result, "_w\n", result, " = tanh ", result, "_p\n");
}

constexpr std::string_view kRows = "symbol n input %x: f32[n, 40]\n";

TEST(Fusion, SiblingProductsRunTogether) {
  const Program program =
      fused(concat(kRows, linear("%a", "%x", "a"), linear("%b", "%x", "b"), linear("%c", "%a", "c"),
                   R"(output "b" = %b output "c" = %c)"));
  std::vector<bool> joins;
  for (const Step& step : program.entries[0].steps) {
    if (const auto* launch = std::get_if<Launch>(&step.action)) joins.push_back(launch->joins_next);
  }
  EXPECT_EQ(joins, (std::vector{true, false, false}));
}

TEST(Fusion, ViewsAndPointwiseWorkAreOneLoop) {
  const Program program = fused(concat(kRows, R"(
      %a = exp %x  %b = mul %a, %x
      %c = reshape %b {shape = [n, 4, 10]}  %d = transpose %c {axes = [0, 2, 1]}
      %y = neg %d  output "y" = %y)"));
  EXPECT_EQ(launches(program), "map");
  EXPECT_EQ(program.kernels[0].buffers.size(), 2);
}

TEST(Fusion, SoftmaxKeepsItsRowsInsideOneKernel) {
  const Program program = fused(concat(kRows, R"(
      %top = amax %x {axes = [1]}  %tops = broadcast %top {shape = [n, 40]}
      %d = sub %x, %tops  %e = exp %d
      %sum = sum %e {axes = [1]}  %sums = broadcast %sum {shape = [n, 40]}
      %y = div %e, %sums  output "y" = %y)"));
  EXPECT_EQ(launches(program), "reduce map reduce map");
  EXPECT_EQ(std::get<Launch>(program.entries[0].steps.back().action).buffers.size(), 2);
}

TEST(Fusion, AttentionNeverStoresItsScores) {
  const Program program = fused(R"(symbol n
      input %q: f32[8, n, 32]  input %k: f32[8, n, 32]  input %v: f32[8, n, 32]
      %t = transpose %k {axes = [0, 2, 1]}  %s = matmul %q, %t  %e = exp %s
      %sum = sum %e {axes = [2]}  %sums = broadcast %sum {shape = [8, n, n]}  %p = div %e, %sums
      %o = matmul %p, %v  %y = transpose %o {axes = [1, 0, 2]}  output "y" = %y)");
  EXPECT_EQ(launches(program), "product reduce map product");
  EXPECT_EQ(std::get<Launch>(program.entries[0].steps.back().action).buffers.size(), 4);
}

TEST(Fusion, ColumnSumsEndAKernel) {
  EXPECT_EQ(launches(fused(R"(input %x: f32[500, 400]
      %sum = sum %x {axes = [0]}  %sums = broadcast %sum {shape = [500, 400]}
      %y = div %x, %sums  output "y" = %y)")),
            "reduce; map");
}

TEST(Fusion, EqualLayersShareAKernelAndHaveTheirWeightsPackedAhead) {
  const Program program =
      fused(concat(kRows, linear("%a", "%x", "v"), linear("%y", "%a", "w"), R"(output "y" = %y)"));
  EXPECT_EQ(launches(program), "product; product");
  EXPECT_EQ(program.kernels.size(), 2);  // the layer, and the packing
  EXPECT_NE(program.kernels[0].stages[0].panel, 0);
  EXPECT_EQ(program.preparations.size(), 2);
}

TEST(Fusion, GatheredRowsAreSummedWithoutBeingStored) {
  EXPECT_EQ(launches(fused(R"(input %table: f32[100, 16]  input %ids: i64[5, 8, 1]
      %rows = broadcast %ids {shape = [5, 8, 16]}
      %i = iota {size = 16}  %r = reshape %i {shape = [1, 1, 16]}
      %columns = broadcast %r {shape = [5, 8, 16]}
      %found = gather %table, %rows, %columns
      %y = sum %found {axes = [1]}  output "y" = %y)")),
            "reduce");
}

TEST(Fusion, KernelsThatDifferOnlyInTheNamesOfTheirSizesAreOne) {
  const Program program = fused(R"(symbol m in 0..99  symbol n in 0..99
      input %a: f32[m, n]  input %b: f32[n, m]
      %x = sum %a {axes = [1]}  %y = sum %b {axes = [1]}  output "x" = %x  output "y" = %y)");
  EXPECT_EQ(launches(program), "reduce; reduce");
  EXPECT_EQ(program.kernels.size(), 1);
  EXPECT_NE(to_string(program).find(", m = n, n = m)"), std::string::npos);
}

TEST(Fusion, ALongChainIsCutIntoKernelsOfBoundedSize) {
  std::string text = "input %v0: f32[64]\n";
  constexpr int kLength = 5000;
  for (int i = 1; i <= kLength; ++i) text += concat("%v", i, " = sin %v", i - 1, "\n");
  const Program program = fused(concat(text, "output \"y\" = %v", kLength));
  for (const Kernel& kernel : program.kernels) {
    for (const Stage& stage : kernel.stages) EXPECT_LT(stage.epilogue.size(), 200);
  }
  EXPECT_LT(program.kernels.size(), 5);
}

}  // namespace
}  // namespace tensmith::testing
