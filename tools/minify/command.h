// `tensmith minify`, once its flags are parsed.
#pragma once

#include <string>

#include "tools/verify/trial.h"

namespace tensmith::tools {

struct MinifyCommand : TrialOptions {
  std::string output;
  double timeout = 60;  // of one trial, in seconds

  void run() const;
};

}  // namespace tensmith::tools
