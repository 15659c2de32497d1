// `tensmith verify`, once its flags are parsed.
#pragma once

#include <optional>
#include <string>

#include "tools/verify/trial.h"

namespace tensmith::tools {

struct VerifyCommand : TrialOptions {
  // That of a library. Without it, `library` is a model, or a package whose checksums are compared.
  std::string model;
  int top = 10;
  std::optional<double> tolerance;

  void run() const;
};

}  // namespace tensmith::tools
