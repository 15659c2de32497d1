// Keeps a command's output from taking the place of a file that the command reads.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "ir/error.h"

namespace tensmith::tools {

// `what` names the output that `flag` asks for.
inline void check_spares(std::span<const std::string> files, const std::string& output,
                         std::string_view what, std::string_view flag) {
  namespace fs = std::filesystem;
  for (const std::string& file : files) {
    std::error_code missing;
    if (fs::equivalent(output, file, missing) ||
        fs::absolute(output, missing).lexically_normal() ==
            fs::absolute(file, missing).lexically_normal()) {
      fail(what, " would overwrite '", file, "'; choose another file for ", flag);
    }
  }
}

}  // namespace tensmith::tools
