// Building and rewriting graphs: what `emit` reuses, drops and computes.
#include "ir/graph.h"

#include <limits>

#include "ir/builder.h"
#include "ir/interpreter.h"
#include "ir/known_values.h"
#include "ir/rewrite.h"
#include "ir/testing.h"
#include "ir/verifier.h"

namespace tensmith {
namespace {

using testing::HasSubstr;

class Building : public testing::Test {
 protected:
  Value list(const Exprs& values, DType dtype = DType::i64) {
    return prims::sizes(graph, dtype, {std::ssize(values)}, values);
  }
  Value input(const std::string& name, const Type& type) {
    return graph.add_input({.name = name}, type);
  }
  int64_t count(Prim prim) const {
    return std::ranges::count(graph.body().nodes, prim, &Node::prim);
  }

  Graph graph;
  Expr n = Expr::symbol("n");
  Value x = input("x", {DType::f32, {n, 4, 6}});
  Value flag = input("flag", {DType::boolean, {}});
};

TEST_F(Building, ReusesEqualNodes) {
  Value y = prims::apply(Prim::exp, {x});
  EXPECT_EQ(y, prims::apply(Prim::exp, {x}));
  EXPECT_EQ(prims::apply(Prim::add, {x, y}), prims::apply(Prim::add, {y, x}));
  EXPECT_NE(prims::apply(Prim::sub, {x, y}), prims::apply(Prim::sub, {y, x}));
  EXPECT_NE(prims::constant(graph, DType::f32, 0.0), prims::constant(graph, DType::f32, -0.0));
  EXPECT_EQ(prims::constant(graph, DType::f32, NAN), prims::constant(graph, DType::f32, NAN));
  EXPECT_EQ(prims::literal(graph, floats({2}, {1, 2})), prims::literal(graph, floats({2}, {1, 2})));
}

TEST_F(Building, ParametersAreKnownByNameAndNeverByValue) {
  TensorData data = integers({1}, {7});
  Value a = prims::parameter(graph, "a", data);
  EXPECT_EQ(a, prims::parameter(graph, "a", data));
  EXPECT_NE(a, prims::parameter(graph, "b", data));
  EXPECT_EQ(symbolic_values(a), std::nullopt);
  EXPECT_EQ(splat_value(a), std::nullopt);
  EXPECT_EQ(error_of([&] { prims::parameter(graph, "a", integers({1}, {8})); }),
            "two different parameters are named 'a'");

  auto use_c = [&] { return Values{prims::parameter(graph, "c", data)}; };
  prims::cond(flag, use_c, use_c);
  EXPECT_EQ(count(Prim::parameter), 3);
}

TEST_F(Building, ReuseFollowsScopes) {
  Value outer = prims::apply(Prim::exp, {x});
  Value one = prims::constant(graph, DType::f32, 1.0);
  Value inner;
  prims::cond(
      flag,
      [&] {
        EXPECT_EQ(prims::apply(Prim::exp, {x}), outer);
        inner = prims::apply(Prim::log, {x});
        return Values{inner};
      },
      [&] { return Values{prims::apply(Prim::log, {x})}; });
  EXPECT_NE(prims::apply(Prim::log, {x}), inner);
  prims::composite("one", {x}, {}, [&](const Values&) {
    Value own = prims::constant(graph, DType::f32, 1.0);
    EXPECT_NE(own, one);
    return Values{own};
  });
  verify(graph);
}

TEST_F(Building, DropsWhatChangesNothing) {
  Value zero = prims::constant(graph, DType::f32, 0.0);
  EXPECT_EQ(prims::convert(x, DType::f32), x);
  EXPECT_EQ(prims::broadcast(x, x.shape()), x);
  EXPECT_EQ(prims::slice_axis(x, 0, 0, n), x);
  EXPECT_EQ(prims::pad(x, zero, {0, 0, 0}, {0, 0, 0}), x);
  EXPECT_EQ(prims::cat({x}, 1), x);
  EXPECT_EQ(prims::reshape(prims::reshape(x, {n * 24}), x.shape()), x);
  EXPECT_EQ(prims::transpose(prims::transpose(x, {1, 2, 0}), {2, 0, 1}), x);
  EXPECT_EQ(prims::transpose(prims::transpose(x, {1, 2, 0}), {0, 2, 1}),
            prims::transpose(x, {1, 0, 2}));
  EXPECT_NE(prims::slice_axis(x, 1, 3, 4, -1), x);
  Value square = input("square", {DType::f32, {3, 3}});
  EXPECT_NE(prims::transpose(square, {1, 0}), square);
}

TEST_F(Building, ResolvesAChainOfShapeArithmetic) {
  Value rows = prims::gather(list(x.shape()), {prims::literal(graph, integers({}, {0}))});
  Value shape = prims::cat({prims::reshape(rows, {1}), list({-1, 6})}, 0);
  Value open = prims::apply(Prim::eq, {shape, prims::full_like(shape, -1)});
  shape = prims::apply(Prim::where, {open, prims::full_like(shape, 4), shape});
  EXPECT_EQ(shape.node->prim, Prim::sizes);
  EXPECT_EQ(symbolic_values(shape), (Exprs{n, 4, 6}));
  EXPECT_EQ(prims::bind(prims::reduce(Prim::prod, shape, {0}), {.low = 0}), n * 24);
  EXPECT_EQ(count(Prim::bind), 0);
}

// The same operation on inputs, which the interpreter computes, is the oracle.
TEST(SymbolicValues, AgreeWithTheInterpreter) {
  Expr a = Expr::symbol("a", {.low = 0, .high = 10});
  Expr b = Expr::symbol("b", {.low = 0, .high = 6});
  Graph graph;
  graph.add_input({.name = "sizes"}, {DType::u8, {a, b}});
  Value x = graph.add_input({.name = "x"}, {DType::i64, {4}});
  Value y = graph.add_input({.name = "y"}, {DType::i64, {4}});
  for (const Values& operands :
       {Values{x, y}, Values{prims::sizes(graph, DType::i64, {4}, {a - 5, a - 5, -7, a}),
                             prims::sizes(graph, DType::i64, {4}, {b - 3, -2, b - 3, b})}}) {
    Values parts;
    auto add = [&](Value value) { parts.push_back(prims::convert(value, DType::i64)); };
    Values truths = {prims::convert(operands[0], DType::boolean), prims::apply(Prim::lt, operands)};
    for (Prim prim : {Prim::add, Prim::sub, Prim::mul, Prim::div, Prim::fmod, Prim::maximum,
                      Prim::minimum, Prim::eq, Prim::ne, Prim::lt, Prim::le}) {
      add(prims::apply(prim, operands));
    }
    for (Prim prim : {Prim::neg, Prim::abs, Prim::bitwise_not}) {
      add(prims::apply(prim, {operands[0]}));
    }
    for (Prim prim : {Prim::sum, Prim::prod, Prim::amax, Prim::amin}) {
      add(prims::reshape(prims::reduce(prim, prims::reshape(operands[1], {2, 2}), {0}), {2}));
    }
    for (Value part : parts) {
      EXPECT_EQ(symbolic_values(part).has_value(), operands[0] != x);
      graph.add_output({}, part);
    }
    parts.clear();
    for (Prim prim : {Prim::bitwise_and, Prim::bitwise_or, Prim::bitwise_xor}) {
      add(prims::apply(prim, truths));
    }
    add(prims::apply(Prim::where, {truths[0], operands[0], operands[1]}));
    Value joined = prims::cat(parts, 0);
    EXPECT_EQ(symbolic_values(joined).has_value(), operands[0] != x);
    graph.add_output({}, joined);
  }
  for (int64_t i = 0; i <= 10; ++i) {
    for (int64_t j = 0; j <= 6; ++j) {
      auto outputs = interpret(
          graph, {TensorData::zeros(DType::u8, {i, j}), integers({4}, {i - 5, i - 5, -7, i}),
                  integers({4}, {j - 3, -2, j - 3, j})});
      size_t half = outputs.size() / 2;
      for (size_t k = 0; k < half; ++k) {
        ASSERT_EQ(outputs[k], outputs[half + k]) << "output " << k << " at " << i << ", " << j;
      }
    }
  }
}

TEST_F(Building, LeavesWhatMayWrapToRunTime) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  EXPECT_EQ(prims::apply(Prim::add, {list({kLargest}), list({1})}).node->prim, Prim::add);
  EXPECT_EQ(prims::apply(Prim::add, {list({kLargest}), list({n})}).node->prim, Prim::add);
  EXPECT_EQ(prims::apply(Prim::neg, {list({1}, DType::u8)}).node->prim, Prim::neg);
  EXPECT_EQ(prims::convert(list({n}), DType::i8).node->prim, Prim::convert);
  EXPECT_EQ(prims::convert(list({int64_t{1} << 31}), DType::i32).node->prim, Prim::convert);
  EXPECT_EQ(prims::gather(list({1, 2}), {list({2})}).node->prim, Prim::gather);
}

TEST_F(Building, ChecksASizeThatPassesThroughI32) {
  Value narrow = prims::convert(list({n * 1000000000}), DType::i32);
  EXPECT_EQ(symbolic_values(prims::convert(narrow, DType::i64)), Exprs{n * 1000000000});
  auto run = [&](int64_t rows) {
    interpret(graph,
              {TensorData::zeros(DType::f32, {rows, 4, 6}), integers({}, {0}, DType::boolean)});
  };
  run(2);
  EXPECT_EQ(error_of([&] { run(3); }), "a size does not fit in a 32-bit integer");
}

TEST_F(Building, SeesASplatThroughViews) {
  EXPECT_EQ(splat_value(prims::transpose(prims::full_like(x, 2.5), {2, 0, 1})), Element(2.5));
  EXPECT_EQ(splat_value(list({3, 3})), Element(3));
  EXPECT_EQ(splat_value(list({3, 4})), std::nullopt);
  EXPECT_EQ(splat_value(x), std::nullopt);
}

TEST_F(Building, ChecksMergeAndBindsShareASymbol) {
  prims::check(graph, is_less(-1, n), "always");
  prims::check(graph, is_less(1, n), "one");
  prims::check(graph, is_less(1, n), "other");
  EXPECT_EQ(count(Prim::check), 1);
  EXPECT_EQ(error_of([&] { prims::check(graph, 0, "never"); }), "never");

  Value size = input("size", {DType::i32, {1}});
  Expr bound = prims::bind(size, {.low = 0});
  EXPECT_EQ(prims::bind(size, {.low = 0}), bound);
  EXPECT_NE(prims::bind(size, {.low = 1}), bound);
  EXPECT_EQ(prims::bind(size, {.low = 3, .high = 3}), 3);
  verify(graph);
}

TEST_F(Building, SurvivesAnErrorInARegionAndAMove) {
  auto bad = [&] { return Values{prims::apply(Prim::exp, {flag})}; };
  EXPECT_THAT(error_of([&] { prims::cond(flag, bad, bad); }), HasSubstr("exp needs floating"));
  EXPECT_FALSE(graph.in_region());
  Graph moved = std::move(graph);
  EXPECT_EQ(&x.graph(), &moved);
}

TEST(Rewrite, KeepsEffectsAndTheBindsInUse) {
  Graph graph = parse_graph(R"(
    symbol n  symbol used  symbol unused
    input %x: i64[n]  input %k: i64[]  input %p: bool[]
    bind %k {symbol = used}
    bind %k {symbol = unused}
    %dead = neg %x
    %a = cond %p () { yield %dead } () { yield %x }
    %b = cond %p () { check {condition = n, message = "m"} %y = abs %x  yield %x } () { yield %x }
    %r = iota {size = used}
    output r = %r)");
  EXPECT_EQ(to_string(remove_dead_code(graph)), normalized(R"(
    symbol n  symbol used
    input %x: i64[n]  input %k: i64[]  input %p: bool[]
    bind %k {symbol = used}
    %b = cond %p () { check {condition = n, message = "m"} yield %x } () { yield %x }
    %r = iota {size = used}
    output r = %r)"));
}

TEST(Rewrite, AppliesTheRuleInRegionsAndDropsWhatItLeavesUnused) {
  Graph graph = parse_graph(R"(
    input %x: f32[2]
    %y = composite %x {name = "c"} (%a: f32[2]) { %e = exp %a  %l = log %e @"log"  yield %l }
    output y = %y updates %x)");
  Graph result = rewrite(graph, [](Graph&, const Node& node, const Values& operands, const auto&) {
    return node.prim == Prim::log
               ? std::optional(Values{prims::apply(Prim::abs, operands[0].node->operands)})
               : std::nullopt;
  });
  EXPECT_EQ(to_string(result), normalized(R"(
    input %x: f32[2]
    %y = composite %x {name = "c"} (%a: f32[2]) { %l = abs %a @"log"  yield %l }
    output y = %y updates %x)"));
}

TEST(Rewrite, GivesEachInlinedBindItsOwnSymbol) {
  Graph graph = parse_graph(R"(
    symbol _n0
    input %k: i64[]
    %y = composite %k {name = "triangle"} (%a: i64[]) {
      bind %a {symbol = _n0}
      %i = iota {size = _n0}
      %s = sum %i {axes = [0]}
      %r = reshape %s {shape = []}
      yield %r
    }
    output y = %y)");
  Graph twice = rewrite(graph,
                        [](Graph& target, const Node& node, const Values& operands,
                           const std::vector<Region>& regions) -> std::optional<Values> {
                          if (node.prim != Prim::composite) return std::nullopt;
                          return inline_region(target, regions[0],
                                               inline_region(target, regions[0], operands));
                        });
  verify(twice);
  EXPECT_EQ(interpret(twice, {integers({}, {4})})[0], integers({}, {15}));
}

TEST(Depth, ALongChainNeedsNoDeepStack) {
  constexpr int kLength = 100000;
  Graph graph;
  Value one = graph.add_input({.name = "one"}, {DType::f32, {2}});
  Value sum = one;
  for (int i = 0; i < kLength / 2; ++i) {
    sum = prims::slice_axis(prims::apply(Prim::add, {sum, one}), 0, 1, 2, -1);
  }
  graph.add_output({.name = "sum"}, sum);
  Graph copy = remove_dead_code(parse_graph(to_string(graph)));
  EXPECT_EQ(copy.body().nodes.size(), kLength);
  EXPECT_EQ(interpret(copy, {floats({2}, {1, 1})})[0], floats({2}, {50001, 50001}));
}

}  // namespace
}  // namespace tensmith
