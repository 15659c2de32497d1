// What the processor that runs the compiler can do.
#pragma once

#include <string>
#include <string_view>

namespace tensmith {

struct HostProcessor {
  std::string target;  // the widest that it runs, without extensions
  std::string tune = "generic";
  // On some processors, products of bf16 are slower than those of float32.
  bool has_fast_bf16 = false;
};

HostProcessor host_processor();

// Of those in `Target::features`. The target that the feature extends is not checked.
bool host_has_feature(std::string_view feature);

}  // namespace tensmith
