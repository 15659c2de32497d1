// `tensmith profile`, once its flags are parsed.
#pragma once

#include <optional>
#include <string>

#include "tools/commands.h"

namespace tensmith::tools {

struct ProfileCommand : MeasureOptions {
  std::optional<std::string> trace;
  std::optional<std::string> html;

  void run() const;
};

}  // namespace tensmith::tools
