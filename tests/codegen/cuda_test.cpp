// NVRTC must accept the CUDA source of every loop kernel. Nothing here runs on a GPU.
#include <absl/cleanup/cleanup.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "codegen/cuda/kernels.h"
#include "codegen/cuda/nvrtc.h"
#include "codegen/elementwise_graphs.h"
#include "codegen/lowering.h"
#include "codegen/random_case.h"
#include "ir/error.h"
#include "seeds.h"

namespace tensmith::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;

std::vector<Kernel> kernels_of(const Graph& graph) {
  return lower(graph, find_target("cuda:sm_80"), true).kernels;
}

void expect_compiles(std::vector<Kernel> kernels, const char* target) {
  std::erase_if(kernels, [](const Kernel& kernel) { return !cuda::is_supported(kernel); });
  std::vector<std::string> names(kernels.size());
  for (size_t i = 0; i < names.size(); ++i) names[i] = concat("kernel_", i);
  const cuda::Source source = cuda::emit_source(kernels, names);
  ASSERT_EQ(source.interfaces.size(), kernels.size());
  const cuda::DeviceCode code = cuda::compile_source(source.text, find_target(target));
  EXPECT_THAT(code.cubin, StartsWith("\177ELF"));
  for (const std::string& name : names) {
    EXPECT_NE(code.ptx.find(concat(".entry ", name, "(")), std::string::npos) << name;
  }
}

TEST(Cuda, CompilesTheLoopKernelsOfRandomGraphs) {
  for (uint64_t seed : seeds(8)) {
    SCOPED_TRACE(concat("TENSMITH_SEED=", seed));
    expect_compiles(kernels_of(make_random_case(seed, 100'000).graph),
                    seed % 2 == 0 ? "cuda:sm_80" : "cuda:sm_90");
  }
}

TEST(Cuda, CompilesEveryElementwisePrimitiveOnEachKindOfType) {
  for (DType dtype : {DType::boolean, DType::i8, DType::f16}) {
    SCOPED_TRACE(to_string(dtype));
    expect_compiles(kernels_of(elementwise_graph(dtype)), "cuda:sm_80");
  }
}

TEST(Cuda, RefusesAMatrixProductByName) {
  Graph graph;
  const Value x = graph.add_input({"x"}, {DType::f32, {8, 8}});
  graph.add_output({"y"}, prims::matmul(x, x));
  const std::vector<std::string> names = {"square"};
  EXPECT_THAT([&] { cuda::emit_source(kernels_of(graph), names); },
              ThrowsMessage<Error>(HasSubstr("as in kernel 'square', are not supported")));
}

TEST(Cuda, ReportsWhatNvrtcRejects) {
  EXPECT_THAT([] { cuda::compile_source("int x = missing;", find_target("cuda:sm_80")); },
              ThrowsMessage<Error>(HasSubstr("\"missing\" is undefined")));
}

TEST(Cuda, NamesTheSettingWhenTheLibraryIsMissing) {
  const char* given = std::getenv("TENSMITH_NVRTC");
  const std::string saved = given == nullptr ? "" : given;
  const absl::Cleanup restore = [&] { setenv("TENSMITH_NVRTC", saved.c_str(), 1); };
  setenv("TENSMITH_NVRTC", (::testing::TempDir() + "absent/libnvrtc.so").c_str(), 1);
  EXPECT_THAT([] { cuda::compile_source("", find_target("cuda:sm_80")); },
              ThrowsMessage<Error>(HasSubstr("cannot load NVRTC from TENSMITH_NVRTC")));
}

}  // namespace
}  // namespace tensmith::testing
