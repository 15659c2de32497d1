#include "compiler/linking/embedded.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/system/embedded_file.h"

// The build defines the paths. An archive is empty when the C library's headers were missing.
TENSMITH_EMBED(tensmith_runtime_x86_64, TENSMITH_RUNTIME_X86_64);
TENSMITH_EMBED(tensmith_runtime_avx2, TENSMITH_RUNTIME_AVX2);
TENSMITH_EMBED(tensmith_runtime_aarch64, TENSMITH_RUNTIME_AARCH64);
TENSMITH_EMBED(tensmith_abi_header, TENSMITH_ABI_HEADER);

namespace tensmith {

std::vector<std::string_view> embedded_runtime(const Target& target,
                                               std::span<const std::string> objects) {
  const bool is_x86 = target.architecture == Target::Architecture::x86_64;
  const std::string_view archive =
      is_x86 ? std::string_view(tensmith_runtime_x86_64_begin, tensmith_runtime_x86_64_end)
             : std::string_view(tensmith_runtime_aarch64_begin, tensmith_runtime_aarch64_end);
  if (archive.empty()) {
    fail("this build of tensmith cannot compile for ", target.name,
         ": build it again with clang and the package libc6-dev-", is_x86 ? "amd64" : "arm64",
         "-cross installed");
  }
  const auto names_matrix_routine = [](std::string_view file) {
    return file.find("tensmith_routine_matrix_") != std::string_view::npos;
  };
  if (std::ranges::any_of(objects, names_matrix_routine) && !names_matrix_routine(archive)) {
    fail("this build of tensmith cannot compile matrix factorizations for ", target.name,
         ": build it again with the package libstdc++-12-dev-", is_x86 ? "amd64" : "arm64",
         "-cross installed");
  }
  const std::string_view faster(tensmith_runtime_avx2_begin, tensmith_runtime_avx2_end);
  if (is_x86 && target.vector_bytes >= 32 && !faster.empty()) return {faster, archive};
  return {archive};
}

std::string_view embedded_abi_header() {
  return {tensmith_abi_header_begin, tensmith_abi_header_end};
}

}  // namespace tensmith
