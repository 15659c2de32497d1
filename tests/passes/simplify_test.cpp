#include <gtest/gtest.h>

#include "ir/error.h"
#include "passes/pass_checks.h"

namespace tensmith::testing {
namespace {

std::string simplified(const std::string& text) {
  return outline(run({"simplify"}, text + "\noutput \"y\" = %y"));
}

// Simplifies lines over an input %x and a splat %c, and checks them on the special values.
std::string algebra(std::string_view dtype, std::string_view number, std::string_view lines) {
  return outline(run({"simplify"},
                     concat("symbol n\ninput %x: ", dtype, "[n]\n",
                            splat("%c", dtype, number, {"n"}), lines, "\noutput \"y\" = %y"),
                     true));
}

TEST(Simplify, DropsNeutralOperands) {
  EXPECT_EQ(algebra("f32", "1.0", "%y = mul %c, %x"), "x");
  EXPECT_EQ(algebra("f32", "1.0", "%y = div %x, %c"), "x");
  EXPECT_EQ(algebra("f32", "0.0", "%y = sub %x, %c"), "x");
  EXPECT_EQ(algebra("f32", "-0.0", "%y = add %x, %c"), "x");
  EXPECT_EQ(algebra("f32", "inf", "%y = minimum %x, %c"), "x");
  EXPECT_EQ(algebra("f32", "0.0", "%a = neg %x %y = neg %a"), "x");
  EXPECT_EQ(algebra("i32", "0", "%y = add %x, %c"), "x");
  EXPECT_EQ(algebra("i32", "0", "%y = mul %x, %c"), "0");
}

TEST(Simplify, KeepsWhatChangesZerosOrNan) {
  EXPECT_EQ(algebra("f32", "0.0", "%y = add %x, %c"), "add(x, 0)");
  EXPECT_EQ(algebra("f32", "0.0", "%y = mul %x, %c"), "mul(x, 0)");
  EXPECT_EQ(algebra("f32", "-0.0", "%y = sub %x, %c"), "sub(x, -0)");
  EXPECT_EQ(algebra("f32", "0.0", "%y = sub %x, %x"), "sub(x, x)");
  EXPECT_EQ(algebra("f32", "inf", "%y = maximum %x, %c"), "maximum(x, inf)");
}

TEST(Simplify, DividesByMultiplying) {
  EXPECT_EQ(algebra("f64", "8.0", "%y = div %x, %c"), "mul(x, 0.125)");
  EXPECT_EQ(algebra("f32", "5.0", "%y = div %x, %c"), "mul(x, 0.2)");
  EXPECT_EQ(algebra("f64", "5.0", "%y = div %x, %c"), "div(x, 5)");
  EXPECT_EQ(algebra("f32", "3e38", "%y = div %x, %c"), "div(x, 3e+38)");
  EXPECT_EQ(algebra("f32", "0.0", "%y = div %x, %c"), "div(x, 0)");
  EXPECT_EQ(algebra("i32", "4", "%y = div %x, %c"), "div(x, 4)");
}

TEST(Simplify, KeepsADivisionThatIsRoundedLater) {
  EXPECT_EQ(algebra("f32", "49.0", "%q = div %x, %c %a = abs %q %y = floor %a"),
            "floor(abs(div(x, 49)))");
  EXPECT_EQ(algebra("f32", "4.0", "%q = div %x, %c %y = floor %q"), "floor(mul(x, 0.25))");
}

TEST(Simplify, ExpandsPowers) {
  EXPECT_EQ(algebra("f32", "1.0", "%y = pow %x, %c"), "x");
  EXPECT_EQ(algebra("f32", "2.0", "%y = pow %x, %c"), "mul(x, x)");
  EXPECT_EQ(algebra("f32", "3.0", "%y = pow %x, %c"), "mul(mul(x, x), x)");
  EXPECT_EQ(algebra("f32", "-1.0", "%y = pow %x, %c"), "div(1, x)");
  EXPECT_EQ(algebra("f32", "0.5", "%y = pow %x, %c"), "where(eq(x, -inf), inf, abs(sqrt(x)))");
}

TEST(Simplify, KnowsLogic) {
  EXPECT_EQ(algebra("bool", "1", "%y = bitwise_and %c, %x"), "x");
  EXPECT_EQ(algebra("bool", "1", "%y = bitwise_or %x, %c"), "1");
  EXPECT_EQ(algebra("bool", "0", "%a = eq %x, %c %y = bitwise_not %a"), "x");
  EXPECT_EQ(algebra("i32", "1", "%y = bitwise_and %x, %c"), "bitwise_and(x, 1)");
  EXPECT_EQ(algebra("f32", "2.0", "%p = lt %x, %c %y = where %p, %x, %x"), "x");
  EXPECT_EQ(algebra("f32", "2.0", "%p = lt %c, %c %y = where %p, %c, %x"), "x");
  EXPECT_EQ(algebra("f32", "2.0", "%p = lt %x, %c %q = bitwise_not %p %y = where %q, %c, %x"),
            "where(lt(x, 2), x, 2)");
}

TEST(Simplify, MergesOnlyLosslessConversions) {
  auto round_trip = [](std::string_view dtype, std::string_view via) {
    return algebra(
        dtype, dtype[0] == 'f' ? "0.0" : "0",
        concat("%a = convert %x {dtype = ", via, "} %y = convert %a {dtype = ", dtype, "}"));
  };
  EXPECT_EQ(round_trip("f32", "f64"), "x");
  EXPECT_EQ(round_trip("bool", "f32"), "x");
  EXPECT_EQ(round_trip("i32", "i64"), "x");
  EXPECT_EQ(round_trip("f32", "f16"), "convert(convert(x))");
  EXPECT_EQ(round_trip("f16", "f32"), "convert(convert(x))");
  EXPECT_EQ(round_trip("i32", "f32"), "convert(convert(x))");
}

TEST(Simplify, ReducesOnlyWhatVaries) {
  EXPECT_EQ(simplified("input %x: f32[3, 1] %y = sum %x {axes = [1]}"), "x");
  const std::string stretched = "input %x: f32[1, 3] %b = broadcast %x {shape = [5, 3]}";
  EXPECT_EQ(simplified(stretched + "%y = amax %b {axes = [0]}"), "x");
  EXPECT_EQ(simplified(stretched + "%y = sum %b {axes = [0]}"), "sum(broadcast(x))");
  EXPECT_EQ(simplified(stretched + "%y = sum %b {axes = [1]}"), "broadcast(sum(x))");
  EXPECT_EQ(simplified(R"(symbol n input %x: f32[1] input %z: f32[n]
    %b = broadcast %x {shape = [n]}
    %y = amax %b {axes = [0]})"),
            "amax(broadcast(x))");
}

TEST(Simplify, RemovesEmptyTensors) {
  const std::string inputs = "input %x: f32[2, 3] input %e: f32[2, 0] input %w: f32[0, 4]\n";
  EXPECT_EQ(simplified(inputs + "%y = cat %e, %x, %e {axis = 1}"), "x");
  EXPECT_EQ(simplified(inputs + "%y = prod %e {axes = [1]}"), "1");
  EXPECT_EQ(simplified(inputs + "%y = matmul %e, %w"), "0");
  EXPECT_EQ(simplified(inputs + "%y = exp %e"), "0");
}

TEST(Simplify, MergesViews) {
  EXPECT_EQ(simplified(R"(input %x: f32[20]
    %a = slice %x {starts = [18], steps = [-2], shape = [8]}
    %y = slice %a {starts = [1], steps = [3], shape = [3]})"),
            "slice(x)");
  EXPECT_EQ(simplified(R"(input %x: f32[1, 1, 3]
    %a = broadcast %x {shape = [1, 4, 3]}
    %b = broadcast %a {shape = [2, 4, 3]}
    %c = reshape %b {shape = [8, 3]}
    %y = transpose %c {axes = [1, 0]})"),
            "broadcast(reshape(x))");
  EXPECT_EQ(simplified("input %x: f32[2, 1, 3] %y = transpose %x {axes = [1, 0, 2]}"),
            "reshape(x)");
  const std::string parts = "input %a: f32[3] input %b: f32[4] %c = cat %a, %b {axis = 0}";
  EXPECT_EQ(simplified(parts + "%y = slice %c {starts = [3], steps = [1], shape = [4]}"), "b");
  EXPECT_EQ(simplified(parts + "%y = slice %c {starts = [3], steps = [-1], shape = [2]}"),
            "slice(cat(a, b))");
}

TEST(Simplify, CollapsesTheTransposeOfKeys) {
  EXPECT_EQ(simplified(R"(symbol b symbol s input %x: f32[b, s, 3, 4]
    %0 = transpose %x {axes = [0, 2, 1, 3]}
    %1 = reshape %0 {shape = [3*b, s, 4]}
    %2 = transpose %1 {axes = [0, 2, 1]}
    %y = reshape %2 {shape = [b, 3, 4, s]})"),
            "transpose(x)");
}

// Rows start, start + 1, ... of a table of 9, with negative indices wrapped.
std::string rows_of_table(std::string_view bounds, std::string_view start) {
  return simplified(concat("symbol n in ", bounds, " input %x: f32[9, 4] input %z: f32[n]\n",
                           splat("%zero", "i64", "0", {"n"}), splat("%size", "i64", "9", {"n"}),
                           splat("%start", "i64", start, {"n"}), R"(
    %count = iota {size = n}
    %i = add %count, %start
    %negative = lt %i, %zero
    %wrapped = add %i, %size
    %row = where %negative, %wrapped, %i
    %column = iota {size = 4}
    %0 = reshape %row {shape = [n, 1]}
    %1 = reshape %column {shape = [1, 4]}
    %rows = broadcast %0 {shape = [n, 4]}
    %columns = broadcast %1 {shape = [n, 4]}
    %y = gather %x, %rows, %columns)"));
}

TEST(Simplify, TurnsAGatherInRangeIntoAView) {
  EXPECT_EQ(rows_of_table("0..7", "2"), "slice(x)");
  EXPECT_EQ(rows_of_table("0..7", "-8"), "slice(x)");
  EXPECT_EQ(rows_of_table("0..", "0"),
            "gather(x, broadcast(reshape(iota)), broadcast(reshape(iota)))");
  EXPECT_EQ(simplified("input %x: f32[3, 3] %i = iota {size = 3} %y = gather %x, %i, %i"),
            "gather(x, iota, iota)");
}

TEST(Simplify, ComputesBeforeBroadcasting) {
  EXPECT_EQ(simplified(concat("input %x: f32[1, 3]", splat("%c", "f32", "2.0", {"5", "3"}), R"(
    %b = broadcast %x {shape = [5, 3]}
    %m = mul %b, %c
    %y = exp %m)")),
            "broadcast(exp(mul(x, 2)))");
}

TEST(Simplify, MovesAScaleAboveViewsWithOneUser) {
  const std::string heads =
      concat("input %x: f32[5, 6]", splat("%c", "f32", "2.0", {"2", "5", "3"}), R"(
    %0 = reshape %x {shape = [5, 2, 3]}
    %1 = transpose %0 {axes = [1, 0, 2]})");
  EXPECT_EQ(simplified(heads + "%y = mul %1, %c"), "transpose(reshape(mul(x, 2)))");
  EXPECT_EQ(simplified(heads + R"(%y = mul %1, %c output "first" = %y output "z" = %1)"),
            "mul(transpose(reshape(x)), 2)");
}

TEST(Simplify, MultipliesABatchByOneMatrixAtOnce) {
  EXPECT_EQ(simplified(R"(symbol b symbol s input %x: f32[b, s, 3] input %w: f32[3, 4]
    %0 = reshape %w {shape = [1, 3, 4]}
    %1 = broadcast %0 {shape = [b, 3, 4]}
    %y = matmul %x, %1)"),
            "reshape(matmul(reshape(x), w))");
}

TEST(Simplify, JoinsZeroPaddingToAConvolution) {
  auto padded = [](std::string_view fill) {
    return simplified(concat("input %x: f32[1, 2, 5] input %w: f32[1, 3, 2, 4]",
                             "%f = constant {dtype = f32, value = ", fill, R"(}
      %0 = pad %x, %f {low = [0, 0, 1], high = [0, 0, 2]}
      %1 = transpose %0 {axes = [0, 2, 1]}
      %y = convolution %1, %w {strides = [2], dilations = [1], low = [1], high = [0]})"));
  };
  EXPECT_EQ(padded("0.0"), "convolution(transpose(x), w)");
  EXPECT_EQ(padded("1.0"), "convolution(transpose(pad(x, 1)), w)");
}

TEST(Simplify, ExtendsAnEarlierConcatenation) {
  const Graph graph = run({"simplify"}, R"(input %a: f32[2, 3]  input %b: f32[2, 4]
      %first = cat %a, %b {axis = 1}  %c = exp %first
      %second = cat %a, %b, %c {axis = 1}  output "y" = %second)");
  EXPECT_EQ(outline(graph), "cat(cat(a, b), exp(cat(a, b)))");
}

}  // namespace
}  // namespace tensmith::testing
