// `tensmith verify`, once its flags are parsed.
#pragma once

#include <optional>
#include <string>

#include "tools/commands.h"

namespace tensmith::tools {

struct VerifyCommand : CallOptions {
  std::string model;                   // if empty, only the checksums of a package are compared
  std::vector<std::string> operators;  // as for `compile`
  uint64_t seed = 0;
  int calls = 1;
  int top = 10;
  std::optional<double> tolerance;
  bool json = false;

  void run() const;
};

}  // namespace tensmith::tools
