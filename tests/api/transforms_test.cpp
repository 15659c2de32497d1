// Derivatives, batching, control flow and optimizers, against formulas worked out on paper.
#include <cmath>
#include <set>

#include "api/testing.h"

namespace tensmith::testing {
namespace {

struct Line {
  Tensor slope, offset;
  auto fields() { return std::tie(slope, offset); }
};

Tensor squared_error(const Line& line, const Tensor& x, const Tensor& y) {
  return (line.slope * x + line.offset - y).square().sum();
}

Tensor cube(const Tensor& x) { return x * x * x; }

TEST(Grad, WorksInAndOutOfJit) {
  const Line line = {tensor(2.0), tensor(1.0)};
  const Tensor x = tensor({1.0, 2.0});
  const Tensor y = tensor({0.0, 1.0});  // so the errors are 3 and 4
  auto step = jit(value_and_grad(squared_error));
  for (const auto& [loss, slopes] : {step(line, x, y), value_and_grad(squared_error)(line, x, y)}) {
    EXPECT_THAT(loss, Holds({25}));
    EXPECT_THAT(slopes.slope, Holds({22}));
    EXPECT_THAT(slopes.offset, Holds({14}));
  }
  const auto [by_y, by_x] = grad<2, 1>(jit(squared_error))(line, x, y);
  EXPECT_THAT(by_x, Holds({12, 16}));
  EXPECT_THAT(by_y, Holds({-6, -8}));
}

TEST(Grad, NestsAndKeepsItsLevelsApart) {
  const Tensor x = tensor(0.5);
  const auto sine = [](const Tensor& t) { return sin(t); };
  EXPECT_THAT(grad(grad(grad(sine)))(x), Holds({-std::cos(0.5)}));
  // d/dx (x * d/dy (x * y)) at y = x is 2x, though both are the same tensor.
  const auto outer = [](const Tensor& t) {
    return t * grad([&](const Tensor& y) { return t * y; })(t);
  };
  EXPECT_THAT(grad(outer)(tensor(3.0)), Holds({6}));
  EXPECT_THAT(grad([](const Tensor& t) { return t * stop_gradient(t); })(x), Holds({0.5}));
}

TEST(Grad, NestsThroughFourierTransformsAndSpecialFunctions) {
  // Both round trips are the identity, so this is the sum of the cubes.
  const auto cubes = [](const Tensor& x) {
    return cube(fft_irfft(fft_fft(fft_ifft(fft_rfft(x))))).sum();
  };
  const auto slopes = [&](const Tensor& x) { return grad(cubes)(x).sum(); };
  const Tensor x = tensor({1.0, 2.0, -3.0, 0.5});
  EXPECT_THAT(grad(slopes)(x), Holds({6, 12, -18, 3}));
  EXPECT_THAT(jvp(grad(cubes), x, x).second, Holds({6, 24, 54, 1.5}));
  EXPECT_THAT(vmap(grad(cubes))(x.reshape({2, 2})), Holds({3, 12, 27, 0.75}));

  // zeta(2, x), at 1 and at -1/2.
  const auto log_gamma = [](const Tensor& t) { return lgamma(t); };
  EXPECT_THAT(vmap(grad(grad(log_gamma)))(tensor({1.0, -0.5})),
              Holds({M_PI * M_PI / 6, M_PI * M_PI / 2 + 4}));
}

TEST(Grad, PassesOtherResultsAndAssignmentsAlong) {
  Tensor seen = tensor(0.0);
  const auto function = [&](const Tensor& x, std::pair<Tensor, Tensor>& state) {
    seen += x;
    state.second += 1;
    return std::pair(x * state.first, x * 100);
  };
  const std::pair state = {tensor(3.0), tensor(0)};
  const auto step = jit(value_and_grad<0, 1>(function));
  step(tensor(1.0), state);
  const auto [result, slopes] = step(tensor(2.0), state);
  EXPECT_THAT(result.second, Holds({200}));
  EXPECT_THAT(std::get<0>(slopes), Holds({3}));
  EXPECT_THAT(std::get<1>(slopes).first, Holds({2}));
  EXPECT_THAT(std::get<1>(slopes).second, Holds({0}));
  EXPECT_THAT(seen, Holds({3}));
  EXPECT_THAT(state.second, Holds({2}));
}

TEST(Grad, NamesWhatItCannotDo) {
  EXPECT_FAILS(grad(cube)(tensor({1.0, 2.0})), "a float of rank 0, but that is f64[2]");
  EXPECT_FAILS(grad(cube)(tensor(2)), "with respect to floats, but got i32[]");
  EXPECT_FAILS(vjp(cube, tensor({1.0, 2.0}), tensor({1.0, 2.0, 3.0})), "cotangent");
  EXPECT_FAILS(jvp(cube, tensor(1.0), tensor(1.F)), "the tangent of f64[] cannot be f32[]");
  const auto grow = [](const Tensor& x) {
    return while_loop([](const Tensor& t) { return t < 100; }, cube, x);
  };
  EXPECT_FAILS(grad(grow)(tensor(2.0)), "while_loop");
}

TEST(Jacobians, AgreeWithTheFormulas) {
  // (x0 * x1, x1^3, x0)
  const auto function = [](const Tensor& x) { return stack({x[0] * x[1], cube(x[1]), x[0]}); };
  const Tensor x = tensor({2.0, 3.0});
  const Tensor first = jacobian(function)(x);
  EXPECT_EQ(first.sizes(), Sizes({3, 2}));
  EXPECT_THAT(first, Holds({3, 2, 0, 27, 1, 0}));
  const Tensor second = hessian(function)(x);
  EXPECT_EQ(second.sizes(), Sizes({3, 2, 2}));
  EXPECT_THAT(second, Holds({0, 1, 1, 0, 0, 0, 0, 18, 0, 0, 0, 0}));

  const auto [value, pushed] = jvp(function, x, tensor({1.0, 10.0}));
  EXPECT_THAT(value, Holds({6, 27, 2}));
  EXPECT_THAT(pushed, Holds({23, 270, 1}));
  EXPECT_THAT(vjp(function, x, tensor({1.0, 10.0, 100.0})).second, Holds({103, 272}));
  const auto total = [&](const Tensor& t) { return function(t).sum(); };
  EXPECT_THAT(jvp(grad(total), x, tensor({1.0, 10.0})).second, Holds({10, 181}));
}

TEST(Vmap, GivesPerSampleGradientsForEveryBatchSize) {
  const auto each = jit(vmap(grad(squared_error), {std::nullopt, 0, -1}),
                        {.dynamic = {{.argument = 1, .name = "n"}, {.argument = 2, .name = "n"}}});
  const Line line = {tensor(2.0), tensor(1.0)};
  EXPECT_THAT(each(line, tensor({1.0, 2.0}), tensor({0.0, 1.0})).slope, Holds({6, 16}));
  EXPECT_THAT(each(line, tensor({3.0}), tensor({0.0})).offset, Holds({14}));

  const auto times = [](const Tensor& a, const Tensor& b) { return a * b; };
  const auto table = vmap(vmap(times, {std::nullopt, 0}), {0, std::nullopt});
  EXPECT_THAT(table(tensor({1, 2}), tensor({3, 4, 5})), Holds({3, 4, 5, 6, 8, 10}));
  EXPECT_FAILS(vmap(times)(tensor({1, 2}), tensor({3, 4, 5})), "vmap");
  EXPECT_FAILS(vmap(times, {0})(tensor({1}), tensor({3})), "axes for 1 arguments");
  EXPECT_FAILS(vmap([](Tensor& x) { return x += 1; })(tensor({1, 2})), "made outside it");
}

TEST(CustomRules, ReplaceTheDerivative) {
  const auto rounded = [](const Tensor& x) { return round(x); };
  const auto straight = custom_vjp(
      rounded, [](const Tensor& x, const Tensor& y, const Tensor& seed) { return seed * (x + y); });
  const auto [value, slope] = value_and_grad(straight)(tensor(1.25));
  EXPECT_THAT(value, Holds({1}));
  EXPECT_THAT(slope, Holds({2.25}));

  const auto times = custom_jvp([](const Tensor& a, const Tensor& b) { return a * b; },
                                [](const Tensor& a, const Tensor& /*b*/, const Tensor& /*result*/,
                                   const Tensor& da, const Tensor& db) { return da * 7 + db * a; });
  const auto [by_a, by_b] = grad<0, 1>(times)(tensor(2.0), tensor(3.0));
  EXPECT_THAT(by_a, Holds({7}));
  EXPECT_THAT(by_b, Holds({2}));

  const auto twice = [](const Tensor& x, const Tensor& /*y*/, const Tensor& /*seed*/) {
    return Tensors{x, x};
  };
  EXPECT_FAILS(custom_vjp(rounded, twice)(tensor(1.0)), "gives 2 tensors, but must give 1");
}

TEST(Checkpoint, RepeatsTheSameDropout) {
  const auto noisy = checkpoint([](const Tensor& x) { return dropout(x, 0.5, true); });
  const auto [results, slopes] = value_and_grad([&](const Tensor& x) {
    const Tensor y = noisy(x);
    return std::pair(y.sum(), y);
  })(tensor(Numbers(100, 1.0)));
  const Numbers kept = results.second.to_vector<double>();
  EXPECT_THAT(kept, ::testing::IsSupersetOf({0.0, 2.0}));
  EXPECT_THAT(slopes, Holds(kept));
}

TEST(Transforms, ReadACaptureThatChangesFromWithinEachKindOfRegion) {
  Tensor scale = tensor(2.0);
  const auto times = [&](const Tensor& x) { return x * scale; };
  const auto custom = custom_vjp(times, [&](const Tensor& /*x*/, const Tensor& /*y*/,
                                            const Tensor& seed) { return times(seed); });
  const auto function = value_and_grad([&](const Tensor& x) {
    const Tensor y = custom(checkpoint(times)(x));
    const Tensor z = cond(y > 0, [&] { return times(y); }, [&] { return -y; });
    const auto step = [&](const Tensor& carried, const Tensor& /*slice*/) {
      return std::pair(times(carried), std::tuple());
    };
    return vmap(times)(scan(step, z, arange(2)).first.unsqueeze(0)).sum();
  });
  const auto compiled = jit(function);
  for (double value : {2.0, 3.0, 0.5}) {
    scale.assign(tensor(value));
    for (const auto& [result, slope] : {compiled(tensor(10.0)), function(tensor(10.0))}) {
      EXPECT_THAT(result, Holds({10 * std::pow(value, 6)}));
      EXPECT_THAT(slope, Holds({std::pow(value, 6)}));
    }
  }
}

TEST(BatchNorm, UpdatesItsRunningStatisticsUnderGrad) {
  Tensor mean = tensor({0.0});
  Tensor variance = tensor({1.0});
  const auto loss = [&](const Tensor& weight, const Tensor& x, bool training) {
    return batch_norm(x, weight, {}, mean, variance, training, 0.25, 0)[1][0];
  };
  const auto step = jit(grad(loss));
  const Tensor x = tensor({1.0, 7.0}, {2, 1});  // of mean 4, and unbiased variance 18
  EXPECT_THAT(step(tensor({1.0}), x, true), Holds({1}));
  EXPECT_THAT(mean, Holds({1}));
  EXPECT_THAT(variance, Holds({5.25}));
  EXPECT_THAT(step(tensor({1.0}), x, false), Holds({6 / std::sqrt(5.25)}));
  loss(tensor({1.0}), x, true);
  EXPECT_THAT(mean, Holds({1.75}));
  EXPECT_THAT(step(tensor({1.0}), x, false), Holds({5.25 / std::sqrt(8.4375)}));
}

TEST(ControlFlow, BranchesOnAValue) {
  const auto function = jit(value_and_grad([](const Tensor& x) {
    return cond(x > 0, [&] { return Line{cube(x), x}; }, [&] { return Line{-x, x}; }).slope;
  }));
  EXPECT_THAT(function(tensor(2.0)).second, Holds({12}));
  EXPECT_THAT(function(tensor(-2.0)).second, Holds({-1}));

  Tensor x = tensor({1.0, 2.0});
  const Tensor yes = tensor(true);
  const auto same = [&] { return x; };
  EXPECT_FAILS(cond(x, same, same), "must have one element, but is f64[2]");
  EXPECT_FAILS(cond(yes, same, [&] { return x.sum(); }), "f64[2]");
  EXPECT_FAILS(cond(yes, same, [&] { return x += 1; }), "made outside it");
  EXPECT_FAILS(cond(
                   yes, [&] { return std::pair(x, 1); }, [&] { return std::pair(x, 2); }),
               "only its tensors may differ");
}

TEST(ControlFlow, LoopsUntilAValueSaysStop) {
  using State = std::pair<Tensor, Tensor>;
  const auto collatz = jit([](const Tensor& start) {
    return while_loop([](const State& state) { return state.first != 1; },
                      [](State state) {
                        const Tensor n = state.first;
                        state.second += 1;
                        return State(where(n % 2 == 0, floor_divide(n, 2), 3 * n + 1),
                                     state.second);
                      },
                      State(start, tensor(0)))
        .second;
  });
  EXPECT_EQ(collatz(tensor(27)).item<int>(), 111);
  EXPECT_EQ(collatz(tensor(1)).item<int>(), 0);
}

TEST(ControlFlow, ScansASequenceOfAnyLength) {
  const auto horner = [](const Tensor& x, const Tensor& coefficients) {
    return scan([&](const Tensor& sum, const Tensor& c) { return std::pair(sum * x + c, sum); },
                zeros_like(x), coefficients);
  };
  const auto function = jit(value_and_grad(horner), {.dynamic = {{.argument = 1}}});
  const auto [results, slope] = function(tensor(2.0), tensor({1.0, 2.0, 3.0}));
  EXPECT_THAT(results.first, Holds({11}));
  EXPECT_THAT(results.second, Holds({0, 1, 4}));
  EXPECT_THAT(slope, Holds({6}));
  EXPECT_THAT(function(tensor(2.0), tensor({1.0, 0.0, 0.0, 0.0})).second, Holds({12}));
  EXPECT_FAILS(horner(tensor(2.0), tensor(1.0)), "cannot scan over f64[]");
}

TEST(ControlFlow, DrawsAnewInEachIteration) {
  const auto step = [](const Tensor& count, const Tensor& /*slice*/) {
    return std::pair(count + 1, rand({}, DType::f64));
  };
  const auto [count, draws] = scan(step, tensor(0), arange(20));
  EXPECT_EQ(count.item<int>(), 20);
  const Numbers values = draws.to_vector<double>();
  EXPECT_EQ(std::set(values.begin(), values.end()).size(), 20U);
}

TEST(Optimizer, FollowsAdamWAsCaptureAsArgumentAndOutOfJit) {
  const auto train = [](Tensor& weight, Optimizer& optimizer, const Tensor& rate) {
    optimizer.step(weight, clip_grad_value(grad(cube)(weight), 10), rate);
  };
  Tensors weights = {tensor(2.0), tensor(2.0), tensor(2.0)};
  std::vector<Optimizer> optimizers;
  for (const Tensor& weight : weights) {
    optimizers.push_back({"adamw", weight, {{"betas", {0.8, 0.9}}, {"weight_decay", 0.5}}});
  }
  const auto captured = jit([&](const Tensor& rate) { train(weights[0], optimizers[0], rate); });
  const auto passed = jit(train);

  double expected = 2, mean = 0, square = 0;
  for (int step = 1; step <= 5; ++step) {
    const double rate = 0.1 / step;
    const double slope = std::min(3 * expected * expected, 10.0);
    mean = (0.8 * mean) + (0.2 * slope);
    square = (0.9 * square) + (0.1 * slope * slope);
    expected -= rate * 0.5 * expected;
    expected -= rate * mean / (1 - std::pow(0.8, step)) /
                (std::sqrt(square / (1 - std::pow(0.9, step))) + 1e-8);
    captured(tensor(rate));
    passed(weights[1], optimizers[1], tensor(rate));
    train(weights[2], optimizers[2], tensor(rate));
    EXPECT_THAT(weights, ::testing::Each(Holds({expected}, 1e-12))) << step;
  }
}

TEST(Optimizer, ClipsATreeAndRefusesMistakes) {
  Tensors parameters = {tensor(1.0), tensor(7), tensor({1.0})};
  Optimizer optimizer("sgd", parameters, {{"momentum", 0.5}});
  const Tensors gradients = clip_grad_norm(Tensors{tensor(3.0), tensor(9), tensor({4.0})}, 1);
  optimizer.step(parameters, gradients, 0.5);
  EXPECT_THAT(parameters, ::testing::ElementsAre(Holds({0.7}), Holds({7}), Holds({0.6})));

  EXPECT_FAILS(Optimizer("adams", parameters), "adams");
  EXPECT_FAILS(Optimizer("sgd", parameters, {{"betas", 0.5}}), "betas");
  EXPECT_FAILS(optimizer.step(parameters[0], gradients[0], 0.5), "made for 3 parameters");
  EXPECT_FAILS(optimizer.step(parameters, {gradients[2], gradients[1], gradients[0]}, 0.5),
               "parameter 0 is f64[], but its gradient is f64[1]");
  EXPECT_FAILS(optimizer.step(parameters, gradients, tensor({0.5})), "rank 0");
  parameters[2] = parameters[0];
  EXPECT_FAILS(optimizer.step(parameters, gradients, 0.5), "in the tree twice");
  EXPECT_THAT(parameters[0], Holds({0.7}));
}

}  // namespace
}  // namespace tensmith::testing
