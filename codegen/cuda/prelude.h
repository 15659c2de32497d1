// The device functions that generated kernels call: the files of device/, as one text.
#pragma once

#include <string_view>

namespace tensmith::cuda {

std::string_view prelude();

}  // namespace tensmith::cuda
