// The registry, and the passes that remove control flow and constants.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ir/error.h"
#include "ir/text.h"
#include "passes/pass_checks.h"
#include "passes/registry.h"

namespace tensmith::testing {
namespace {

std::string normalized(const std::string& text) { return to_string(parse_graph(text)); }

TEST(Registry, ListsThePassesForAnUnknownName) {
  EXPECT_THAT([] { find_pass("simplfy"); }, ::testing::ThrowsMessage<Error>(::testing::AllOf(
                                                ::testing::HasSubstr("unknown pass 'simplfy'"),
                                                ::testing::HasSubstr("simplify"))));
}

TEST(Registry, CseAndDceLeaveEachNeededNodeOnce) {
  EXPECT_EQ(to_string(run({"cse", "dce"}, R"(input %x: f32[3]
    %a = exp %x  %b = exp %x  %unused = sin %x  %y = add %a, %b
    output "y" = %y)")),
            normalized(R"(input %x: f32[3] %a = exp %x %y = add %a, %a output "y" = %y)"));
}

TEST(ExpandComposites, InlinesNestedDecompositions) {
  EXPECT_EQ(to_string(run({"expand_composites"}, R"(input %x: f32[3]
    %y = composite %x {name = "outer"} (%a: f32[3]) {
      %b = composite %a {name = "inner"} (%c: f32[3]) { %d = exp %c yield %d }
      %e = mul %a, %b
      yield %e
    }
    output "y" = %y)")),
            normalized(R"(input %x: f32[3] %a = exp %x %y = mul %x, %a output "y" = %y)"));
}

TEST(LowerComplex, KeepsPairsAtTheEdges) {
  const std::string text = R"(input %z: c64[2]
    state %s: c64[] = [1, -2]
    %w = parameter {name = "w", data = c64[1] [3, 4]}
    %y = reshape %z {shape = [1, 2]}
    output "y" = %y output "w" = %w output "s" = %s updates %s)";
  EXPECT_EQ(to_string(find_pass("lower_complex").run(parse_graph(text))), normalized(R"(
    input %z: f32[2, 2] pairs
    state %s: f32[2] pairs = [1, -2]
    %w = parameter {name = "w", data = c64[1] [3, 4], pairs = 1}
    %y = reshape %z {shape = [1, 2, 2]}
    output "y" = %y pairs output "w" = %w pairs output "s" = %s pairs updates %s)"));
  EXPECT_THAT([] { parse_graph("input %z: c64[2] %y = exp %z"); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("not defined for complex")));
}

TEST(LowerNarrow, KeepsTheTypesAtTheEdges) {
  const std::string text = R"(input %x: i4[2]
    %w = parameter {name = "w", data = i4[1] [3]}
    %y = cat %x, %w {axis = 0}
    %bits = bitcast %y {dtype = u8}
    output "y" = %y output "bits" = %bits)";
  EXPECT_EQ(to_string(find_pass("lower_narrow").run(parse_graph(text))), normalized(R"(
    input %x: u8[2] as i4
    %w = parameter {name = "w", data = i4[1] [3], bytes = 1}
    %y = cat %x, %w {axis = 0}
    output "y" = %y as i4 output "bits" = %y)"));
}

TEST(LowerScan, GivesOneLoopForAnyLength) {
  const Graph graph = run({"lower_scan"}, R"(symbol n
    input %start: f32[2] input %rows: f32[n, 2] input %flags: bool[n] input %gain: f32[2]
    %last, %states, %copies = scan %start, %rows, %flags {carried = 1, length = n}
        (%state: f32[2], %row: f32[2], %flag: bool[]) {
      %scaled = mul %state, %gain
      %next = add %scaled, %row
      yield %next, %scaled, %flag
    }
    output "last" = %last output "states" = %states output "copies" = %copies)");
  EXPECT_EQ(count(graph, Prim::scan), 0);
  EXPECT_EQ(count(graph, Prim::while_loop), 1);
  EXPECT_EQ(count(graph, Prim::mul), 1);
}

int reductions_after_splitting(const std::string& type, const std::string& prim,
                               const std::string& axes) {
  const Graph graph =
      run({"split_reductions"}, concat("symbol n input %x: ", type, " %y = ", prim,
                                       " %x {axes = ", axes, "} output \"y\" = %y"));
  return count(graph, Prim::sum) + count(graph, Prim::amax) + count(graph, Prim::amin);
}

TEST(SplitReductions, CutsLongReductionsWithFewRows) {
  EXPECT_EQ(reductions_after_splitting("i32[40000]", "sum", "[0]"), 2);
  EXPECT_EQ(reductions_after_splitting("f32[40009]", "amax", "[0]"), 3);  // a prime leaves a tail
  EXPECT_EQ(reductions_after_splitting("f32[n]", "amin", "[0]"), 3);
  EXPECT_EQ(reductions_after_splitting("f64[n, 5000]", "sum", "[0, 1]"), 2);
  EXPECT_EQ(reductions_after_splitting("f64[2, 700, 48]", "sum", "[1]"), 2);
  EXPECT_EQ(reductions_after_splitting("f64[6, 20, 20, 16]", "sum", "[0, 1, 2]"), 2);
}

TEST(SplitReductions, LeavesShortOnesAndThoseWithManyRows) {
  EXPECT_EQ(reductions_after_splitting("f64[5000]", "sum", "[0]"), 1);
  EXPECT_EQ(reductions_after_splitting("f64[16, 5000]", "sum", "[1]"), 1);
  EXPECT_EQ(reductions_after_splitting("f64[n, 64]", "sum", "[0]"), 1);
}

std::string folded(const std::string& text) {
  return outline(run({"fold_constants"}, text + "\noutput \"y\" = %y"));
}

TEST(FoldConstants, ComputesLiterals) {
  EXPECT_EQ(to_string(run({"fold_constants"}, R"(
    %a = literal {data = f32[2, 2] [1, 2, 3, 4]}
    %b = transpose %a {axes = [1, 0]}
    %y = matmul %a, %b
    output "y" = %y)")),
            normalized(R"(%y = literal {data = f32[2, 2] [5, 11, 11, 25]} output "y" = %y)"));
}

TEST(FoldConstants, FindsSplats) {
  EXPECT_EQ(folded("%a = literal {data = f32[2] [3, -3]} %y = abs %a"), "3");
  EXPECT_EQ(folded("%y = literal {data = f32[2] [0.0, -0.0]}"), "literal");
  EXPECT_EQ(
      folded(concat("symbol n input %x: f32[n]", splat("%a", "f32", "9.0", {"n"}), "%y = sqrt %a")),
      "3");
}

TEST(FoldConstants, NeverGrowsALiteralOrReadsAParameter) {
  EXPECT_EQ(folded(R"(%a = literal {data = f32[1, 2] [1, 2]}
    %b = broadcast %a {shape = [9, 2]}
    %y = exp %b)"),
            "exp(broadcast(literal))");
  EXPECT_EQ(folded("%a = literal {data = u8[2] [1, 2]} %y = convert %a {dtype = f32}"),
            "convert(literal)");
  EXPECT_EQ(folded("%a = iota {size = 100} %y = convert %a {dtype = f32}"), "convert(iota)");
  EXPECT_EQ(folded(R"(%w = parameter {name = "w", data = f32[2]} %y = exp %w)"), "exp(w)");
}

TEST(FoldConstants, LeavesAFaultToItsBranch) {
  const Graph graph = run({"fold_constants"}, R"(input %x: i64[]
    %limit = constant {dtype = i64, value = 1000}
    %p = lt %x, %limit
    %table = literal {data = f32[2] [1, 2]}
    %y = cond %p () { %one = constant {dtype = f32, value = 1.0} yield %one }
                 () { %far = gather %table, %limit yield %far }
    output "y" = %y)");
  EXPECT_EQ(count(graph, Prim::gather), 1);
}

TEST(FoldConstants, InlinesTheTakenBranch) {
  EXPECT_EQ(folded(R"(input %x: f32[2]
    %a = constant {dtype = f32, value = 1.0}
    %p = lt %a, %a
    %y = cond %p () { %s = sin %x yield %s } () { %c = cos %x yield %c })"),
            "cos(x)");
}

}  // namespace
}  // namespace tensmith::testing
