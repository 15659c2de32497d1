// Every rule against finite differences, to the second order and in both modes, and against a loop
// under vmap. Each case runs with a fixed and with a symbolic size.
#include <absl/container/flat_hash_set.h>

#include <numeric>

#include "checks.h"
#include "ir/builder.h"
#include "ir/rewrite.h"
#include "ops/complex.h"
#include "ops/ops.h"
#include "passes/autodiff/dependence.h"
#include "passes/autodiff/whole_graph.h"

namespace tensmith::autodiff {
namespace {

using namespace ops;
using prims::Combine;

struct Case {
  std::string name;
  std::vector<Shape> shapes;
  Callable function;
  bool forward_only = false;
  bool mappable = true;
};

void PrintTo(const Case& tested, std::ostream* out) { *out << tested.name; }

Expr symbol() { return Expr::symbol("n", {.low = 1}); }

Value indices(Value like, const Ints& values) {
  return prims::literal(like.graph(), integers({std::ssize(values)}, values));
}

Value positive(Value x) { return x * x + 0.5; }

void add_elementwise(std::vector<Case>& cases, const Expr& n) {
  for (Prim prim : {Prim::neg, Prim::abs, Prim::floor, Prim::ceil, Prim::round, Prim::trunc,
                    Prim::exp, Prim::expm1, Prim::sin, Prim::cos, Prim::tanh, Prim::erf}) {
    cases.push_back({std::string(name_of(prim)), {{n, 2}}, [prim](const Values& v) {
                       return Values{prims::apply(prim, v)};
                     }});
  }
  for (Prim prim : {Prim::sqrt, Prim::log, Prim::log1p}) {
    cases.push_back({std::string(name_of(prim)), {{n}}, [prim](const Values& v) {
                       return Values{prims::apply(prim, {positive(v[0])})};
                     }});
  }
  for (Prim prim :
       {Prim::add, Prim::sub, Prim::mul, Prim::div, Prim::fmod, Prim::maximum, Prim::minimum}) {
    cases.push_back({std::string(name_of(prim)), {{n, 2}, {n, 2}}, [prim](const Values& v) {
                       return Values{prims::apply(prim, v), prims::apply(prim, {v[0], v[0] * 0.3})};
                     }});
  }
  cases.push_back({"pow", {{n}, {n}}, [](const Values& v) {
                     return Values{pow(positive(v[0]), v[1]), pow(v[0], 5), pow(v[0], -2)};
                   }});
  cases.push_back({"where", {{n, 3}, {n, 3}}, [](const Values& v) {
                     const Value mask =
                         ((v[0] < v[1]) & ~eq(v[0], 0)) ^ ((v[0] <= 0) | ne(v[1], v[1]));
                     return Values{where(mask, v[0], v[1])};
                   }});
  cases.push_back({"complex", {{n, 2}, {n, 2}}, [](const Values& v) {
                     const Value z = complex(v[0], v[1]);
                     const Value w =
                         prims::matmul(conj(z) / (z + v[0]), prims::matmul(adjoint(z), z));
                     return Values{real(w), imag(w * exp(z)), abs(z), to(sgn(z), DType::f64)};
                   }});
  cases.push_back({"integers", {{2}}, [](const Values& v) {
                     const Value whole = to(v[0] * 3, DType::i64);
                     const Value bits = prims::apply(Prim::shift_left, {whole, abs(whole)}) +
                                        prims::apply(Prim::shift_right, {whole, abs(whole)}) +
                                        to(prims::bitcast(v[0], DType::i64) < 0, DType::i64);
                     const Value state = v[0].graph().emit(Prim::random_state, {})[0];
                     return Values{v[0] * (bits + state + v[0].size(0)), bits};
                   }});
  cases.push_back({"sources", {{n}}, [](const Values& v) {
                     Graph& graph = v[0].graph();
                     const Value weight = prims::parameter(graph, "w", doubles({}, {1.5}));
                     return Values{v[0] * weight * prims::iota(graph, v[0].size(0)) * v[0].size(0)};
                   }});
}

void add_movement(std::vector<Case>& cases, const Expr& n) {
  cases.push_back({"views", {{n, 1, 6}}, [](const Values& v) {
                     const Value x = prims::clone(barrier(v[0]));
                     return Values{reshape(x, {2, -1}), permute(x, {2, 0, 1}),
                                   expand(x, {-1, 4, 6})};
                   }});
  cases.push_back({"slice", {{n + 3, 7}}, [](const Values& v) {
                     return Values{slice(v[0], 0, 1, {}, 2), slice(v[0], 1, 2, 2),
                                   flip(v[0], {0, 1}), prims::slice(v[0], {2, 5}, {1, -2}, {2, 3})};
                   }});
  cases.push_back({"split", {{n * 3 + 1, 2}, {5}}, [](const Values& v) {
                     const Expr third = floor_div(v[0].size(0), 3);
                     return Values{narrow(v[0], 0, third * 2, third), narrow(v[0], 0, 0, third),
                                   narrow(v[1], 0, 0, 3), narrow(v[1], 0, 2, 2)};
                   }});
  for (const Ints& way : {Ints{2, 2, 1}, {3, 2, 1}, {2, 3, 1}, {2, 1, 2}, {6, 1, 1}, {3, 2, 3}}) {
    cases.push_back(
        {concat("window_", way[0], way[1], way[2]), {{n + 7, 1, 3}}, [way](const Values& v) {
           return Values{prims::window(v[0], {2, 0}, {2, way[0]}, {1, way[1]}, {1, way[2]})};
         }});
  }
  cases.push_back({"window_of_any_size", {{n * 2}}, [](const Values& v) {
                     return Values{
                         prims::window(v[0], {0}, {floor_div(v[0].size(0), 2)}, {2}, {1})};
                   }});
  cases.push_back({"pad", {{n, 2}, {}}, [](const Values& v) {
                     return Values{prims::pad(v[0], v[1], {1, 0}, {v[0].size(0), 2})};
                   }});
  cases.push_back({"cat", {{n, 2}, {3, 2}}, [](const Values& v) {
                     return Values{prims::cat({v[0], v[1], v[0]}, 0)};
                   }});
  cases.push_back({"gather", {{3, n}, {4}}, [](const Values& v) {
                     return Values{take_axis(v[0], 0, indices(v[0], {2, 0, 2, 2})),
                                   take_axis(v[0], 0, to(v[1] > 0, DType::i64))};
                   }});
  for (Combine combine : {Combine::add, Combine::replace}) {
    cases.push_back({combine == Combine::add ? "scatter_add" : "scatter",
                     {{n + 2}, {4}},
                     [combine](const Values& v) {
                       return Values{
                           prims::scatter(v[0], v[1], {indices(v[0], {2, 0, 2, 2})}, combine)};
                     }});
  }
}

void add_sums(std::vector<Case>& cases, const Expr& n) {
  for (Prim prim : {Prim::sum, Prim::prod, Prim::amax, Prim::amin}) {
    cases.push_back({std::string(name_of(prim)), {{n, 2, 2}}, [prim](const Values& v) {
                       return Values{prims::reduce(prim, v[0], {0, 2})};
                     }});
  }
  for (Prim prim : {Prim::cumsum, Prim::cumprod, Prim::cummax}) {
    cases.push_back({std::string(name_of(prim)), {{2, n}}, [prim](const Values& v) {
                       return Values{prims::running(prim, v[0], 1)};
                     }});
  }
  cases.push_back({"matmul", {{2, n, 3}, {2, 3, n}}, [](const Values& v) {
                     return Values{matmul(v[0], v[1]),
                                   matmul(transpose(v[0], 1, 2), transpose(v[1], 1, 2))};
                   }});
  // Groups, inputs and outputs of each, taps, stride, dilation, and the two paddings.
  for (const Ints& way : {Ints{1, 2, 3, 3, 1, 1, 1, 1},
                          {1, 2, 2, 3, 2, 1, 1, 0},
                          {1, 2, 2, 1, 2, 1, 0, 0},
                          {2, 2, 1, 2, 3, 1, 2, 3},
                          {2, 1, 2, 3, 2, 1, 1, 1},
                          {3, 1, 1, 2, 1, 2, 0, 1},
                          {1, 1, 2, 3, 2, 2, 3, 0},
                          {1, 2, 1, 3, 2, 3, 1, 4},
                          {1, 1, 1, 3, 4, 2, 1, 1}}) {
    const prims::ConvolutionGeometry geometry{{way[4], 1}, {way[5], 1}, {way[6], 0}, {way[7], 1}};
    cases.push_back(
        {concat("convolution_", cases.size()),
         {{2, n + 3, 2, way[0] * way[1]}, {way[0], way[3], 2, way[1], way[2]}},
         [geometry](const Values& v) { return Values{prims::convolution(v[0], v[1], geometry)}; }});
  }
}

void add_control(std::vector<Case>& cases, const Expr& n) {
  cases.push_back({"cond", {{n}, {n}, {}}, [](const Values& v) {
                     const auto branch = [&](Value predicate) {
                       return prims::cond(
                           predicate, [&] { return Values{v[0] * v[1], v[0], v[1] > 0}; },
                           [&] { return Values{sin(v[1]), full_like(v[0], 2), v[1] < 0}; });
                     };
                     return joined(branch(v[2] > 0), branch(v[2] < 0));
                   }});
  cases.push_back({"scan", {{2}, {n, 2}, {2}}, [](const Values& v) {
                     const Values initial = {full_like(v[0], 1), full_like(v[0], 0), v[0],
                                             zeros(v[0].graph(), {}, DType::i64)};
                     return prims::scan(
                         v[0].graph(), v[1].size(0), initial, {v[1]}, [&](const Values& s) {
                           return Values{s[1],     s[2] * s[0],        tanh(s[2] * v[2] + s[4]),
                                         s[3] + 1, s[0] * s[4] * s[3], full_like(s[0], 3)};
                         });
                   }});
  cases.push_back({"recurrent", {{n, 1, 2}, {2, 2}}, [](const Values& v) {
                     const auto step = [&](const Values& s) {
                       const Value next = tanh(matmul(s[0], v[1]) + s[1]);
                       return Values{next, matmul(next, v[1] * s[1])};
                     };
                     return prims::scan(v[0].graph(), v[0].size(0), {sum(v[0], {0})}, {v[0]}, step);
                   }});
  cases.push_back({"nested", {{n, 2}, {}}, [](const Values& v) {
                     Graph& graph = v[0].graph();
                     const auto element = [&](const Values& s) {
                       return prims::cond(
                           s[1] > 0, [&] { return Values{s[0] * s[1]}; },
                           [&] { return Values{sin(s[0]) + v[1]}; });
                     };
                     return prims::scan(graph, v[0].size(0), {v[1]}, {v[0]}, [&](const Values& s) {
                       return prims::scan(graph, 2, {s[0]}, {s[1]}, element);
                     });
                   }});
  cases.push_back({"while_loop",
                   {{n}, {}},
                   [](const Values& v) {
                     return prims::while_loop(
                         {full_like(v[0], 1), positive(v[1])},
                         [](const Values& s) { return s[1] < 5; },
                         [&](const Values& s) { return Values{sin(s[0]) * v[0], s[1] * 2}; });
                   },
                   true});
  cases.push_back({"bind",
                   {{n + 3}},
                   [](const Values& v) {
                     prims::check(v[0].graph(), is_less(v[0].size(0), 99), "too long");
                     const auto kept = [](const Values& x) {
                       return Values{sum(sin(masked_select(x[0], x[0] > 0)))};
                     };
                     return joined(kept(v), checkpoint(kept, v));
                   },
                   false,
                   false});
  cases.push_back({"composite", {{n}, {n}}, [](const Values& v) {
                     return prims::composite("plain", v, {}, [](const Values& x) {
                       return Values{x[0] * sigmoid(x[0]), exp(x[1]), x[0] > 0};
                     });
                   }});
  cases.push_back({"checkpoint", {{n}, {n}}, [](const Values& v) {
                     return checkpoint([&](const Values& x) { return Values{tanh(x[0] * v[1])}; },
                                       {v[0]});
                   }});
  const auto function = [](const Values& x) { return Values{exp(x[0]) * x[1]}; };
  cases.push_back({"custom_jvp", {{n}, {}}, [function](const Values& v) {
                     return custom_jvp(
                         function,
                         [](const Values& x, const Values& y, const Values& t) {
                           return Values{y[0] * t[0] + exp(x[0]) * t[1]};
                         },
                         v);
                   }});
  cases.push_back({"custom_vjp", {{n}, {}}, [function](const Values& v) {
                     return custom_vjp(
                         function,
                         [](const Values& x, const Values& y, const Values& g) {
                           return Values{y[0] * g[0], sum(exp(x[0]) * g[0])};
                         },
                         v);
                   }});
}

// The operators that have a rule of their own.
void add_operators(std::vector<Case>& cases, const Expr& n) {
  cases.push_back({"activations", {{n, 2}}, [](const Values& v) {
                     const Value x = v[0];
                     return Values{relu(x),
                                   sigmoid(x),
                                   silu(x),
                                   gelu(x),
                                   gelu(x, "tanh"),
                                   rsqrt(positive(x)),
                                   hardtanh(x, -1, 1),
                                   vector_norm(x, 1.5)};
                   }});
  cases.push_back({"softmax", {{n, 3}}, [](const Values& v) {
                     return Values{softmax(v[0], 0), safe_softmax(v[0], 1), log_softmax(v[0], -1),
                                   logsumexp(v[0], {1}), softmax(sum(v[0]), 0)};
                   }});
  cases.push_back(
      {"standardize", {{n + 1, 3}, {3}, {3}}, [](const Values& v) {
         const Operator& op = *find_operator("aten.native_layer_norm.default");
         const Argument shape{Argument::List{{Expr(3)}}};
         return joined(
             op.call(v[0].graph(), {{v[0]}, shape, {v[1]}, {v[2]}, {0.1}}, {}),
             {normalize_batch(v[0], v[1], v[2], 0.1), layer_norm(v[0], {3}, {}, {}, 0.1)});
       }});
  cases.push_back({"max_pool", {{2, n + 3, 5}}, [](const Values& v) {
                     return Values{max_pool(v[0], {{3, 2}, {2, 1}, {1, 2}, {1, 0}, {1, 1}}),
                                   max_pool(v[0], {{2}, {3}, {1}, {1}, {0}, true})};
                   }});
  cases.push_back({"causal_attention", {{n + 128, 1}, {n + 129, 1}}, [](const Values& v) {
                     return Values{attention(v[0], v[1], sin(v[1]), {}, true, {}, false)};
                   }});
  // With fewer queries than a block, and with more.
  for (const Expr& queries : {n, n + 128}) {
    for (const Expr& mask_rows : {queries, Expr(1)}) {
      cases.push_back({concat("attention_", cases.size()),
                       {{1, queries, 2}, {1, 3, 2}, {1, 3, 1}, {1, mask_rows, 3}},
                       [](const Values& v) {
                         return Values{attention(v[0], v[1], v[2], v[3], true, {}, false)};
                       }});
    }
  }
}

std::vector<Case> all_cases(const Expr& n) {
  std::vector<Case> cases;
  for (const auto add : {add_elementwise, add_movement, add_sums, add_control, add_operators}) {
    add(cases, n);
  }
  return cases;
}

// Weights that depend on the outputs make the second derivative of a linear rule matter too.
Callable derivative_of(const Callable& function, bool forward) {
  return [function, forward](const Values& inputs) {
    const auto waves = [](const Values& values) {
      Tangents seeds;
      for (Value x : values)
        seeds.push_back(is_float(x.dtype()) ? OptionalValue(cos(x)) : std::nullopt);
      return seeds;
    };
    if (forward) return jvp(function, inputs, waves(inputs)).tangents;
    const Pullback pullback = vjp(function, inputs);
    return pullback(waves(pullback.outputs()));
  };
}

double dot(const TensorData& a, const std::vector<double>& b) {
  return std::inner_product(b.begin(), b.end(), numbers(a).begin(), 0.0);
}

class Rules : public ::testing::TestWithParam<Case> {
 protected:
  Tensors random_inputs(const std::vector<Shape>& shapes) {
    Tensors inputs;
    for (const Shape& shape : shapes) {
      Ints sizes;
      for (const Expr& size : shape) sizes.push_back(evaluate(size, [](const Expr&) { return 3; }));
      inputs.push_back(random_tensor(sizes, random_));
    }
    return inputs;
  }

  // Along a random direction in each input in turn.
  void expect_derivatives(const Callable& function) {
    constexpr double kStep = 1e-6;
    constexpr double kTolerance = 1e-6;
    const std::vector<Shape>& shapes = GetParam().shapes;
    const size_t count = shapes.size();
    const Graph plain = graph_of(function, shapes);
    const Tensors inputs = random_inputs(shapes);
    std::vector<Shape> output_shapes;
    for (Value output : plain.body().results) output_shapes.push_back(output.shape());
    const Tensors seeds = random_inputs(output_shapes);
    const auto backward = [&](const Values& v) {
      return vjp(function, part(v, 0, count))({v.begin() + std::ssize(shapes), v.end()});
    };
    const Tensors gradients =
        GetParam().forward_only
            ? Tensors()
            : interpret(graph_of(backward, joined(shapes, output_shapes)), joined(inputs, seeds));

    for (size_t i = 0; i < count; ++i) {
      SCOPED_TRACE(concat("input ", i));
      const TensorData direction = random_tensor(inputs[i].sizes, random_);
      const auto moved = [&](double step) {
        Tensors shifted = inputs;
        std::vector<double> values = numbers(inputs[i]);
        const std::vector<double> along = numbers(direction);
        for (size_t at = 0; at < values.size(); ++at) values[at] += step * along[at];
        shifted[i] = doubles(direction.sizes, values);
        return interpret(plain, shifted);
      };
      const auto forward = [&](const Values& v) {
        Tangents tangents(count);
        tangents[i] = v.back();
        return jvp(function, part(v, 0, count), tangents).tangents;
      };
      const Tensors tangents =
          interpret(graph_of(forward, joined(shapes, {shapes[i]})), joined(inputs, {direction}));
      const Tensors above = moved(kStep);
      const Tensors below = moved(-kStep);
      double weighted = 0;
      for (size_t output = 0; output < above.size(); ++output) {
        std::vector<double> slope = numbers(above[output]);
        const std::vector<double> low = numbers(below[output]);
        for (size_t at = 0; at < slope.size(); ++at)
          slope[at] = (slope[at] - low[at]) / (2 * kStep);
        SCOPED_TRACE(concat("tangent ", output));
        expect_near(numbers(tangents[output]), slope, kTolerance);
        weighted += dot(seeds[output], slope);
      }
      if (!gradients.empty())
        expect_near({dot(gradients[i], numbers(direction))}, {weighted}, kTolerance);
    }
  }

  // For each choice of the inputs to map over.
  void expect_like_a_loop(const Callable& function) {
    const std::vector<Shape>& shapes = GetParam().shapes;
    const Graph plain = graph_of(function, shapes);
    for (unsigned choice = 1; choice < 1U << shapes.size(); ++choice) {
      SCOPED_TRACE(concat("mapped inputs ", choice));
      const Tensors first = random_inputs(shapes);
      Tensors second = random_inputs(shapes);
      Tensors stacked = first;
      std::vector<Shape> stacked_shapes = shapes;
      std::vector<std::optional<int64_t>> axes(shapes.size());
      for (size_t i = 0; i < shapes.size(); ++i) {
        if ((choice >> i & 1) == 0) {
          second[i] = first[i];
          continue;
        }
        axes[i] = 0;
        stacked[i] =
            doubles(joined({2}, first[i].sizes), joined(numbers(first[i]), numbers(second[i])));
        stacked_shapes[i] =
            join({shapes[0] == first[0].type().shape ? 2 : Expr::symbol("b")}, shapes[i]);
      }
      const Tensors got = interpret(
          graph_of([&](const Values& v) { return vmap(function, v, axes); }, stacked_shapes),
          stacked);
      const Tensors a = interpret(plain, first);
      const Tensors b = interpret(plain, second);
      for (size_t i = 0; i < got.size(); ++i) {
        ASSERT_EQ(got[i].sizes, joined({2}, a[i].sizes));
        expect_near(numbers(got[i]), joined(numbers(a[i]), numbers(b[i])), 1e-12);
      }
    }
  }

 private:
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): the test must repeat
};

TEST_P(Rules, FirstDerivatives) { expect_derivatives(GetParam().function); }

TEST_P(Rules, SecondDerivatives) {
  expect_derivatives(derivative_of(GetParam().function, true));
  if (!GetParam().forward_only) expect_derivatives(derivative_of(GetParam().function, false));
}

TEST_P(Rules, Batching) {
  const Case& tested = GetParam();
  if (!tested.mappable) {
    EXPECT_THAT(error_of([&] { expect_like_a_loop(tested.function); }),
                ::testing::HasSubstr("size depends on the mapped data"));
    return;
  }
  expect_like_a_loop(tested.function);
  expect_like_a_loop(derivative_of(tested.function, tested.forward_only));
  // The other way round: the derivatives of a map over the first input.
  expect_derivatives([&](Values v) {
    std::vector<std::optional<int64_t>> axes(v.size());
    axes[0] = -1;
    v[0] = stack({v[0], v[0] * 0.9}, -1);
    return vmap(tested.function, v, axes);
  });
}

std::string name_of_case(const ::testing::TestParamInfo<Case>& info) { return info.param.name; }
INSTANTIATE_TEST_SUITE_P(Fixed, Rules, ::testing::ValuesIn(all_cases(3)), name_of_case);
INSTANTIATE_TEST_SUITE_P(Symbolic, Rules, ::testing::ValuesIn(all_cases(symbol())), name_of_case);

// Finite differences in float64 cannot see through a narrower type.
TEST(Convert, PassesDerivativesThrough) {
  const Callable square = [](const Values& v) {
    const Value narrow = to(v[0], DType::f16);
    return Values{to(narrow * narrow, DType::f64)};
  };
  for (const bool outer : {false, true}) {
    for (const bool inner : {false, true}) {
      const auto slope = [](const Callable& function, bool forward) -> Callable {
        return [=](const Values& v) {
          const Tangents one = {full_like(v[0], 1)};
          return forward ? jvp(function, v, one).tangents : vjp(function, v)(one);
        };
      };
      EXPECT_EQ(run(slope(square, inner), {doubles({}, {1.5})})[0], doubles({}, {3}));
      EXPECT_EQ(run(slope(slope(square, inner), outer), {doubles({}, {1.5})})[0], doubles({}, {2}));
    }
  }
}

// One that can pass a derivative on must do so in some case. The others must occur in one.
TEST(Unpack, RefusesToBeDifferentiated) {
  Graph graph;
  const Value words = graph.add_input({"words"}, {DType::i32, {2, 3}});
  const Value scales = graph.add_input({"scales"}, {DType::f32, {1, 3}});
  graph.add_output({"y"},
                   graph.emit(Prim::unpack, {words, scales, scales}, {{"bits", Expr(4)}})[0]);
  EXPECT_THAT(error_of([&] { with_gradients(graph, {"scales"}); }),
              ::testing::HasSubstr("packed codes have no derivative"));
}

TEST(Cases, CoverEveryPrimitive) {
  absl::flat_hash_set<Prim> seen = {Prim::arguments};
  absl::flat_hash_set<Prim> differentiated = {Prim::convert};  // by the test above
  for (const Case& tested : all_cases(symbol())) {
    const Graph graph = remove_dead_code(traced_graph(tested.function, tested.shapes));
    const Dependence active(graph.body(), graph.body().arguments, Dependence::Kind::derivative);
    for (const Node* node : graph.body().nodes) {
      seen.insert(node->prim);
      if (active.contains_any(node->results())) differentiated.insert(node->prim);
    }
  }
  const auto expect_covered = [&](Prim prim, std::string_view type_rule) {
    // These refuse to be differentiated.
    if (has_trait(prim, trait::opaque) || prim == Prim::unpack) return;
    const bool is_constant = has_trait(prim, trait::source) || has_trait(prim, trait::effect) ||
                             type_rule == "bitwise" || type_rule == "integral" ||
                             type_rule == "comparison" || type_rule == "bitcast";
    EXPECT_TRUE((is_constant ? seen : differentiated).contains(prim)) << name_of(prim);
  };
#define PRIMITIVE(name, arity, traits, rule) expect_covered(Prim::name, #rule);
#include "ir/primitives.def"
#undef PRIMITIVE
}

}  // namespace
}  // namespace tensmith::autodiff
