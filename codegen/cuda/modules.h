// Compiles CUDA functions in batches, each of which becomes a module for the driver.
#pragma once

#include <functional>
#include <span>

#include "codegen/cuda/nvrtc.h"

namespace tensmith::cuda {

struct ModuleOptions {
  std::function<void(size_t done, size_t total)> progress;
  // Receives each module's "cu" and "ptx" texts. Both run on the calling thread.
  std::function<void(const std::string& file_name, const std::string& text)> dump;
};

// Each text holds whole functions, and may use the prelude. Uses all cores; the modules do not
// depend on their number.
std::vector<DeviceCode> compile_modules(std::span<const std::string> texts, const Target& target,
                                        const ModuleOptions& options = {});

}  // namespace tensmith::cuda
