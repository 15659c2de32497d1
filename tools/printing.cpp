#include "tools/printing.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <nlohmann/json.hpp>
#include <span>

#include "ir/error.h"

namespace tensmith::tools {

void print(const Json& json) {
  std::cout << json.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

void print(const Table& rows, const std::string& indent) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line = indent;
    for (size_t i = 0; i < row.size(); ++i) {
      line.append(row[i]).append(widths[i] + 2 - row[i].size(), ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    std::cout << line << '\n';
  }
}

std::string describe_bytes(int64_t bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB"};
  constexpr int kStep = 1024;
  if (bytes < kStep) return concat(bytes, " bytes");
  double amount = static_cast<double>(bytes) / kStep;
  size_t unit = 0;
  for (; amount >= kStep && unit + 1 < kUnits.size(); ++unit) amount /= kStep;
  return absl::StrFormat("%.1f %s", amount, kUnits[unit]);
}

std::string describe_time(double milliseconds) {
  return milliseconds < 1 ? absl::StrFormat("%.2f us", 1e3 * milliseconds)
                          : absl::StrFormat("%.3f ms", milliseconds);
}

std::string describe_nodes(const std::vector<std::string>& nodes) {
  constexpr size_t kShown = 3;
  if (nodes.size() <= kShown) return absl::StrJoin(nodes, ", ");
  return concat(absl::StrJoin(std::span(nodes).first(kShown), ", "), ", and ",
                nodes.size() - kShown, " more");
}

std::string for_a_shell(const std::string& word) {
  const bool is_plain = std::ranges::all_of(word, [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-./,:=+").find(c) != std::string_view::npos;
  });
  return is_plain ? word : concat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

}  // namespace tensmith::tools
