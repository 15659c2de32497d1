// The text form, and through it the messages of the type rules and the verifier.
#include "ir/text.h"

#include "ir/builder.h"
#include "ir/testing.h"
#include "ir/verifier.h"

namespace tensmith {
namespace {

using testing::HasSubstr;

struct Refusal {
  std::string text;
  std::string message;
};

void expect_refusals(const std::string& prefix, const std::vector<Refusal>& refusals) {
  for (const Refusal& refusal : refusals) {
    EXPECT_THAT(error_of([&] { parse_graph(prefix + refusal.text); }), HasSubstr(refusal.message));
  }
}

TEST(Text, PrintsWhatItParsed) {
  const std::string text = R"(symbol n in 1..512
symbol "l + p" in 0..
symbol f32 in ..7
input %x: f32[n, 2]
input %0 "a.\"b\"": bool["l + p"]
state %count: i64[] = [-9223372036854775808]
%1: f32[2, 3] = parameter {data = f32[2, 3] [0.1, -0, inf, -inf, nan, 1e-45], name = "w"}
%2: f32[n, 3] = matmul %x, %1 {accumulator = f32, panel = 0} @"product" "head\nmodel.py:3"
%3: f64[] = constant {dtype = f64, value = 0.30000000000000004}
%4: f32[] = constant {dtype = f32, value = -0.0}
%5: u64[1] = literal {data = u64[1] [18446744073709551615]}
%6: i64["l + p"] = iota {size = ("l + p")}
bind %count {symbol = (f32)}
%7: i64[], %8: f32[n, 2] = scan %count, %x {carried = 1, length = n} (%9: i64[], %10: f32[2]) {
  %11: f32[2] = composite %10 {epsilon = 1e-05, name = "twice"} (%12: f32[2]) {
    %13: f32[2] = add %12, %12
    yield %13
  } @"inner"
  yield %9, %11
}
output "y" = %2
output "count" = %7 updates %count
)";
  EXPECT_EQ(normalized(text), text);
}

TEST(Text, ExpressionsRoundTrip) {
  Expr n = Expr::symbol("n");
  Expr m = Expr::symbol("min", {.low = -5, .high = 5});
  Exprs values = {n * 4 + floor_div(m + 1, 2) + mod(n, 3) + min(n, 512),
                  -floor_div(n, 3),
                  floor_div(-n, 3) * m,
                  floor_div(n, m) - mod(m, n) * 2,
                  max(n * n, m * -7),
                  n + Bounds{}.low};
  Graph graph;
  graph.add_input({.name = "x"}, {DType::f32, {n, m + 5}});
  graph.add_output({}, prims::sizes(graph, DType::i64, {std::ssize(values)}, values));
  Graph copy = parse_graph(to_string(graph));
  EXPECT_EQ(copy.body().results[0].node->attributes.exprs("values"), values);
}

TEST(Text, LeavesOutWeightsAndOriginsOnRequest) {
  Graph graph = parse_graph(R"(
    %w = parameter {name = "w", data = f32[2] [1, 2]} @"origin"  # a comment
    %l = literal {data = f32[2] [3, 4]})");
  std::string text = to_string(graph, {.origins = false, .weights = false});
  EXPECT_EQ(text, R"(%0: f32[2] = parameter {data = f32[2], name = "w"}
%1: f32[2] = literal {data = f32[2] [3, 4]}
)");
  EXPECT_THAT(normalized(text), HasSubstr("f32[2] [0, 0]"));
}

TEST(Text, NamesTheLineOfAnError) {
  std::string nested;
  for (int i = 0; i < 100; ++i) nested += "cond %p () { ";
  expect_refusals(
      "input %p: bool[]\n",
      {{"%y = frobnicate %p", "line 2: expected a primitive, but found 'frobnicate'"},
       {"\n%y = neg %q", "line 3: %q is not defined here"},
       {"%y = neg\n%p\n\n", "line 2: neg needs numbers, but got bool[]"},
       {"%p = clone %p", "%p is defined twice"},
       {"%y: f32[] = clone %p", "%y is declared as f32[], but is bool[]"},
       {"%y, %z = clone %p", "clone gives 1 results, but 2 are named"},
       {"input %x: f32[n]", "the symbol 'n' is not declared"},
       {"input %x: f32[2", "expected ',' or ']', but the text ends"},
       {"input %x: f32[99999999999999999999]", "an integer that fits in 64 bits"},
       {"input %x: f32[4000000000, 4000000000]", "is too large"},
       {"output \"y = %p", "a string has no closing quote"},
       {"%y = literal {data = u8[2] [1]}", "u8[2] cannot hold 1 elements"},
       {"%y = literal {data = u8[1] [256]}", "u8 cannot hold 256"},
       {"cond %p () { %y = clone %p yield } () { yield } output y = %y", "%y is not defined"},
       {nested, "regions nest more than 64 deep"},
       {"input %x: f32[" + std::string(100000, '('), "an expression nests more than 256 deep"}});
}

TEST(Text, AnyTruncationParsesOrIsRefused) {
  const std::string text = R"(symbol n in 1..8 state %s: f32[1] = [1.5] input %p: bool[n//1]
    %y = composite %s {name = "a\\", k = [max(n, -2)]} (%a: f32[1]) { yield %a } @"o" output y = %y)";
  ASSERT_EQ(error_of([&] { parse_graph(text); }), "no error");
  for (size_t length = 0; length < text.size(); ++length) {
    EXPECT_NE(error_of([&] { parse_graph(text.substr(0, length)); }), "a compiler bug");
  }
}

TEST(TypeRules, SayWhatIsWrong) {
  expect_refusals(
      R"(symbol batch  symbol k
         input %x: f32[batch, 384]  input %w: f32[768, 10]  input %i: i64[]  input %p: bool[]
         input %image: f32[1, 2, 3]  input %taps: f32[1, 3, 3, 8]  input %thin: f32[1, 1, 2, 8]
         %y = )",
      {{"matmul %x, %w",
        "cannot multiply f32[batch, 384] by f32[768, 10]: inner sizes 384 and 768 differ"},
       {"add %x, %w", "add needs operands of one type, but got f32[batch, 384] and f32[768, 10]"},
       {"add %x", "add takes 2 operands, but got 1"},
       {"exp %i", "exp needs floating-point numbers, but got i64[]"},
       {"bitwise_not %x", "needs integers or booleans"},
       {"where %p, %x, %x", "where needs (bool[batch, 384]) as its condition, but got (bool[])"},
       {"neg %x {axis = 1}", "neg has no attribute 'axis'"},
       {"arguments", "arguments come only with a region"},
       {"constant {dtype = u8, value = 256}", "needs a value that u8 can hold"},
       {"constant {dtype = i64, value = 0.5}", "needs a value that i64 can hold"},
       {"sizes {dtype = i64, shape = [2], values = [1]}", "sizes has 1 values for i64[2]"},
       {"iota {size = -1}", "i64[-1] has a negative size"},
       {"reshape %w", "the attribute 'shape' is missing"},
       {"reshape %w {shape = 3}", "the attribute 'shape' must be a list of integers"},
       {"reshape %w {shape = [7, 7]}", "element counts 7680 and 49 differ"},
       {"transpose %w {axes = [0, 0]}", "transpose names axis 0 twice"},
       {"transpose %w {axes = [0, batch]}", "must be known at compile time"},
       {"broadcast %x {shape = [5, 384]}", "size batch is neither 1 nor 5"},
       {"slice %w {starts = [0, 8], steps = [1, 1], shape = [1, 3]}",
        "position 10 lies outside axis 1, of size 10"},
       {"slice %w {starts = [0, 0], steps = [1, 0], shape = [1, 1]}", "cannot take steps of 0"},
       {"window %w {axes = [0], shape = [2], strides = [0], dilations = [1]}",
        "window needs values of 1 or more in 'strides'"},
       {"pad %w, %i {low = [0, 0], high = [0, 0]}", "pad needs (f32[]) as its fill"},
       {"cat {axis = 0}", "cat needs at least one tensor"},
       {"cat %x, %w {axis = 0}", "the other sizes differ"},
       {"gather %w, %i", "gather needs an index for each axis of f32[768, 10], but got 1"},
       {R"(scatter %w, %w, %i, %i {combine = "add"})", "as indices, but got (i64[], i64[])"},
       {"sum %w {axes = [2]}", "sum names axis 2, which f32[768, 10] does not have"},
       {"sum %w {axes = [1, 0]}", "sum needs ascending axes"},
       {"convolution %image, %thin {strides = [1], dilations = [1], low = [0], high = [0]}",
        "the input has 3 channels, and the weight expects 2"},
       {"convolution %image, %taps {strides = [1], dilations = [1], low = [0], high = [0]}",
        "the kernel is larger than the padded size 2"},
       {"cond %p", "cond takes 2 regions, but got 0"},
       {"cond %p () { yield %i } () { yield %p }", "but give (i64[]) and (bool[])"},
       {"cond %p () { bind %i {symbol = k} %r = iota {size = k} yield %r } () { yield %i }",
        "cond cannot give i64[k], whose size depends on data inside it"},
       {"while_loop %i (%a: i64[]) { yield %p } (%a: i64[]) { yield %p }",
        "while_loop needs (i64[]) as its body's results, but got (bool[])"},
       {"scan %w {carried = 0, length = 3} (%a: f32[10]) { yield %a }",
        "scan of length 3 cannot run along f32[768, 10]"},
       {R"(composite %i {name = "c"} (%a: i64[]) { yield %p })",
        "composite 'c' uses a value that is not among its operands"}});
}

TEST(Verifier, ChecksSymbolsAndTheSignature) {
  expect_refusals(
      "symbol n  input %i: i64[]  input %p: bool[] ",
      {{R"(%y = iota {size = n} @"range")",
        "the symbol 'n' has no value here: it is neither an input's size nor bound before\n"
        "  in iota of node 'range'"},
       {"cond %p () { bind %i {symbol = n} yield } () { yield } %y = iota {size = n}",
        "the symbol 'n' has no value here"},
       {"input %x: f32[n]  bind %i {symbol = n}", "the symbol 'n' is defined twice"},
       {"input %x: f32[n//2]", "no input size gives the value of 'n' in f32[n//2]"},
       {R"(input %j "i": i64[])", "two inputs are named 'i'"},
       {"output y = %p updates %i", "the output 'y' is bool[], but updates 'i', which is i64[]"},
       {"output y = %i updates %i  output z = %i updates %i", "two outputs update 'i'"}});
}

TEST(Verifier, FindsAValueThatLeftItsRegion) {
  Graph graph;
  Value x = graph.add_input({.name = "x"}, {DType::boolean, {}});
  Value inner;
  auto branch = [&] {
    inner = prims::clone(x);
    return Values{inner};
  };
  prims::cond(x, branch, branch);
  verify(graph);
  prims::apply(Prim::bitwise_not, {inner});
  EXPECT_EQ(error_of([&] { verify(graph, Error::Kind::user); }),
            "invalid graph: operand 0 is not a value in scope\n  in bitwise_not");
  EXPECT_EQ(error_of([&] { verify(graph); }), "a compiler bug");
}

}  // namespace
}  // namespace tensmith
