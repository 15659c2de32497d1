#include "codegen/cuda/prelude.h"

#include "ir/system/embedded_file.h"

// The build defines the path.
TENSMITH_EMBED(tensmith_cuda_prelude, TENSMITH_CUDA_PRELUDE);

namespace tensmith::cuda {

std::string_view prelude() { return {tensmith_cuda_prelude_begin, tensmith_cuda_prelude_end}; }

}  // namespace tensmith::cuda
