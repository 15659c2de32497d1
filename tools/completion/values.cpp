#include "tools/completion/values.h"

#include <absl/strings/match.h>

#include <nlohmann/json.hpp>

#include "compiler/artifact.h"
#include "compiler/options.h"
#include "frontend/import.h"
#include "ir/target.h"
#include "ops/optimizers.h"
#include "passes/registry.h"
#include "tools/printing.h"

namespace tensmith::tools {
namespace {

using Words = std::vector<std::string>;

struct SourceNames {
  Words inputs;
  Words sizes;
  Words entries;  // of a library, like its targets
  Words targets;
};

void add_names(const Json& items, Words& names) {
  for (const Json& item : items) names.push_back(item.at("name"));
}

SourceNames names_in(const Artifact& artifact) {
  const Json report = Json::parse(artifact.report());
  const Json optional_inputs = report.value("optional_inputs", Json::array());
  SourceNames names;
  for (const Json& entry : report.at("entries")) {
    names.entries.push_back(entry.at("name"));
    add_names(entry.at("inputs"), names.inputs);
    add_names(entry.at("symbols"), names.sizes);
    if (!optional_inputs.empty()) break;  // the others are its forms
  }
  add_names(optional_inputs, names.inputs);
  if (const PackageSummary* package = artifact.package()) {
    for (const PackageSummary::Target& target : package->targets) {
      names.targets.push_back(target.name);
    }
  } else {
    names.targets.push_back(report.at("target"));
  }
  return names;
}

SourceNames names_in(const captured::Model& model) {
  return {.inputs = model.body.arguments, .sizes = size_names(model)};
}

// A file that cannot be read has no names; the command itself will say why.
SourceNames names_in_file(const std::string& path) {
  try {
    return names_in(Artifact::open(path));
  } catch (const Error&) {
    try {
      return names_in(read_model(std::filesystem::path(path)));
    } catch (const Error&) {
      return {};
    }
  }
}

Words surrounded(const std::string& before, Words words, const std::string& after) {
  for (std::string& word : words) word = concat(before, word, after);
  return words;
}

Words words_of(const auto& views) { return {std::begin(views), std::end(views)}; }

Words names_for(const ValueSlot& slot) {
  const auto source = [&] { return names_in_file(slot.source); };
  if (slot.name == "--precision") return words_of(kPrecisions);
  if (slot.name == "--quantize") return words_of(kQuantizations);
  if (slot.name == "--observer") return words_of(kObservers);
  if (slot.name == "--train") return ops::Optimizer::names();
  if (slot.name == "--entry") return source().entries;
  if (slot.name == "--vjp") return source().inputs;
  if (slot.name == "--dim") return surrounded("", source().sizes, "=");
  if (slot.name == "--input" || slot.form.starts_with("INPUT=")) {
    return surrounded("", source().inputs, "=");
  }
  if (slot.name == "--target") {
    const Words held = source().targets;
    return held.empty() ? target_names() : held;
  }
  Words names;
  if (slot.name == "--passes") {
    for (const Pass& pass : graph_passes()) names.emplace_back(pass.name);
  }
  return names;
}

bool is_path(const std::string& form) {
  return std::ranges::any_of(std::array{"FILE", "PATH", "MODEL", "LIBRARY"},
                             [&](const char* word) { return absl::StrContains(form, word); });
}

}  // namespace

Candidates candidates_for(const ValueSlot& slot) {
  using Kind = Candidates::Kind;
  if (!slot.name.starts_with('-')) return {Kind::files};
  if (slot.form == "DIR") return {Kind::folders};
  const size_t equals = slot.form.find('=');
  const bool is_name_next = equals != std::string::npos && !absl::StrContains(slot.typed, '=');
  if (!is_name_next && is_path(slot.form.substr(equals + 1))) return {Kind::files};

  const bool is_list = absl::StrContains(slot.form, ',');
  const std::string earlier = is_list ? slot.typed.substr(0, slot.typed.rfind(',') + 1) : "";
  const Words words = surrounded(earlier, names_for(slot), "");
  const bool has_match = std::ranges::any_of(
      words, [&](const std::string& word) { return word.starts_with(slot.typed); });
  if (!has_match && slot.form.ends_with("|FILE.npz")) return {Kind::files};
  return {Kind::words, words};
}

}  // namespace tensmith::tools
