// A profile that `profile --json` has printed, read back for the library that it was taken of.
#pragma once

#include <string>

#include "compiler/artifact.h"
#include "tools/printing.h"

namespace tensmith::tools {

// Ties a profile to a library. Other weights leave it as it is.
std::string report_checksum(const Artifact& artifact);

// An Error unless the file holds a profile.
Json read_profile(const std::string& path);

// An Error unless the profile, which was read from `path`, is of this library.
void check_profile_is_of(const Artifact& artifact, const Json& profile, const std::string& path);

}  // namespace tensmith::tools
