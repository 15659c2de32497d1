// What the compiler says when NVRTC is missing, or refuses the source.
#include "codegen/cuda/nvrtc.h"

#include <absl/cleanup/cleanup.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ir/error.h"

namespace tensmith::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Nvrtc, ReportsWhatItRejects) {
  EXPECT_THAT([] { cuda::compile_source("int x = missing;", find_target("cuda:sm_80")); },
              ThrowsMessage<Error>(HasSubstr("\"missing\" is undefined")));
}

TEST(Nvrtc, TheSettingIsNamedWhenTheLibraryIsMissing) {
  const char* given = std::getenv("TENSMITH_NVRTC");
  const std::string saved = given == nullptr ? "" : given;
  const absl::Cleanup restore = [&] { setenv("TENSMITH_NVRTC", saved.c_str(), 1); };
  setenv("TENSMITH_NVRTC", (::testing::TempDir() + "absent/libnvrtc.so").c_str(), 1);
  EXPECT_THAT([] { cuda::compile_source("", find_target("cuda:sm_80")); },
              ThrowsMessage<Error>(HasSubstr("cannot load NVRTC from TENSMITH_NVRTC")));
}

}  // namespace
}  // namespace tensmith::testing
