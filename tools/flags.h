// The subcommands' flags and help.
#pragma once

#include <CLI/CLI.hpp>

namespace tensmith::tools {

// The chosen one runs at the end of parsing.
void add_subcommands(CLI::App& app);

}  // namespace tensmith::tools
