// Mistakes in a command line, and what was probably meant.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>
#include <vector>

namespace tensmith::tools {

// Of those that the help shows.
std::vector<std::string> subcommand_names(const CLI::App& app);
std::vector<std::string> flag_names(const CLI::App& app);

// Makes a usage error of the Error with which `lookup` refuses a value.
CLI::Validator known_to(const std::function<void(const std::string&)>& lookup);

// A mistyped word comes first, since it is often why something else seems to be missing.
std::string describe_mistake(const CLI::App& app, const CLI::ParseError& error);

}  // namespace tensmith::tools
