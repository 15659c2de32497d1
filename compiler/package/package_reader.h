// A .tsm package as the compiler's side sees it, through the loader's own code.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/artifact.h"
#include "compiler/file.h"

namespace tensmith {

// By its first bytes, so this holds for any zip archive.
bool is_package(const File& file);

// None of these runs code. Each checks all but the weights, and `name` is for messages.
PackageSummary summarize_package(std::string_view package, const std::string& name);
void check_package_weights(std::string_view package, const std::string& name);
// The library of a target, without its weights.
std::string_view packaged_code(std::string_view package, const std::string& name,
                               const std::string& target);
// The library as if it had been compiled by itself. This checks the weights too.
File unpack_library(std::string_view package, const std::string& name, const std::string& target);

// `target` is empty for the best that runs here.
Artifact::Loaded load_package(const File& package, const std::string& target);

}  // namespace tensmith
