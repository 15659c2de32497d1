// Shell completion. Each shell's script hands the line to `tensmith __complete`, so the flags are
// stated once and a model's own names complete too.
#pragma once

#include <CLI/CLI.hpp>

namespace tensmith::tools {

// Adds `completion`, which prints a script, and the hidden subcommand that the scripts call.
void add_completion(CLI::App& app);

}  // namespace tensmith::tools
