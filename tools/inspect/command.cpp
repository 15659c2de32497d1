#include "tools/inspect/command.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "ir/lists.h"
#include "tools/inspect/page.h"
#include "tools/output_files.h"
#include "tools/printing.h"
#include "tools/profile/saved_profile.h"
#include "tools/spared_files.h"

namespace tensmith::tools {
namespace {

std::string text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string join(const Json& values) {
  std::vector<std::string> texts;
  for (const Json& value : values) texts.push_back(text_of(value));
  return absl::StrJoin(texts, ", ");
}

void print_section(const std::string& title, const Table& rows) {
  if (rows.empty()) return;
  std::cout << '\n' << title << '\n';
  print(rows, "  ");
}

Table list_tensors(const Json& tensors) {
  Table rows;
  for (const Json& tensor : tensors) {
    rows.push_back({text_of(tensor.at("name")),
                    concat(text_of(tensor.at("dtype")), "[", join(tensor.at("shape")), "]"),
                    tensor.value("mutated", false) ? "updated in place" : ""});
  }
  return rows;
}

Table list_symbols(const Json& symbols) {
  Table rows;
  for (const Json& symbol : symbols) {
    const Json& high = symbol.at("max");
    rows.push_back(
        {text_of(symbol.at("name")),
         text_of(symbol.at("min")) + (high.is_null() ? " or more" : ".." + high.dump())});
  }
  return rows;
}

// Such as "32 registers, or cuBLAS". A kernel's functions run one at a time.
std::string describe_device_code(const Json& kernel) {
  if (kernel.at("on_host").get<bool>()) return "on the host";
  int64_t registers = 0;
  int64_t spill_bytes = 0;
  for (const Json& function : kernel.at("functions")) {
    registers = std::max(registers, function.at("registers").get<int64_t>());
    spill_bytes += function.at("spill_bytes").get<int64_t>();
  }
  return concat(registers, " registers",
                spill_bytes == 0 ? "" : concat(", spills ", describe_bytes(spill_bytes)),
                kernel.at("cublas").get<bool>() ? ", or cuBLAS" : "");
}

Table list_device_steps(const Json& entry) {
  std::vector<std::string> waits;
  for (const auto& [key, count] : entry.at("waits").items()) {
    if (count != 0)
      waits.push_back(concat(absl::StrReplaceAll(key, {{"_", " "}}), ": ", count.dump()));
  }
  const Json& host_steps = entry.at("host_steps");
  return {{"host steps", host_steps.empty() ? "none" : join(host_steps)},
          {"waits for", waits.empty() ? "nothing" : absl::StrJoin(waits, ", ")}};
}

// Leaves out those that only prepare weights.
Table list_kernels(const Json& kernels) {
  Table rows;
  for (const Json& kernel : kernels) {
    if (kernel.at("launches") == 0) continue;
    rows.push_back({text_of(kernel.at("name")), text_of(kernel.at("kind")),
                    text_of(kernel.at("launches")) + "x", describe_nodes(kernel.at("origins"))});
    if (kernel.contains("functions"))
      rows.back().insert(rows.back().end() - 1, describe_device_code(kernel));
  }
  return rows;
}

// Such as "int8: 72 int8-dynamic, 2 float".
std::string describe_quantization(const Json& quantization) {
  std::map<std::string, int> counts;
  for (const Json& layer : quantization.at("layers")) ++counts[layer.at("scheme")];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [scheme, count] : counts) parts.push_back(concat(count, " ", scheme));
  const std::string observer = quantization.value("observer", "");
  return concat(text_of(quantization.at("mode")), observer.empty() ? "" : ", " + observer,
                "; layers: ", parts.empty() ? "none" : absl::StrJoin(parts, ", "));
}

Table list_costs(const Json& entry) {
  const Json& workspace = entry.at("workspace_bytes");
  Table rows = {{"workspace", workspace.is_string() ? text_of(workspace) + " bytes"
                                                    : describe_bytes(workspace.get<int64_t>())},
                {"launches", text_of(entry.at("launches"))}};
  return entry.contains("waits") ? joined(rows, list_device_steps(entry)) : rows;
}

Table list_library(const Json& report) {
  const Json& features = report.at("features");
  Table rows = {{"source", text_of(report.at("source"))},
                {"target", text_of(report.at("target")) +
                               (features.empty() ? "" : " with " + join(features))},
                {"weights", describe_bytes(report.at("weight_bytes").get<int64_t>())},
                {"parameters", concat(report.at("parameters").size())}};
  if (report.value("device", "cpu") != "cpu" || report.value("precision", "fp32") != "fp32") {
    rows.push_back({"precision", text_of(report.at("precision"))});
  }
  if (report.contains("quantization")) {
    rows.push_back({"quantization", describe_quantization(report.at("quantization"))});
  }
  return rows;
}

void print_signature(const Json& entry, const Json& optional_inputs, const std::string& owner) {
  print_section("inputs" + owner, list_tensors(entry.at("inputs")));
  print_section("optional inputs" + owner, list_tensors(optional_inputs));
  print_section("outputs" + owner, list_tensors(entry.at("outputs")));
  print_section("sizes" + owner, list_symbols(entry.at("symbols")));
}

void print_one_of_several(const Json& entry, size_t number) {
  const std::string name = text_of(entry.at("name"));
  Table rows = list_costs(entry);
  if (const Json& state = entry.at("state"); !state.empty()) {
    const auto updated = std::ranges::count_if(
        state, [](const Json& tensor) { return tensor.at("mutated") == true; });
    rows.push_back({"state", concat("uses ", state.size(), ", updates ", updated)});
  }
  print_section(concat("entry point ", number, ": ", name), rows);
  print_signature(entry, Json::array(), " of " + name);
}

void print_summary(const Json& report) {
  const Json& entries = report.at("entries");
  const Json optional_inputs = report.value("optional_inputs", Json::array());
  const Table kernels = list_kernels(report.at("kernels"));
  if (entries.size() > 1 && optional_inputs.empty()) {
    print(list_library(report));
    for (size_t i = 0; i < entries.size(); ++i) print_one_of_several(entries.at(i), i);
  } else {
    print(joined(list_library(report), list_costs(entries.at(0))));
    print_signature(entries.at(0), optional_inputs, "");
  }
  print_section("state", list_tensors(report.at("state")));
  print_section("kernels", kernels);
}

Json describe_package(const PackageSummary& package) {
  Json targets = Json::array();
  for (const PackageSummary::Target& target : package.targets) {
    targets.push_back({{"name", target.name},
                       {"code_bytes", target.code_bytes},
                       {"weight_bytes", target.weight_bytes}});
  }
  return {{"bytes", package.bytes}, {"weight_bytes", package.weight_bytes}, {"targets", targets}};
}

void print_package(const PackageSummary& package) {
  std::cout << "package of " << describe_bytes(package.bytes) << ", with "
            << describe_bytes(package.weight_bytes) << " of weights; the best target is first\n";
  Table rows;
  for (const PackageSummary::Target& target : package.targets) {
    rows.push_back({target.name, "code " + describe_bytes(target.code_bytes),
                    "weights " + describe_bytes(target.weight_bytes)});
  }
  print(rows, "  ");
  std::cout << '\n';
}

void write_page(const InspectCommand& command) {
  Artifact artifact = command.open();
  std::vector<std::string> read_files = {command.library};
  Json profile;
  if (command.profile) {
    read_files.push_back(*command.profile);
    profile = read_profile(*command.profile);
    if (const PackageSummary* package = artifact.package(); package && command.target.empty()) {
      const std::string target = profile.at("target");
      if (std::ranges::count(package->targets, target, &PackageSummary::Target::name) > 0) {
        artifact = artifact.with_target(target);
      }
    }
    check_profile_is_of(artifact, profile, *command.profile);
  }
  if (command.html->empty()) {
    if (isatty(STDOUT_FILENO) != 0) {
      throw UsageError(
          "--html: a terminal cannot show the page; name its file, as in "
          "`model.so --html model.html`");
    }
    std::cout << make_page(artifact, command.library, profile);
    return;
  }
  check_spares(read_files, *command.html, "the page", "--html");
  OutputFiles files;
  files.add(*command.html).write(0, make_page(artifact, command.library, profile));
  files.commit();
}

}  // namespace

void InspectCommand::run() const {
  try {
    if (html) return write_page(*this);
    const Artifact artifact = open();
    const PackageSummary* package = artifact.package();
    Json report = Json::parse(artifact.report());
    if (json) {
      if (package != nullptr) report["package"] = describe_package(*package);
      print(report);
    } else {
      if (package != nullptr) print_package(*package);
      print_summary(report);
    }
  } catch (const Json::exception& error) {
    fail("the report of '", library, "' is damaged: ", error.what());
  }
}

}  // namespace tensmith::tools
