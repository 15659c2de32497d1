// What host code and the report need to know of a program's code for a GPU. runtime/cuda/
// device_code.h is the contract.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/expr.h"

namespace tensmith::cpu {

struct DeviceProgram {
  struct Module {
    std::string cubin;
    std::string ptx;
  };

  struct Function {
    std::string name;
    int64_t threads = 0;
    int64_t shared_bytes = 0;
    int64_t module = 0;
    int64_t registers = 0;
    int64_t spill_bytes = 0;
  };

  struct Plan {
    std::string name;
    bool on_host = false;
    bool has_scratch = false;  // the last buffer of each launch
    int64_t first_function = 0;
    int64_t own_functions = 0;
    int64_t blas_functions = -1;
    Exprs sizes;  // what follows the arguments, in terms of the kernel's symbols
  };

  int64_t capability = 0;
  int64_t toolkit = 0;
  std::vector<Module> modules;
  std::vector<Function> functions;  // the services first
  std::vector<Plan> plans;          // by kernel; empty for one that no entry point launches
};

}  // namespace tensmith::cpu
