// Tensors, operators and `jit`.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <map>
#include <thread>

#include "api/testing.h"
#include "runtime/tensmith_model.h"

namespace tensmith::testing {
namespace {

Tensor matrix() { return tensor({1.F, 2.F, 3.F, 4.F, 6.F, 11.F}, {2, 3}); }

TEST(Tensor, KeepsItsDataAndType) {
  EXPECT_EQ(matrix().sizes(), Sizes({2, 3}));
  EXPECT_EQ(matrix().size(-1), 3);
  EXPECT_EQ(matrix().dtype(), DType::f32);
  EXPECT_EQ(tensor(uint16_t{7}).dtype(), DType::u16);
  EXPECT_EQ(tensor({1, 2}).dtype(), DType::i32);
  EXPECT_EQ(tensor(2.75).item<int>(), 2);
  EXPECT_EQ(tensor({true, false}).to_vector<bool>(), std::vector({true, false}));
  const std::array<uint16_t, 2> halves = {0x3c00, 0xc100};
  EXPECT_THAT(from_bytes(std::as_bytes(std::span(halves)), {2}, DType::f16), Holds({1, -2.5}));

  EXPECT_FAILS(tensor({1.F, 2.F}, {3}), "f32[3] takes 3 elements");
  EXPECT_FAILS(tensor({1.F}, {-1}), "negative size");
  EXPECT_FAILS(matrix().item<float>(), "one element, but got f32[2, 3]");
  EXPECT_FAILS(matrix().size(2), "has no axis 2");
  EXPECT_FAILS(relu(Tensor()), "before it was given a value");
}

TEST(Tensor, HoldsComplexNumbers) {
  using Complex = std::complex<double>;
  const Tensor z = tensor({std::complex(1.F, 2.F), std::complex(3.F, -4.F)});
  EXPECT_EQ(to_string(z * Complex(0, 1)), "c64[2] [-2+1i, 4+3i]");
  EXPECT_EQ(z.to_vector<Complex>(), std::vector<Complex>({{1, 2}, {3, -4}}));
  EXPECT_EQ(tensor(2).item<Complex>(), Complex(2));
  const auto power = [](const Tensor& x) { return sum(real(x * conj(x))); };
  EXPECT_EQ(to_string(grad(power)(z)), "c64[2] [2+4i, 6-8i]");
  EXPECT_FAILS(z.to_vector<float>(), "cannot read c64[2] as f32");
  Tensor x = tensor({1.F, 2.F});
  EXPECT_FAILS(x += z, "c64 cannot be stored");
}

TEST(Tensor, Prints) {
  EXPECT_EQ(to_string(tensor(2.5F)), "f32[] 2.5");
  EXPECT_EQ(to_string(tensor({true, false})), "bool[2] [true, false]");
  EXPECT_EQ(to_string(matrix()), "f32[2, 3]\n[[1, 2, 3],\n [4, 6, 11]]");
  EXPECT_EQ(to_string(arange(2000)), "i64[2000] [0, 1, 2, ..., 1997, 1998, 1999]");
  EXPECT_EQ(to_string(jit([](const Tensor& x) {
              EXPECT_EQ(to_string(x), "traced f32[2, 3]");
              return x.slice(0, 2);
            })(matrix())),
            "f32[0, 3] []");
}

TEST(Operators, RunOnConcreteTensors) {
  EXPECT_THAT(matmul(matrix(), matrix().t()), Holds({14, 49, 49, 173}));
  EXPECT_FAILS(matmul(matrix(), matrix()), "in matmul");
  EXPECT_FAILS(matrix()[tensor({5})], "out of range");
}

TEST(Operators, CompareWholeTensors) {
  const Tensors answers = jit([](const Tensor& x) {
    return Tensors{equal(x, x * 1),
                   equal(x, x + 0.01),
                   equal(x, x.slice(0, 0, 1)),
                   allclose(x, x + 0.01, 0.02),
                   allclose(x, x + 0.01),
                   is_nonzero(x.sum())};
  })(matrix());
  std::vector<bool> flags;
  for (const Tensor& answer : answers) flags.push_back(answer.item<bool>());
  EXPECT_EQ(flags, std::vector({true, false, false, true, false, true}));
}

TEST(Operators, FollowPyTorch) {
  const Tensor x = tensor({-3, 2});
  const Tensors results = jit([](const Tensor& x) {
    return Tensors{x / 2, 3 / x, 10 - x, x % 2, 7 % x, 0 < x, 2 <= x, x != 2, ~x, x * 0.5, 6 & x};
  })(x);
  const std::vector<Numbers> expected = {{-1.5, 1}, {-1, 1.5}, {13, 8}, {1, 0},    {-2, 1}, {0, 1},
                                         {0, 1},    {1, 0},    {2, -3}, {-1.5, 1}, {4, 2}};
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_THAT(results[i], Holds(expected[i])) << i;
  EXPECT_EQ(results[0].dtype(), DType::f32);
  EXPECT_EQ(results[2].dtype(), DType::i32);
  EXPECT_EQ(results[5].dtype(), DType::boolean);
}

TEST(Operators, ChooseTheOverloadThatPythonWould) {
  const auto results = jit([](const Tensor& x) {
    const auto [values, indices] = x.max(1);
    const Tensor image = x.view({1, 1, 2, 3});
    const Tensor taps = ones({1, 1, 1, 3});
    return Tensors{var(x, 1),
                   var(x, {1}, false),
                   x.var(false),
                   var(x, 1, 2),
                   sum(x, {0, 1}),
                   values,
                   indices,
                   clamp(x, {}, 3),
                   conv2d(image, taps, {}, 1, 0),
                   conv2d(image, taps, Tensor(), 1, "same"),
                   x.split({1, 2}, 1)[1],
                   arange(1, 4),
                   replication_pad1d(x.slice(0, 1), 1),
                   div(x[1], 4, "floor"),
                   upsample_nearest1d(x[0].view({1, 1, 3}), {}, {2.0})};
  })(matrix());
  const std::vector<Numbers> expected = {{1, 13},
                                         {2.0 / 3, 26.0 / 3},
                                         {65.5 / 6},
                                         {2, 26},
                                         {27},
                                         {3, 11},
                                         {2, 2},
                                         {1, 2, 3, 3, 3, 3},
                                         {6, 21},
                                         {3, 6, 5, 10, 21, 17},
                                         {2, 3, 6, 11},
                                         {1, 2, 3},
                                         {4, 4, 6, 11, 11},
                                         {1, 1, 2},
                                         {1, 1, 2, 2, 3, 3}};
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_THAT(results[i], Holds(expected[i], 1e-5)) << i;
  }
}

TEST(Jit, TracesOnceForEachSignature) {
  int traces = 0;
  const auto scale = jit([&](const auto& x, double factor) {
    ++traces;
    return leaves(x)[0] * factor;
  });
  EXPECT_THAT(scale(tensor({1.F, 2.F}), 2.0), Holds({2, 4}));
  EXPECT_THAT(scale(tensor({3.F, 4.F}), 2.0), Holds({6, 8}));
  EXPECT_EQ(traces, 1);
  EXPECT_THAT(scale(tensor({3.F, 4.F}), 3.0), Holds({9, 12}));
  EXPECT_THAT(scale(tensor({3.F}), 3.0), Holds({9}));
  EXPECT_EQ(scale(tensor({3.0}), 3.0).dtype(), DType::f64);
  EXPECT_THAT(scale(std::tuple(tensor({3.F})), 3.0), Holds({9}));
  EXPECT_EQ(traces, 5);
}

struct Layer {
  Tensor weight, bias;
  std::optional<Tensor> gate;
  int repeats = 1;
  auto fields() const { return std::tie(weight, bias, gate, repeats); }
};

TEST(Jit, TakesAndReturnsNestedContainers) {
  using Named = std::map<std::string, std::vector<Layer>>;
  const auto function =
      jit([](const Named& named, const std::array<Tensor, 2>& pair, const std::string& key) {
        Layer layer = named.at(key).back();
        layer.weight = layer.weight * layer.repeats + pair[0] - pair[1];
        return std::pair(layer, std::map<int, Tensor>{{7, pair[1]}});
      });
  const Named named = {{"a", {{tensor(1.F)}, {tensor(2.F), {}, tensor(9.F), 10}}},
                       {"b", {{tensor(3.F), tensor(4.F)}}}};
  const std::array pair = {tensor(0.5F), tensor(0.25F)};
  const auto [a, map] = function(named, pair, "a");
  EXPECT_THAT(a.weight, Holds({20.25}));
  EXPECT_FALSE(a.bias.defined());
  EXPECT_THAT(a.gate.value(), Holds({9}));
  EXPECT_EQ(a.repeats, 10);
  EXPECT_THAT(map.at(7), Holds({0.25}));
  const Layer b = function(named, pair, "b").first;
  EXPECT_THAT(b.weight, Holds({3.25}));
  EXPECT_FALSE(b.gate.has_value());

  EXPECT_THAT(tree_map(std::minus(), pair, std::array{pair[1], pair[1]})[0], Holds({0.25}));
  EXPECT_FAILS(tree_map(std::minus(), Tensors(), Tensors{pair[0]}), "holds 1 tensors");
}

TEST(Jit, ServesEverySizeOfADynamicDimension) {
  int traces = 0;
  const auto function = jit(
      [&](const Tensor& x, const Tensor& y) {
        ++traces;
        return (x + y).reshape({x.sym_size(0) * 2}) + arange(2 * y.sym_size(0)) * x.sym_size(0);
      },
      {.dynamic = {{.argument = 0, .name = "n", .max = 4},
                   {.argument = 1, .name = "n", .max = 4}}});
  const auto rows = [](int64_t count) { return tensor(std::vector(2 * count, 1.F), {count, 2}); };
  EXPECT_THAT(function(rows(1), rows(1)), Holds({2, 3}));
  EXPECT_THAT(function(rows(3), rows(3)), Holds({2, 5, 8, 11, 14, 17}));
  EXPECT_THAT(function(rows(0), rows(0)), Holds({}));
  EXPECT_FAILS(function(rows(2), rows(3)), "input1");
  EXPECT_FAILS(function(rows(5), rows(5)), "input0");
  EXPECT_EQ(traces, 1);

  const auto count = [](const Tensor& x) { return x * x.size(0); };
  EXPECT_FAILS(jit(count, {.dynamic = {{}}})(rows(2)), "use sym_size");
  EXPECT_FAILS(jit(count, {.dynamic = {{.axis = 2}}})(rows(2)), "axis 2 of argument 0");
  EXPECT_FAILS(jit(count, {.dynamic = {{.argument = 1}}})(rows(2)), "the call has 1 arguments");
  EXPECT_FAILS(jit(count, {.dynamic = {{.min = 3, .max = 2}}}), "cannot range from 3 to 2");
}

TEST(Jit, GivesSizesThatDependOnData) {
  const auto large = jit([](const Tensor& x, const Tensor& limit) { return x[x > limit]; });
  EXPECT_THAT(large(matrix(), tensor(3.F)), Holds({4, 6, 11}));
  EXPECT_THAT(large(matrix(), tensor(7.F)), Holds({11}));
}

TEST(Jit, UpdatesArgumentsAndCapturesInPlace) {
  Tensor calls = tensor(0);
  Tensor a = tensor({1.F, 2.F});
  const Tensor b = tensor({10.F, 20.F});
  const std::byte* address = a.bytes().data();
  const auto swap_and_count = jit([&](Tensor& x, Tensor& y) {
    const Tensor old = x.clone();
    x.assign(y);
    y.assign(old + calls);
    Tensor one = tensor(0);  // starts anew in each call
    one += 1;
    calls += one;
  });
  swap_and_count(a, b);
  swap_and_count(a, b);
  EXPECT_THAT(a, Holds({1, 2}));
  EXPECT_THAT(b, Holds({11, 21}));
  EXPECT_EQ(calls.item<int>(), 2);
  EXPECT_EQ(a.bytes().data(), address);

  EXPECT_THAT(a.assign(tensor(5)), Holds({5, 5}));
  EXPECT_FAILS(swap_and_count(a, a), "must not overlap");
  EXPECT_FAILS(calls /= 2, "f32 cannot be stored in a tensor of type i32");
  EXPECT_FAILS(a.assign(matrix()), "[2, 3]");
  EXPECT_FAILS(jit([](Tensor& x) { x = x + 1; })(a), "write it in place with `assign`");
  const auto add_a = jit([&](Tensor& x) { x += a; });
  EXPECT_FAILS(add_a(a), "also captures that tensor");
  add_a(b);
  EXPECT_THAT(b, Holds({16, 26}));
  EXPECT_FAILS(add_a(a), "also captures that tensor");  // once it is compiled, too
}

TEST(Jit, GivesNewTensorsInsideAnotherTrace) {
  const auto identity = jit([](const Tensor& x) { return x; });
  const auto plus_one = jit([&](const Tensor& x) {
    Tensor result = identity(x);
    result += 1;
    return result;
  });
  const Tensor x = tensor(1.F);
  EXPECT_THAT(plus_one(x), Holds({2}));
  EXPECT_THAT(x, Holds({1}));
}

TEST(Jit, SeesWhatIsAssignedToItsCaptures) {
  Tensor weight = tensor({1.F, 2.F});
  int traces = 0;
  const auto apply = jit([&](const Tensor& x) {
    ++traces;
    return dot(x, weight);
  });
  const Tensor x = tensor({1.F, 10.F});
  EXPECT_THAT(apply(x), Holds({21}));
  for (float value : {3.F, 4.F, 5.F}) {
    weight.assign(tensor({value, value}));
    EXPECT_THAT(apply(x), Holds({11 * value}));
  }
  EXPECT_EQ(traces, 2);

  Tensor flag = tensor(true);
  const auto read = jit([&](const Tensor& y) { return flag ? y : -y; });
  EXPECT_THAT(read(x), Holds({1, 10}));
  flag.assign(tensor(false));
  EXPECT_THAT(read(x), Holds({-1, -10}));
}

TEST(Jit, RefusesToReadATracedTensor) {
  EXPECT_FAILS(jit([](const Tensor& x) { return x.sum() > 0 ? x : -x; })(matrix()),
               "tensmith::cond");
  EXPECT_FAILS(jit([](const Tensor& x) { return x * x.sum().item<float>(); })(matrix()),
               "tensmith::cond");
  Tensor captured = tensor(1.F);
  EXPECT_FAILS(jit([&] { return (captured += 1).item<float>(); })(), "tensmith::cond");
  EXPECT_THAT(captured, Holds({1}));
}

TEST(Jit, RefusesATensorThatEscaped) {
  Tensor escaped;
  const auto leak = [&](const Tensor& x) {
    escaped = x + 1;
    throw std::logic_error("the user's own");
  };
  EXPECT_THROW(jit(leak)(matrix()), std::logic_error);
  const std::string part = "after the function that made it has returned";
  EXPECT_FAILS(escaped * 2, part);
  EXPECT_FAILS(escaped.bytes(), part);
  EXPECT_FAILS(escaped.assign(matrix()), part);
  EXPECT_FAILS(jit([](const Tensor& x) { return x; })(escaped), part);
  EXPECT_FAILS(jit([&] { return escaped; })(), part);
  EXPECT_FAILS(jit([&](const Tensor& x) {
                 const auto branch = [&] { return escaped = x * 2; };
                 return cond(x[0][0], branch, branch) + escaped;
               })(matrix()),
               part);
  jit([](const Tensor& x) { std::jthread([&] { EXPECT_FAILS(x + 1, "on another thread"); }); })(
      matrix());
}

TEST(Jit, ServesSeveralThreads) {
  std::atomic<int> traces = 0;
  Tensor calls = tensor(0);
  const auto count = jit([&] { calls += 1; });
  const auto inner = jit([](const Tensor& x) { return x * 2; });
  const auto outer = jit([&](const Tensor& x) {
    ++traces;
    return inner(x).sum();
  });
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (int i = 0; i < 200; ++i) {
        const int size = 100 + ((i + thread) % 2);
        EXPECT_EQ(outer(tensor(std::vector(size, i + thread))).item<int>(),
                  2 * size * (i + thread));
        EXPECT_EQ(inner(tensor(i)).item<int>(), 2 * i);
        EXPECT_EQ((tensor(i) - 1).item<int>(), i - 1);
        count();
      }
    });
  }
  threads.clear();
  EXPECT_EQ(traces, 2);
  EXPECT_EQ(calls.item<int>(), 800);
}

TEST(Jit, SavesALibraryThatCRuns) {
  const std::filesystem::path folder =
      ::testing::TempDir() + "tensmith-jit-" + std::to_string(getpid());
  const Tensor weight = tensor({1.F, 10.F});
  Tensor total = tensor(100.F);
  const auto function =
      jit([&](const Tensor& x) { return total += matmul(x, weight).sum(); }, {.dynamic = {{}}});
  const Tensor example = tensor({0.F, 0.F}, {1, 2});
  EXPECT_FAILS(function.save(folder / "model.so", example), "model.so");
  std::filesystem::create_directories(folder);
  function.save(folder / "model.so", example);
  EXPECT_TRUE(std::filesystem::exists(folder / "model.h"));
  const std::unique_ptr<void, int (*)(void*)> library(
      dlopen((folder / "model.so").c_str(), RTLD_NOW), dlclose);
  std::filesystem::remove_all(folder);
  ASSERT_NE(library, nullptr) << dlerror();
  const TensmithModel* model =
      reinterpret_cast<decltype(&tensmith_model)>(dlsym(library.get(), "tensmith_model"))();
  EXPECT_STREQ(tensmith_parameter(model, 0)->name, "captured0");

  TensmithInstance* instance = nullptr;
  ASSERT_EQ(tensmith_instance_create(model, &instance, nullptr), TENSMITH_OK);
  std::array data = {1.F, 2.F, 3.F, 4.F};
  const std::array<int64_t, 2> sizes = {2, 2};
  const TensmithTensor input = {data.data(), TENSMITH_F32, 2, sizes.data()};
  for (float expected : {164.F, 228.F}) {
    TensmithTensor output = {};
    ASSERT_EQ(tensmith_call(instance, 0, &input, 1, &output, 1, nullptr, nullptr), TENSMITH_OK);
    EXPECT_EQ(*static_cast<float*>(output.data), expected);
  }
  tensmith_instance_destroy(instance);
  EXPECT_THAT(total, Holds({100}));
  EXPECT_FAILS(jit([] {}, {.target = "cuda:sm_90"})(), "this machine cannot run code for cuda");
}

TEST(Random, DrawsAnewOnEachCallAndRepeatsFromASeed) {
  const auto drop = jit([] { return dropout(ones({4000}), 0.25, true); });
  const auto draws = [&](uint64_t seed) {
    manual_seed(seed);
    return std::vector{drop().to_vector<float>(), drop().to_vector<float>(),
                       randn({4000}).to_vector<float>(), randn({4000}).to_vector<float>()};
  };
  const auto first = draws(5);
  EXPECT_NE(first[0], first[1]);
  EXPECT_NE(first[2], first[3]);
  EXPECT_EQ(draws(5), first);
  EXPECT_NE(draws(6)[0], first[0]);
  // The count has a standard deviation of 27.
  EXPECT_NEAR(std::ranges::count(first[0], 0.F), 1000, 140);
  EXPECT_FAILS(jit([] { manual_seed(1); })(), "manual_seed cannot be called in a traced function");
}

}  // namespace
}  // namespace tensmith::testing
