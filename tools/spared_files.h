// Keeps a command's output from taking the place of a file that the command reads.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/error.h"

namespace tensmith::tools {

// The model or library, and every path that a value of --input may name.
inline std::vector<std::string> files_read(const std::string& model,
                                           std::span<const std::string> inputs) {
  std::vector<std::string> files = {model};
  for (const std::string& input : inputs) {
    files.push_back(input);
    // Any '=' may be the one that ends the name.
    for (size_t at = input.find('='); at != std::string::npos; at = input.find('=', at + 1)) {
      files.push_back(input.substr(at + 1));
    }
  }
  return files;
}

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
