#include "tools/profile/saved_profile.h"

#include <absl/strings/str_format.h>
#include <zlib.h>

#include <nlohmann/json.hpp>
#include <set>

#include "compiler/file.h"
#include "ir/error.h"

namespace tensmith::tools {
namespace {

// Copying or printing a value recurses once for each level.
constexpr int kDeepest = 16;

// The fields that the page needs, each with an example of its kind. Null stands for a number that
// may be null.
constexpr std::string_view kExample = R"({
  "inputs": [{"name": "", "shape": [0]}], "target": "", "threads": 0, "runs": 0, "median_ms": 0,
  "peak_gflops": null, "peak_gb_per_s": null, "outside_kernels_ms": 0,
  "kernels": [{"name": "", "launches": 0, "ms": 0, "flops": 0, "bytes": 0, "nodes": [""]}]
})";
constexpr std::string_view kPlacesExample =
    R"([{"launches": 0, "ms": 0, "flops": 0, "bytes": 0, "nodes": [""]}])";

// Where the value is not like the example; nothing if it is.
std::optional<std::string> find_difference(const Json& value, const Json& example) {
  if (example.is_null() && value.is_null()) return std::nullopt;
  if (example.is_null() || example.is_number()) {
    return value.is_number() && value >= 0 ? std::nullopt : std::optional("");
  }
  if (value.type() != example.type()) return "";
  for (size_t i = 0; example.is_array() && i < value.size(); ++i) {
    if (const auto place = find_difference(value[i], example[0]))
      return concat("[", i, "]", *place);
  }
  if (!example.is_object()) return std::nullopt;
  for (const auto& [key, part] : example.items()) {
    if (!value.contains(key)) return concat(".", key);
    if (const auto place = find_difference(value[key], part)) return concat(".", key, *place);
  }
  return std::nullopt;
}

}  // namespace

std::string report_checksum(const Artifact& artifact) {
  const std::string& report = artifact.report();
  return absl::StrFormat("%08x",
                         crc32_z(0, reinterpret_cast<const Bytef*>(report.data()), report.size()));
}

Json read_profile(const std::string& path) {
  const auto refuse = [&](const std::string& reason) {
    fail("'", path, "' is not the output of `tensmith profile --json`: ", reason);
  };
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > kDeepest) refuse("it is nested too deeply");
    return true;
  };
  const File file = File::open(path);
  if (file.size() == 0) refuse("it is empty");
  Json profile;
  try {
    profile = Json::parse(ReadableMapping(file).bytes(), limit_depth);
  } catch (const Json::exception& error) {
    refuse(error.what());
  }
  if (!profile.is_object()) refuse("it holds no object");
  if (const auto place = find_difference(profile, Json::parse(kExample))) {
    refuse(concat(place->substr(1), " is missing or wrong"));
  }
  // Earlier releases printed none.
  const Json places = Json::parse(kPlacesExample);
  for (const Json& kernel : profile["kernels"]) {
    if (const auto place = find_difference(kernel.value("places", Json::array()), places)) {
      refuse(concat("a kernel's places", *place, " is missing or wrong"));
    }
  }
  return profile;
}

void check_profile_is_of(const Artifact& artifact, const Json& profile, const std::string& path) {
  const auto refuse = [&](const std::string& reason) {
    fail("'", path, "' is a profile of another library: ", reason,
         "; run `tensmith profile --json` again");
  };
  const Json report = Json::parse(artifact.report());
  if (profile.at("target") != report.at("target") &&
      profile.at("target") != artifact.chosen_target()) {
    refuse(concat("its target is ", profile.at("target").dump(), ", and this one's is ",
                  report.at("target").dump()));
  }
  std::set<std::string> kernels;
  for (const Json& kernel : report.at("kernels"))
    kernels.insert(kernel.at("name").get<std::string>());
  for (const Json& kernel : profile.at("kernels")) {
    if (!kernels.contains(kernel.at("name"))) {
      refuse(concat("this one has no kernel ", kernel.at("name").dump()));
    }
  }
  if (profile.contains("report_checksum") &&
      profile["report_checksum"] != report_checksum(artifact)) {
    refuse("the model or the options differ");
  }
}

}  // namespace tensmith::tools
