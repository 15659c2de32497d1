// The kernels that the runtime launches by itself, which every library for a GPU holds.
#pragma once

#include <array>
#include <string_view>

namespace tensmith::cuda {

struct ServiceKernel {
  const char* name;
  int threads;
};

// In the order of `runtime::cuda::Service`.
inline constexpr std::array kServiceKernels = {
    ServiceKernel{"tensmith_copy", 256}, ServiceKernel{"tensmith_copy_strided", 256},
    ServiceKernel{"tensmith_copy_runs", 256}, ServiceKernel{"tensmith_store", 1}};

// Follows the prelude.
std::string_view service_kernel_text();

}  // namespace tensmith::cuda
