// The page of `inspect --html`: one file, with the scripts of page/ and the data that they show.
#pragma once

#include <string>

#include "compiler/artifact.h"
#include "tools/printing.h"

namespace tensmith::tools {

// `profile` is as `profile --json` prints it, or null. What the library lacks, or holds in a
// damaged form, is left out, and the page says so. None of the library's code runs.
std::string make_page(const Artifact& artifact, const std::string& path, const Json& profile);

}  // namespace tensmith::tools
