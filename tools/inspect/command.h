// `tensmith inspect`, once its flags are parsed.
#pragma once

#include <optional>
#include <string>

#include "tools/commands.h"

namespace tensmith::tools {

struct InspectCommand : ArtifactOptions {
  bool json = false;
  std::optional<std::string> html;     // the page's path; empty for the standard output
  std::optional<std::string> profile;  // a file from `tensmith profile --json`

  void run() const;
};

}  // namespace tensmith::tools
