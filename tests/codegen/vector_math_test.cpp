// The inline float32 functions against libm's float64 ones. elementwise_test.cpp has the special
// values.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "codegen/guarded_model.h"
#include "ir/builder.h"
#include "seeds.h"

namespace tensmith::testing {
namespace {

struct Function {
  Prim prim;
  double (*exact)(double);
  double most_ulps;
};

constexpr auto kFunctions = std::to_array<Function>({{Prim::exp, std::exp, 2},
                                                     {Prim::expm1, std::expm1, 3},
                                                     {Prim::log, std::log, 2},
                                                     {Prim::log1p, std::log1p, 3},
                                                     {Prim::sin, std::sin, 2},
                                                     {Prim::cos, std::cos, 2},
                                                     {Prim::tanh, std::tanh, 7},
                                                     {Prim::erf, std::erf, 7}});

// Any bits, ordinary magnitudes, the ends of exp's range, and the zeros of log, sin and cos.
std::vector<float> arguments(uint64_t seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<float> unit(-1, 1);
  std::vector<float> xs;
  for (int i = 0; i < 60'000; ++i) {
    xs.insert(xs.end(),
              {std::bit_cast<float>(static_cast<uint32_t>(random())), unit(random),
               10 * unit(random), 110 * unit(random), 1 + (unit(random) / 1024),
               static_cast<float>(static_cast<double>(random() % 700'000) * std::numbers::pi / 2)});
  }
  return xs;
}

// Infinity counts as the number after the largest float.
double ulps_between(double actual, double exact) {
  if (std::isnan(actual) || std::isnan(exact)) {
    return std::isnan(actual) == std::isnan(exact) ? 0 : HUGE_VAL;
  }
  const auto clamped = [](double x) { return std::clamp(x, -0x1p128, 0x1p128); };
  const int exponent = std::clamp(std::ilogb(clamped(exact)), -126, 127);
  return std::ldexp(std::abs(clamped(actual) - clamped(exact)), 23 - exponent);
}

void expect_accurate(const Function& function, const TensorData& xs, const TensorData& ys) {
  double worst = 0;
  double worst_at = 0;
  for (int64_t i = 0; i < xs.element_count(); ++i) {
    const double x = std::get<double>(xs.at(i));
    const double ulps = ulps_between(std::get<double>(ys.at(i)), function.exact(x));
    if (ulps > worst) std::tie(worst, worst_at) = std::pair(ulps, x);
  }
  EXPECT_LE(worst, function.most_ulps) << name_of(function.prim) << " at " << worst_at;
}

TEST(VectorMath, StaysWithinAFewUnitsInTheLastPlace) {
  Graph graph;
  const Value x = graph.add_input({"x"}, {DType::f32, {Expr::symbol("n")}});
  for (const Function& function : kFunctions) {
    graph.add_output({std::string(name_of(function.prim))}, prims::apply(function.prim, {x}));
  }
  for (const Target& target : runnable_targets()) {
    SCOPED_TRACE(target.name);
    GuardedModel model(graph, target);
    for (uint64_t seed : seeds(1)) {
      const std::vector<float> xs = arguments(seed);
      const TensorData input =
          TensorData::of(DType::f32, {std::ssize(xs)}, std::vector<Element>(xs.begin(), xs.end()));
      const Tensors outputs = model({input}, Tensors(kFunctions.size(), input));
      for (size_t i = 0; i < outputs.size(); ++i) expect_accurate(kFunctions[i], input, outputs[i]);
    }
  }
}

}  // namespace
}  // namespace tensmith::testing
