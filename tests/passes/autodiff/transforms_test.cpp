// How the transforms nest, what they emit, and what they refuse.
#include "checks.h"
#include "ir/builder.h"
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/autodiff/dependence.h"
#include "passes/autodiff/whole_graph.h"
#include "passes/expand_composites.h"

namespace tensmith::autodiff {
namespace {

using namespace ops;
using ::testing::AllOf;
using ::testing::HasSubstr;

Callable grad(const Callable& function) {
  return [function](const Values& v) { return value_and_grad(function, v).gradients; };
}

Callable slope(const Callable& function) {
  return [function](const Values& v) { return jvp(function, v, {full_like(v[0], 1)}).tangents; };
}

double at(const Callable& function, double x) {
  return numbers(run(function, {doubles({}, {x})})[0])[0];
}

std::string refusal(const Callable& function, const std::vector<Shape>& shapes = {{}}) {
  return error_of([&] { graph_of(function, shapes); });
}

void name_next_nodes(Value x, const char* name) {
  x.graph().set_origin(std::make_shared<Origin>(Origin{name, ""}));
}

int64_t count_expanded(const Graph& graph, Prim prim) {
  const Graph expanded = expand_composites(graph);
  return std::ranges::count(expanded.body().nodes, prim, &Node::prim);
}

TEST(Nesting, ReachesAnyOrder) {
  const Callable sine = [](const Values& v) { return Values{sin(2 * v[0])}; };
  EXPECT_NEAR(at(grad(slope(grad(grad(slope(sine))))), 0.3), 32 * std::cos(0.6), 1e-12);
}

TEST(Nesting, KeepsAnArgumentApartFromTheSameValueCaptured) {
  for (const auto derive : {grad, slope}) {
    const Callable outer = [&](const Values& x) {
      return Values{x[0] *
                    derive([&](const Values& y) { return Values{x[0] * y[0] * y[0]}; })(x)[0]};
    };
    EXPECT_EQ(at(derive(outer), 2), 24);  // of x * 2 x x
  }
}

TEST(Nesting, GivesAHessianByMappingAPullback) {
  const Callable hessian = [](const Values& v) {
    const Pullback pullback = vjp(grad([](const Values& x) { return Values{prod(x[0])}; }), v);
    return vmap([&](const Values& row) { return pullback({row[0]}); },
                {eye(v[0].graph(), 3, 3, DType::f64)}, {0});
  };
  EXPECT_EQ(run(hessian, {doubles({3}, {0, 0, 5})})[0],
            doubles({3, 3}, {0, 5, 0, 5, 0, 0, 0, 0, 0}));
}

TEST(StopGradient, HoldsInBothModes) {
  const Callable function = [](const Values& v) { return Values{v[0] * stop_gradient(v[0])}; };
  EXPECT_EQ(at(grad(function), 3), 3);
  EXPECT_EQ(at(slope(function), 3), 3);
  EXPECT_EQ(at(grad(grad(function)), 3), 0);
}

TEST(Zeros, AreNeverMultiplied) {
  const Callable function = [](const Values& v) { return Values{v[0], sqrt(v[0])}; };
  EXPECT_EQ(at(grad(function), 0), 1);
}

Values clipped(const Values& v) {
  name_next_nodes(v[0], "clip");
  const Values y = custom_vjp(
      [](const Values& x) { return x; },
      [](const Values&, const Values&, const Values& g) { return Values{clamp(g[0], -1, 1)}; }, v);
  return {y[0] * 5};
}

TEST(CustomRules, ReplaceTheDerivedOnes) {
  EXPECT_EQ(at(grad(clipped), 2), 1);
  const Callable rounded = [](const Values& v) {
    return custom_jvp([](const Values& x) { return Values{round(x[0])}; },
                      [](const Values&, const Values&, const Values& t) { return t; }, v);
  };
  EXPECT_EQ(at(rounded, 2.2), 2);
  EXPECT_EQ(at(grad(rounded), 2.2), 1);
  EXPECT_EQ(at(slope(rounded), 2.2), 1);
  const Callable mapped = [&](const Values& v) {
    return Values{sum(vmap(rounded, {stack({v[0], v[0]}, 0)}, {0})[0])};
  };
  EXPECT_EQ(at(grad(mapped), 2.2), 2);
}

// Its rule calls it, and says that it grows twice as fast as it does.
Values exponential(const Values& v) {
  return custom_jvp([](const Values& x) { return Values{exp(x[0])}; },
                    [](const Values& x, const Values&, const Values& t) {
                      return Values{2 * exponential(x)[0] * t[0]};
                    },
                    v);
}

TEST(CustomRules, MayCallTheirOwnFunction) {
  const Callable fourth = grad(slope(grad(grad(exponential))));
  EXPECT_EQ(at(fourth, 0), 16);
  EXPECT_THAT(refusal(grad(fourth)), HasSubstr("calls its own function more than 4 times"));
}

TEST(CustomRules, RefuseWhatTheyDoNotCover) {
  EXPECT_THAT(refusal(slope(clipped)), AllOf(HasSubstr("not linear"), HasSubstr("node 'clip'")));
  const auto same = [](const Values&, const Values&, const Values& t) { return t; };
  EXPECT_THAT(refusal(grad([&](const Values& v) {
                return custom_jvp([&](const Values& x) { return Values{x[0] * v[0]}; }, same, v);
              })),
              HasSubstr("a value that it captures"));
  EXPECT_THAT(refusal(
                  [&](const Values& v) {
                    return custom_vjp([](const Values& x) { return Values{sum(x[0])}; }, same, v);
                  },
                  {{3}}),
              HasSubstr("the rule's gradient of input 0 must be f64[3], but is f64[]"));
}

Graph with_value(const Callable& function, const std::vector<Shape>& shapes) {
  return graph_of(
      [&](const Values& v) {
        const Gradients both = value_and_grad(function, v);
        return joined(both.outputs, both.gradients);
      },
      shapes);
}

TEST(Checkpoint, ComputesItsValuesAgain) {
  const Callable function = [](const Values& v) { return Values{exp(sum(exp(v[0])))}; };
  const Callable marked = [&](const Values& v) { return checkpoint(function, v); };
  EXPECT_EQ(count_expanded(with_value(function, {{3}}), Prim::exp), 2);
  EXPECT_EQ(count_expanded(with_value(marked, {{3}}), Prim::exp), 4);
}

TEST(Backward, ComputesAFormulaAgainIfItWouldKeepSeveralValues) {
  const auto uses = [](Prim prim, Value (*formula)(Value)) {
    return count_expanded(
        with_value([&](const Values& v) { return Values{sum(formula(v[0]))}; }, {{3}}), prim);
  };
  EXPECT_EQ(uses(Prim::tanh, [](Value x) { return x * (1 + tanh(x * x)); }), 2);
  EXPECT_EQ(uses(Prim::tanh, [](Value x) { return 2 * tanh(x + 1); }), 1);
  EXPECT_EQ(uses(Prim::maximum, [](Value x) { return hardtanh(x, 0, 6); }), 1);
}

TEST(Backward, OfAScanDoesNotMultiplyAgain) {
  const Callable recurrent = [](const Values& v) {
    const auto step = [&](const Values& s) { return Values{tanh(matmul(s[0], v[0]))}; };
    return Values{sum(prims::scan(v[0].graph(), 5, v, {}, step)[0])};
  };
  const Graph graph = expand_composites(with_value(recurrent, {{2, 2}}));
  Ints products;
  for (const Node* node : graph.body().nodes) {
    if (node->prim != Prim::scan) continue;
    products.push_back(std::ranges::count(node->regions[0].nodes, Prim::matmul, &Node::prim));
  }
  EXPECT_EQ(products, Ints({1, 2}));
}

Values doubled_until_large(const Values& v) {
  name_next_nodes(v[0], "loop");
  return prims::while_loop(
      v, [](const Values& s) { return s[0] < 10; },
      [](const Values& s) { return Values{s[0] * 2}; });
}

TEST(WhileLoop, HasNoGradientUnlessNoneIsNeeded) {
  EXPECT_THAT(refusal(grad(doubled_until_large)),
              AllOf(HasSubstr("through a while loop"), HasSubstr("node 'loop'")));
  EXPECT_EQ(at(slope(doubled_until_large), 3), 4);
  EXPECT_EQ(at(grad([](const Values& v) {
                 return Values{v[0] * stop_gradient(doubled_until_large(v)[0])};
               }),
               3),
            12);
}

TEST(Arguments, AreChecked) {
  const auto identity = [](const Values& v) { return v; };
  EXPECT_THAT(refusal(grad(identity), {{3}}), HasSubstr("rank 0, but this one gives f64[3]"));
  EXPECT_THAT(refusal([&](const Values& v) { return jvp(identity, v, {}).tangents; }),
              HasSubstr("a tangent for each of 1 inputs, but got 0"));
  EXPECT_THAT(refusal([&](const Values& v) { return vjp(identity, {v[0]})({v[1]}); }, {{2}, {3}}),
              HasSubstr("the cotangent of output 0 must be f64[2], but is f64[3]"));
  EXPECT_THAT(refusal([&](const Values& v) { return vmap(identity, v, {0, 0}); }, {{2}, {3}}),
              HasSubstr("axis 0 of input 1, f64[3], is not of size 2"));
  EXPECT_THAT(refusal([&](const Values& v) { return vmap(identity, v, {std::nullopt}); }),
              HasSubstr("needs an input with an axis"));
  EXPECT_THAT(refusal([&](const Values&) { return vjp(identity, {}).outputs(); }),
              HasSubstr("at least one tensor"));
}

TEST(Backward, KeepsOrigins) {
  const Graph graph = remove_dead_code(with_gradients(
      parse_graph(
          R"(input %x: f32[2] %a = sin %x @"first" %b = sum %a {axes = [0]} @"second" output y = %b)"),
      {"x"}));
  std::string trail;
  for (const Node* node : graph.body().nodes) {
    trail += concat(name_of(node->prim), ":", node->origin->node, " ");
  }
  EXPECT_EQ(trail, "sin:first sum:second broadcast:second cos:first mul:first ");
}

TEST(Backward, JoinsThePartsOfASplit) {
  const Graph graph = graph_of(grad([](const Values& v) {
                                 const Values parts = chunk(v[0], 3, 0);
                                 return Values{sum(parts[0] * parts[1] * parts[2])};
                               }),
                               {{6}});
  EXPECT_EQ(count_expanded(graph, Prim::cat), 1);
  EXPECT_EQ(count_expanded(graph, Prim::pad), 0);
}

TEST(Backward, OfPoolsScattersNothing) {
  const PoolGeometry geometry{{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}};
  const Callable pools = [&](const Values& v) {
    return Values{sum(max_pool(v[0], geometry) * avg_pool(v[0], geometry, true))};
  };
  EXPECT_EQ(count_expanded(graph_of(grad(pools), {{2, 8, 8}}), Prim::scatter), 0);
}

// Each weight meets each output pixel once, in both gradients.
TEST(Backward, OfConvolutionsMultipliesNoInsertedZeros) {
  for (const int64_t dilation : {1, 2, 3}) {
    const Callable convolve = [&](const Values& v) {
      return Values{sum(prims::convolution(v[0], v[1], {{2}, {dilation}, {0}, {0}}))};
    };
    const Graph graph = remove_dead_code(graph_of(grad(convolve), {{1, 200, 8}, {1, 3, 8, 8}}));
    int64_t products = 0;
    for (const Node* node : graph.body().nodes) {
      if (!has_trait(node->prim, trait::contraction)) continue;
      const Value factor = node->operands[1];
      const Expr depth =
          node->prim == Prim::matmul ? factor.size(-2) : factor.size(1) * factor.size(2);
      products += (node->types[0].element_count() * depth).constant();
    }
    EXPECT_NEAR(static_cast<double>(products), 2 * 100 * 3 * 8 * 8, 1500) << dilation;
  }
}

TEST(Backward, OfAttentionHasNoValueOfQuadraticSize) {
  constexpr int64_t kLength = 4096;
  const Callable attend = [](const Values& v) {
    return Values{sum(attention(v[0], v[0], v[0], {}, true, {}, false))};
  };
  const Graph graph = remove_dead_code(graph_of(grad(attend), {{kLength, 8}}));
  int64_t largest = 0;
  const std::function<void(const Region&)> visit = [&](const Region& region) {
    for (const Node* node : region.nodes) {
      for (const Type& type : node->types)
        largest = std::max(largest, type.element_count().bounds().high);
      // The forward pass is one row group, which keeps a block of its scores at a time.
      if (node->prim == Prim::scan) visit(node->regions[0]);
    }
  };
  visit(graph.body());
  EXPECT_EQ(largest, 128 * kLength);
}

TEST(Depth, IsNoLimit) {
  constexpr int kSteps = 20000;
  const Callable chain = [](const Values& v) {
    Value x = v[0];
    for (int i = 0; i < kSteps; ++i) x = prims::apply(Prim::add, {x, v[0]});
    return Values{x};
  };
  EXPECT_EQ(at(grad(chain), 1), kSteps + 1);
  EXPECT_EQ(at(slope(chain), 1), kSteps + 1);
}

}  // namespace
}  // namespace tensmith::autodiff
