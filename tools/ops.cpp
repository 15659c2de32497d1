// `tensmith ops`: the supported operators, by namespace.
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "frontend/import.h"
#include "tools/commands.h"
#include "tools/printing.h"

namespace tensmith::tools {
namespace {

using Overloads = std::vector<std::string>;
using Names = std::map<std::string, Overloads>;

std::map<std::string, Names> operators_by_namespace() {
  std::map<std::string, Names> spaces;
  for (const std::string& target : supported_operators()) {
    // An ONNX operator has no overloads, and its domain may hold dots.
    if (const size_t dot = target.rfind('.'); target.starts_with("onnx.")) {
      spaces[target.substr(0, dot)].try_emplace(target.substr(dot + 1));
      continue;
    }
    const std::vector<std::string> parts = absl::StrSplit(target, absl::MaxSplits('.', 2));
    Overloads& overloads = spaces[parts[0]][parts[1]];
    if (parts.size() > 2) overloads.push_back(parts[2]);
  }
  return spaces;
}

void print_page(const std::map<std::string, Names>& spaces) {
  constexpr size_t kWidth = 100;
  std::cout
      << "# Operator coverage\n\n"
         "`tensmith ops --markdown` writes this page, and `tensmith ops` lists the overloads too.\n"
         "[PyTorch models](pytorch.md) and [ONNX models](onnx.md) give the limits.\n";
  for (const auto& [space, names] : spaces) {
    std::cout << "\n## " << space << " (" << names.size() << ")\n\n```\n";
    std::string line;
    for (const auto& [name, overloads] : names) {
      if (line.size() + name.size() >= kWidth) std::cout << std::exchange(line, "") << '\n';
      line += (line.empty() ? "" : " ") + name;
    }
    std::cout << line << "\n```\n";
  }
}

}  // namespace

void OpsCommand::run() const {
  const std::map<std::string, Names> spaces = operators_by_namespace();
  if (json) return print(Json(spaces));
  if (markdown) return print_page(spaces);
  Table rows;
  for (const auto& [space, names] : spaces) {
    for (const auto& [name, overloads] : names) {
      rows.push_back({absl::StrJoin({space, name}, "."), absl::StrJoin(overloads, ", ")});
    }
  }
  print(rows);
}

}  // namespace tensmith::tools
