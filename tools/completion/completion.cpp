#include "tools/completion/completion.h"

#include <absl/strings/ascii.h>

#include <cstdlib>
#include <iostream>
#include <map>
#include <set>

#include "ir/suggestion.h"
#include "ir/system/embedded_file.h"
#include "tools/completion/values.h"
#include "tools/usage.h"

// The build defines the folder.
TENSMITH_EMBED(tensmith_bash, TENSMITH_COMPLETION_FOLDER "/tensmith.bash");
TENSMITH_EMBED(tensmith_zsh, TENSMITH_COMPLETION_FOLDER "/tensmith.zsh");
TENSMITH_EMBED(tensmith_fish, TENSMITH_COMPLETION_FOLDER "/tensmith.fish");

namespace tensmith::tools {
namespace {

using Words = std::vector<std::string>;

const std::map<std::string, std::string_view>& scripts() {
  static const std::map<std::string, std::string_view> by_shell = {
      {"bash", {tensmith_bash_begin, tensmith_bash_end}},
      {"zsh", {tensmith_zsh_begin, tensmith_zsh_end}},
      {"fish", {tensmith_fish_begin, tensmith_fish_end}}};
  return by_shell;
}

// Removes quotes and backslashes as a shell does. The last word is the one being typed, and may be
// empty.
Words split_line(std::string_view line) {
  Words words(1);
  bool is_begun = false;
  char quote = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    if (quote == 0 && absl::ascii_isspace(c)) {
      if (std::exchange(is_begun, false)) words.emplace_back();
      continue;
    }
    is_begun = true;
    if (c == '\\' && quote != '\'') {
      if (++i < line.size()) words.back() += line[i];
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  return words;
}

std::string with_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

const CLI::Option* flag_with_values(const CLI::App& command, const std::string& name) {
  const CLI::Option* flag = command.get_option_no_throw(name);
  return flag != nullptr && flag->get_items_expected_max() > 0 ? flag : nullptr;
}

Candidates complete_value(const CLI::Option& option, const std::string& typed,
                          const std::string& source) {
  const std::string form = option.get_type_name();
  return candidates_for({option.get_name(), form.substr(0, form.find(':')), typed, source});
}

// The words follow the subcommand's name.
Candidates complete_arguments(const CLI::App& command, const Words& words,
                              const std::string& typed) {
  std::string source;
  const CLI::Option* open_flag = nullptr;  // which takes the next word
  for (const std::string& word : words) {
    if (word.starts_with('-')) {
      open_flag = flag_with_values(command, word);
    } else if (open_flag == nullptr) {
      source = with_home(word);
    } else if (!open_flag->get_allow_extra_args()) {
      open_flag = nullptr;
    }
  }

  if (!typed.starts_with('-')) {
    if (open_flag != nullptr) return complete_value(*open_flag, typed, source);
    const auto arguments = command.get_options(&CLI::Option::get_positional);
    if (source.empty() && !arguments.empty()) return complete_value(*arguments[0], typed, source);
  }
  const size_t equals = typed.find('=');
  const CLI::Option* flag = flag_with_values(command, typed.substr(0, equals));
  if (equals == std::string::npos || flag == nullptr) return {.words = flag_names(command)};
  Candidates candidates = complete_value(*flag, typed.substr(equals + 1), source);
  for (std::string& word : candidates.words) word.insert(0, typed, 0, equals + 1);
  return candidates;
}

Candidates complete(const CLI::App& app, const Words& words) {
  const std::string& typed = words.back();
  if (words.size() <= 2) {
    return {.words = typed.starts_with('-') ? flag_names(app) : subcommand_names(app)};
  }
  Candidates candidates;
  if (words[1] == "completion" && words.size() == 3 && !typed.starts_with('-')) {
    for (const auto& [shell, script] : scripts()) candidates.words.push_back(shell);
  } else if (std::ranges::count(subcommand_names(app), words[1]) > 0) {
    candidates = complete_arguments(*app.get_subcommand(words[1]),
                                    {words.begin() + 2, words.end() - 1}, typed);
  }
  return candidates;
}

// A line each: the kind of the candidates, what is typed of the word, and the words that start so.
void print_candidates(const CLI::App& app, const std::string& line) {
  const Words words = split_line(line);
  const Candidates candidates = complete(app, words);
  constexpr const char* kKinds[] = {"words", "files", "folders"};
  std::cout << kKinds[static_cast<size_t>(candidates.kind)] << '\n' << words.back() << '\n';
  for (const std::string& word : std::set(candidates.words.begin(), candidates.words.end())) {
    const bool is_printable = std::ranges::none_of(word, absl::ascii_iscntrl);
    if (is_printable && word.starts_with(words.back())) std::cout << word << '\n';
  }
}

}  // namespace

void add_completion(CLI::App& app) {
  app.add_subcommand("completion", "Print a script that completes these commands in a shell")
      ->footer("Example, for ~/.bashrc:\n  source <(tensmith completion bash)")
      ->add_option_function<std::string>(
          "SHELL", [](const std::string& shell) { std::cout << scripts().at(shell); },
          "bash, zsh or fish")
      ->type_name("")
      ->required()
      ->check(known_to([](const std::string& shell) {
        std::vector<std::string_view> shells;
        for (const auto& entry : scripts()) shells.push_back(entry.first);
        require_choice("shell", shell, shells);
      }));
  app.add_subcommand("__complete")
      ->group("")
      ->add_option_function<std::string>(
          "LINE", [&app](const std::string& line) { print_candidates(app, line); });
}

}  // namespace tensmith::tools
