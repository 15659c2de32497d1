// Compiles CUDA C++ and runs its functions on the machine, for the machine's own tests.
#pragma once

#include <gmock/gmock.h>

#include <cstring>
#include <string>
#include <vector>

#include "codegen/cuda/nvrtc.h"
#include "codegen/cuda/prelude.h"
#include "cuda/machine/machine.h"

namespace tensmith::stand_in {

class TestGpu {
 public:
  // In the source, KERNEL starts an entry function.
  explicit TestGpu(const std::string& source) {
    const std::string head = "\n#define KERNEL extern \"C\" __global__ void\n";
    const std::string text = std::string(cuda::prelude()) + head + source;
    module_ = load_module(cuda::compile_source(text, find_target("cuda:sm_80")).ptx, memory_);
  }

  const Entry& entry(const std::string& name) const {
    for (const Entry& entry : module_.entries) {
      if (entry.name == name) return entry;
    }
    throw std::invalid_argument(name);
  }

  // A vector goes to the GPU and comes back. Any other argument is a parameter itself.
  template <class... Arguments>
  Counts launch(const std::string& name, LaunchShape shape, Arguments&&... arguments) {
    Counts counts;
    const auto with_parameters = [&](const auto&... parameters) {
      const std::vector<const void*> places{&parameters...};
      run(entry(name), shape, places, memory_, ++seed_, &counts);
      (download(parameters, arguments), ...);
    };
    with_parameters(upload(arguments)...);
    return counts;
  }

 private:
  template <class T>
  T upload(T value) {
    return value;
  }
  template <class T>
  uint64_t upload(const std::vector<T>& values) {
    const uint64_t address = memory_.allocate(values.size() * sizeof(T));
    std::memcpy(memory_.find(address, 1), values.data(), values.size() * sizeof(T));
    return address;
  }
  template <class T>
  void download(T, T) {}
  template <class T>
  void download(uint64_t address, std::vector<T>& values) {
    std::memcpy(values.data(), memory_.find(address, 1), values.size() * sizeof(T));
  }

  AddressSpace memory_;
  Module module_;
  uint64_t seed_ = 0;
};

}  // namespace tensmith::stand_in
