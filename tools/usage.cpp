#include "tools/usage.h"

#include <absl/strings/str_join.h>

#include "ir/error.h"
#include "ir/suggestion.h"

namespace tensmith::tools {
namespace {

std::string describe_unknown_flag(const CLI::App& app, const CLI::App& command,
                                  const std::string& flag) {
  std::vector<std::string> owners = subcommand_names(app);
  std::erase_if(owners, [&](const std::string& name) {
    return app.get_subcommand(name)->get_option_no_throw(flag) == nullptr;
  });
  return concat("unknown flag '", flag, "'", did_you_mean(flag, flag_names(command)),
                owners.empty() ? "" : "; it belongs to " + absl::StrJoin(owners, ", "));
}

}  // namespace

std::vector<std::string> subcommand_names(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty()) names.push_back(command->get_name());
  }
  return names;
}

std::vector<std::string> flag_names(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::Option* flag : app.get_options(&CLI::Option::nonpositional)) {
    if (!flag->get_group().empty()) names.push_back(flag->get_name());
  }
  return names;
}

CLI::Validator known_to(const std::function<void(const std::string&)>& lookup) {
  const auto check = [=](const std::string& name) -> std::string {
    try {
      lookup(name);
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  };
  return {check, ""};
}

std::string describe_mistake(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  const std::vector<std::string> before = app.remaining();
  if (chosen.empty() && !before.empty() && !before.front().starts_with('-')) {
    const std::vector<std::string> names = subcommand_names(app);
    return concat("unknown subcommand '", before.front(), "'", did_you_mean(before.front(), names),
                  "; the subcommands are ", absl::StrJoin(names, ", "));
  }
  for (const CLI::App* command : {&app, chosen.empty() ? &app : chosen.front()}) {
    for (const std::string& word : command->remaining()) {
      const bool is_flag = word.starts_with('-') && word.find_first_not_of('-') != word.npos;
      if (is_flag) return describe_unknown_flag(app, *command, word.substr(0, word.find('=')));
    }
  }
  return error.what();
}

}  // namespace tensmith::tools
