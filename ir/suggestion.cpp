#include "ir/suggestion.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <tuple>

#include "ir/error.h"

namespace tensmith {
namespace {

constexpr size_t kLongestName = 256;  // since comparing takes quadratic time
constexpr size_t kMostSlips = 3;
constexpr size_t kShortestPart = 3;
constexpr size_t kMostListed = 12;

// Without what people do not hear: case, the kind of a separator, and a flag's dashes.
std::string plain(std::string_view name) {
  std::string text(name.substr(std::min(name.find_first_not_of('-'), name.size())));
  std::ranges::replace(text, '-', '_');
  absl::AsciiStrToLower(&text);
  return text;
}

// A slip is a letter that is added, dropped, replaced, or swapped with the next.
size_t slips_between(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> last(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(last);
    last.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

// The less, the likelier: a name that was cut short, then few slips, then the right first letter.
using Distance = std::tuple<bool, size_t, bool>;

bool is_part(std::string_view part, std::string_view whole) {
  return part.size() >= kShortestPart && whole.find(part) != std::string_view::npos;
}

// Close names differ in at most a third of their letters, or one is a part of the other, as "ids"
// is of "input_ids".
std::optional<Distance> distance_if_close(std::string_view given, std::string_view name) {
  const size_t length = std::max(given.size(), name.size());
  if (length > kLongestName) return std::nullopt;
  const size_t slips = slips_between(given, name);
  if (!is_part(given, name) && !is_part(name, given) && slips > std::min(length / 3, kMostSlips)) {
    return std::nullopt;
  }
  const bool is_cut_short = is_part(given, name) && name.starts_with(given);
  return Distance{!is_cut_short, slips, given.substr(0, 1) != name.substr(0, 1)};
}

}  // namespace

std::string did_you_mean(std::string_view given, const std::vector<std::string>& names) {
  const std::string wanted = plain(given);
  std::string suggestion;
  std::optional<Distance> least;
  for (const std::string& name : names) {
    const std::optional<Distance> distance = distance_if_close(wanted, plain(name));
    if (!distance || (least && *distance >= *least) || name == given) continue;
    least = distance;
    suggestion = concat(" (did you mean '", name, "'?)");
  }
  return suggestion;
}

void require_choice(std::string_view kind, std::string_view given,
                    std::span<const std::string_view> choices) {
  if (std::ranges::count(choices, given) > 0) return;
  const std::vector<std::string> names(choices.begin(), choices.end());
  fail("unknown ", kind, " '", given, "'", did_you_mean(given, names), "; the choices are ",
       absl::StrJoin(names.begin(), names.end() - 1, ", "), " and ", names.back());
}

std::string list_names(const std::vector<std::string>& names) {
  if (names.empty()) return "none";
  const size_t shown = std::min(names.size(), kMostListed);
  return concat("'", absl::StrJoin(std::span(names).first(shown), "', '"), "'",
                shown < names.size() ? concat(" and ", names.size() - shown, " more") : "");
}

}  // namespace tensmith
