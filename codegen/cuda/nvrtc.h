// Compiles CUDA C++ with NVRTC, which is opened on first use and needs no GPU.
#pragma once

#include <string>
#include <vector>

#include "ir/target.h"

namespace tensmith::cuda {

struct DeviceFunction {
  std::string name;
  int64_t registers = 0;    // of a thread
  int64_t spill_bytes = 0;  // stored to memory for lack of registers
};

struct DeviceCode {
  std::string cubin;  // for the target's processor
  std::string ptx;    // for later ones
  std::vector<DeviceFunction> functions;
};

// The library is the file that TENSMITH_NVRTC names, or else the one that the system's loader or
// the CUDA toolkit has. Its absence is a user's error; a source that it rejects is a compiler bug.
DeviceCode compile_source(const std::string& source, const Target& target);

}  // namespace tensmith::cuda
