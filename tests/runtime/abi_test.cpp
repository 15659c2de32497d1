// Tests the C ABI on a model written by hand, in the form that the compiler generates:
//
//   main(x: f32[n], count: i64[2] (mutated)) -> reversed: f32[n], scaled: f32[n]
//     reversed = flip(x); scaled = x * (a * b); count += 1; total += n
//
// `total` is state. The library has a copy of parameter `a` but none of `b`. The call fails, after
// making its outputs, when n is 7.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <vector>

#include "runtime/cpu_features.h"
#include "runtime/generated_code.h"

namespace tensmith::runtime {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

void run_main(Frame* frame) {
  int64_t n = frame->input_sizes[1][0];
  if (!tensmith_host_workspace(frame, 64 * n)) return;
  auto* reversed = static_cast<float*>(tensmith_host_output(frame, 0, &n));
  auto* scaled = reversed ? static_cast<float*>(tensmith_host_output(frame, 1, &n)) : nullptr;
  if (!scaled || tensmith_host_poll(frame)) return;
  if (n == 7) {
    tensmith_host_fail(frame, TENSMITH_CHECK_FAILED, "n is \x1f", &n, 1);
    return;
  }
  const auto* x = static_cast<const float*>(frame->inputs[1]);
  for (int64_t i = 0; i < n; ++i) reversed[i] = x[n - 1 - i];
  for (int64_t i = 0; i < n; ++i) scaled[i] = x[i] * *static_cast<float*>(frame->stored[2]);
  tensmith_host_commit(frame);
  *static_cast<int64_t*>(frame->inputs[0]) += n;
  if (tensmith_host_poll(frame)) return;
  for (int i = 0; i < 2; ++i) ++static_cast<int64_t*>(frame->inputs[2])[i];
}

void prepare(Frame* frame) {
  *static_cast<float*>(tensmith_host_output(frame, 0, nullptr)) =
      *static_cast<float*>(frame->stored[0]) * *static_cast<float*>(frame->stored[1]);
}

constexpr int64_t dynamic = -1;
constexpr int64_t two = 2;
constexpr const char* n_text = "n";
constexpr std::array<int64_t, 2> sources = {0, 1};
alignas(64) constexpr std::array<float, 17> weights = [] {
  std::array<float, 17> values{2};
  values[16] = 6;
  return values;
}();

constexpr std::array<InputDescriptor, 3> inputs = {{{{"total", TENSMITH_I64}, 0},
                                                    {{"x", TENSMITH_F32, 1, &dynamic, &n_text}, -1},
                                                    {{"count", TENSMITH_I64, 1, &two, {}, 1}, -1}}};
constexpr std::array<TensmithTensorInfo, 2> outputs = {
    {{"reversed", TENSMITH_F32, 1, &dynamic, &n_text},
     {"scaled", TENSMITH_F32, 1, &dynamic, &n_text}}};
constexpr EntryDescriptor entry = {{"main", 2, 2, -1}, run_main, 3, inputs.data(), outputs.data()};
constexpr StateDescriptor state = {{"total", TENSMITH_I64}, -1};
constexpr std::array<StoredDescriptor, 3> stored = {
    {{{"a", TENSMITH_F32}, 4, 0}, {{"b", TENSMITH_F32}, 4, -1}, {{nullptr, TENSMITH_F32}, 4, 64}}};
constexpr PreparationDescriptor preparation = {prepare, 2, 2, sources.data()};

}  // namespace

const ModelDescriptor tensmith_descriptor = {
    "",     "{}",        reinterpret_cast<const char*>(weights.data()),
    1,      &entry,      1,
    &state, 3,           stored.data(),
    1,      &preparation};

namespace {

std::vector<float> values(const TensmithTensor& tensor) {
  const auto* data = static_cast<const float*>(tensor.data);
  return {data, data + tensor.sizes[0]};
}

class Abi : public testing::Test {
 protected:
  Abi() { use(tensmith_model()); }
  ~Abi() override { tensmith_instance_destroy(instance); }

  void use(const TensmithModel* model) {
    tensmith_instance_destroy(instance);
    ASSERT_EQ(tensmith_instance_create(model, &instance, &error), TENSMITH_OK);
  }
  TensmithStatus call() {
    return tensmith_call(instance, 0, in.data(), 2, out.data(), 2, &context, &error);
  }
  std::string refusal() { return call() == TENSMITH_INVALID_ARGUMENT ? error.message : "accepted"; }
  int64_t total() {
    TensmithTensor view{};
    EXPECT_EQ(tensmith_state_read(instance, "total", &view, &error), TENSMITH_OK);
    return *static_cast<int64_t*>(view.data);
  }
  TensmithTensor floats(float* data, const int64_t* stride = nullptr) {
    return {data, TENSMITH_F32, 1, &n, stride};
  }

  TensmithInstance* instance = nullptr;
  TensmithError error{};
  TensmithContext context{sizeof context};
  int64_t n = 3;
  std::array<float, 8> x = {1, 2, 3, 4, 5, 6, 7, 8};
  std::array<int64_t, 3> count = {10, 20, 30};
  std::array<TensmithTensor, 2> in = {floats(x.data()), {count.data(), TENSMITH_I64, 1, &two}};
  std::array<TensmithTensor, 2> out{};
};

TEST_F(Abi, DescribesTheModel) {
  const TensmithModel* model = tensmith_model();
  EXPECT_STREQ(tensmith_input(model, 0, 0)->name, "x");
  EXPECT_EQ(tensmith_input(model, 0, 2), nullptr);
  EXPECT_EQ(tensmith_input(model, 1, 0), nullptr);
  EXPECT_STREQ(tensmith_output(model, 0, 1)->name, "scaled");
  EXPECT_STREQ(tensmith_state(model, 0)->name, "total");
  EXPECT_STREQ(tensmith_parameter(model, 1)->name, "b");
  EXPECT_EQ(tensmith_parameter(model, 2), nullptr);
  EXPECT_EQ(tensmith_parameter(model, -1), nullptr);
}

TEST_F(Abi, ReusesItsOutputs) {
  ASSERT_EQ(call(), TENSMITH_OK);
  void* first = out[0].data;
  n = 2;
  ASSERT_EQ(call(), TENSMITH_OK);
  EXPECT_EQ(out[0].data, first);
  EXPECT_THAT(values(out[1]), ElementsAre(6, 12));
  in[0].data = nullptr;
  n = 0;
  ASSERT_EQ(call(), TENSMITH_OK);
  EXPECT_THAT(values(out[0]), ElementsAre());
}

TEST_F(Abi, TakesAnOutputAsTheNextInput) {
  for (int round = 0; round < 3; ++round) {
    ASSERT_EQ(call(), TENSMITH_OK);
    in[0] = out[0];
  }
  EXPECT_THAT(values(out[0]), ElementsAre(3, 2, 1));
  EXPECT_THAT(values(out[1]), ElementsAre(6, 12, 18));
}

TEST_F(Abi, HonoursStrides) {
  int64_t backwards = -2;
  std::array<float, 5> result{};
  in[0] = floats(&x[4], &backwards);
  in[1].strides = &two;
  out[0] = floats(result.data(), &two);
  ASSERT_EQ(call(), TENSMITH_OK);
  EXPECT_THAT(result, ElementsAre(1, 0, 3, 0, 5));
  EXPECT_THAT(count, ElementsAre(11, 20, 31));
}

TEST_F(Abi, LetsAnOutputOverlapAnInput) {
  out[0] = floats(x.data());
  ASSERT_EQ(call(), TENSMITH_OK);
  EXPECT_THAT(values(out[0]), ElementsAre(3, 2, 1));
  EXPECT_THAT(values(out[1]), ElementsAre(6, 12, 18));
}

TEST_F(Abi, RefusesOverlappingWrites) {
  out = {floats(&x[3]), floats(&x[5])};
  EXPECT_EQ(refusal(), "output 'scaled' overlaps output 'reversed'");
  out = {};
  int64_t zero = 0;
  in[1].strides = &zero;
  EXPECT_THAT(refusal(), HasSubstr("must not overlap itself"));
  in[1].strides = nullptr;
  in[0].data = count.data();
  EXPECT_THAT(refusal(), HasSubstr("must not overlap input 'x'"));
}

TEST_F(Abi, RefusesBadTensors) {
  auto with = [&](auto change) {
    in[0] = floats(x.data());
    change(in[0]);
    return refusal();
  };
  EXPECT_EQ(with([](auto& t) { t.dtype = TENSMITH_F64; }),
            "input 'x' has the wrong dtype: expected f32[n], got f64[3]; convert it to float32");
  EXPECT_THAT(with([](auto& t) { t.rank = 0; }), HasSubstr("wrong rank"));
  EXPECT_THAT(with([](auto& t) { t.sizes = &dynamic; }), HasSubstr("impossible sizes"));
  EXPECT_THAT(with([](auto& t) { t.sizes = nullptr; }), HasSubstr("null pointer"));
  EXPECT_THAT(with([](auto& t) { t.data = nullptr; }), HasSubstr("null pointer"));
  EXPECT_THAT(with([](auto& t) { t.data = static_cast<char*>(t.data) + 1; }), HasSubstr("aligned"));
  EXPECT_THAT(with([](auto& t) { t.device = 2; }), HasSubstr("on the CPU"));
  out[0] = {&x[4], TENSMITH_F32, 1, &two};
  EXPECT_EQ(with([](auto&) {}),
            "output 'reversed' has the wrong size: expected f32[3], got f32[2]");
  EXPECT_EQ(tensmith_call(instance, 0, in.data(), 1, out.data(), 2, nullptr, nullptr),
            TENSMITH_INVALID_ARGUMENT);
  EXPECT_EQ(total(), 0);
}

TEST_F(Abi, ReturnsTheAllocatorsMemoryAfterAFailure) {
  int live = 0;
  TensmithAllocator allocator = {sizeof allocator, &live,
                                 [](void* self, size_t bytes, size_t) {
                                   ++*static_cast<int*>(self);
                                   return std::malloc(bytes);
                                 },
                                 [](void* self, void* data) {
                                   --*static_cast<int*>(self);
                                   std::free(data);
                                 }};
  context.allocator = &allocator;
  ASSERT_EQ(call(), TENSMITH_OK);
  n = 7;
  EXPECT_EQ(call(), TENSMITH_CHECK_FAILED);
  EXPECT_STREQ(error.message, "n is 7");
  EXPECT_EQ(live, 2);
  for (const TensmithTensor& output : out) std::free(output.data);
}

TEST_F(Abi, ChecksTheCallersWorkspace) {
  alignas(64) std::array<char, 128> workspace{};
  context.workspace = workspace.data();
  context.workspace_bytes = workspace.size();
  EXPECT_THAT(refusal(), HasSubstr("needs a workspace of 192 bytes"));
  EXPECT_EQ(tensmith_workspace_needed(instance), 192);
  n = 2;
  EXPECT_EQ(call(), TENSMITH_OK);
}

TEST_F(Abi, APollStopsACallUntilItWrites) {
  int patience = 0;
  TensmithPoll poll = {sizeof poll, &patience,
                       [](void* self) { return (*static_cast<int*>(self))-- <= 0 ? 1 : 0; }};
  context.poll = &poll;
  EXPECT_EQ(call(), TENSMITH_INTERRUPTED);
  EXPECT_STREQ(error.message, "the call was interrupted");
  EXPECT_EQ(total(), 0);
  patience = 1;
  EXPECT_EQ(call(), TENSMITH_OK);
  EXPECT_THAT(count, ElementsAre(11, 21, 30));
  poll.should_stop = nullptr;
  EXPECT_THAT(refusal(), HasSubstr("poll needs"));
  context.size = offsetof(TensmithContext, poll);  // as an older program has it
  EXPECT_EQ(call(), TENSMITH_OK);
}

TEST_F(Abi, KeepsState) {
  int64_t start = 100;
  TensmithTensor value = {&start, TENSMITH_I64};
  ASSERT_EQ(tensmith_state_write(instance, "total", &value, &error), TENSMITH_OK);
  ASSERT_EQ(call(), TENSMITH_OK);
  EXPECT_EQ(total(), 103);
  tensmith_state_reset(instance);
  EXPECT_EQ(total(), 0);
  EXPECT_EQ(tensmith_state_write(instance, "sum", &value, &error), TENSMITH_INVALID_ARGUMENT);
}

TEST_F(Abi, DerivesModels) {
  std::array names = {"a", "b"};
  std::array<TensmithTensor, 2> given = {{{&x[4], TENSMITH_F32}, {&x[1], TENSMITH_F32}}};
  const TensmithModel* first = nullptr;
  EXPECT_EQ(tensmith_model_derive(tensmith_model(), names.data(), given.data(), 1, nullptr, &first,
                                  &error),
            TENSMITH_INVALID_ARGUMENT);
  EXPECT_THAT(error.message, HasSubstr("also supply 'b'"));
  ASSERT_EQ(tensmith_model_derive(tensmith_model(), names.data(), given.data(), 2, nullptr, &first,
                                  &error),
            TENSMITH_OK);

  const TensmithModel* second = nullptr;
  given[1].data = &x[7];
  ASSERT_EQ(tensmith_model_derive(first, &names[1], &given[1], 1, nullptr, &second, &error),
            TENSMITH_OK);
  n = 1;
  for (auto [model, scale] : {std::pair{first, 10}, {second, 40}, {tensmith_model(), 6}}) {
    use(model);
    tensmith_model_release(model);
    ASSERT_EQ(call(), TENSMITH_OK);
    EXPECT_THAT(values(out[1]), ElementsAre(scale));
  }
}

TEST_F(Abi, ASwitchLeavesTheCallInFlightAndTheStateAlone) {
  const char* name = "b";
  const TensmithTensor value = {&x[4], TENSMITH_F32};
  const TensmithModel* derived = nullptr;
  ASSERT_EQ(tensmith_model_derive(tensmith_model(), &name, &value, 1, nullptr, &derived, &error),
            TENSMITH_OK);
  n = 1;
  ASSERT_EQ(tensmith_instance_switch(instance, derived, &error), TENSMITH_OK);
  tensmith_model_release(derived);

  // The poll comes before the call reads its weight.
  const TensmithPoll poll = {sizeof poll, instance, [](void* self) {
                               return tensmith_instance_switch(static_cast<TensmithInstance*>(self),
                                                               tensmith_model(), nullptr);
                             }};
  context.poll = &poll;
  for (const int scale : {10, 6}) {
    ASSERT_EQ(call(), TENSMITH_OK);
    EXPECT_THAT(values(out[1]), ElementsAre(scale));
  }
  EXPECT_EQ(total(), 2);
  EXPECT_EQ(tensmith_instance_switch(instance, nullptr, &error), TENSMITH_INVALID_ARGUMENT);
}

TEST_F(Abi, ALibraryFromBeforeSwitchingSaysSo) {
  const TensmithApi old = {.version = 5};
  const TensmithModel model = {&old};
  TensmithInstance old_instance = {&old};
  EXPECT_EQ(tensmith_instance_switch(&old_instance, &model, nullptr), TENSMITH_INVALID_ARGUMENT);
  ASSERT_EQ(tensmith_model_derive_from_files(&model, nullptr, nullptr, nullptr, &error),
            TENSMITH_INVALID_ARGUMENT);
  EXPECT_THAT(error.message, HasSubstr("compile the model again"));
}

#ifdef __x86_64__
TEST(CpuFeatures, AgreeWithTheCompilersOwnProbe) {
  auto runs = [](const char* list) { return check_cpu_features(list, nullptr) == TENSMITH_OK; };
  EXPECT_EQ(runs("x86-64-v3"), __builtin_cpu_supports("avx2") != 0);
  EXPECT_EQ(runs("x86-64-v2,x86-64-v4"), __builtin_cpu_supports("avx512vl") != 0);
  EXPECT_EQ(runs("x86-64-v2,avx512fp16"), __builtin_cpu_supports("avx512fp16") != 0);
}
#endif

}  // namespace
}  // namespace tensmith::runtime
