#include "tools/inspect/page.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>

#include <nlohmann/json.hpp>

#include "compiler/explanation/section.h"
#include "compiler/explanation/shipped_code.h"
#include "compiler/linking/lld_driver.h"
#include "ir/error.h"
#include "tools/inspect/page_files.h"

namespace tensmith::tools {
namespace {

// What the page shows of a library beyond its report.
struct Contents {
  std::optional<std::string> explanation;
  std::map<std::string, std::string> machine_code, ptx;
  std::vector<std::string> notes;  // on what is missing
};

void read_explanation(std::string_view library, Contents& contents) {
  constexpr std::string_view kMissing = "There are no graphs, loops or memory plan: ";
  try {
    contents.explanation = explanation::read_from_library(library);
    if (contents.explanation) return;
    contents.notes.push_back(
        concat(kMissing, "the library holds no explanation. It comes from a traced function or an ",
               "earlier tensmith, or the section was removed."));
  } catch (const Error& error) {
    contents.notes.push_back(concat(kMissing, error.what(), "."));
  }
}

void read_code(std::string_view library, const Json& report, Contents& contents) {
  std::set<std::string> names;
  for (const Json& kernel : report.at("kernels")) {
    if (kernel.at("launches") != 0 || kernel.value("preparations", 0) == 0) {
      names.insert(kernel.at("name").get<std::string>());
    }
  }
  const auto architecture = report.at("architecture") == "x86_64" ? Target::Architecture::x86_64
                                                                  : Target::Architecture::aarch64;
  try {
    contents.machine_code = explanation::read_machine_code(library, names, architecture);
    if (report.value("device", "cpu") != "cpu") contents.ptx = explanation::read_ptx(library);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::user) throw;
    contents.notes.push_back(concat("There is no machine code: ", error.what(), "."));
  }
}

// All that comes from a model is written this way, so none of it can be taken for markup.
std::string data_block(const std::string& id, std::string_view contents) {
  return concat(R"(<script type="text/plain" id=")", id, R"(">)",
                absl::Base64Escape(explanation::compress(contents)), "</script>\n");
}

// A block for each kernel, so that the page unpacks only those that it shows.
std::string code_blocks(const Json& kernels, Contents& contents) {
  std::string blocks;
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (const auto found = contents.machine_code.extract(kernels[i].at("name"))) {
      blocks += data_block(concat("machine-code-", i), found.mapped());
    }
    std::string ptx;
    for (const Json& function : kernels[i].value("functions", Json::array())) {
      if (const auto found = contents.ptx.extract(function.at("name"))) ptx += found.mapped();
    }
    if (!ptx.empty()) blocks += data_block(concat("ptx-", i), ptx);
  }
  return blocks;
}

}  // namespace

std::string make_page(const Artifact& artifact, const std::string& path, const Json& profile) {
  const Json report = Json::parse(artifact.report());
  Contents contents;
  explanation::with_library(artifact, [&](std::string_view library) {
    if (library.starts_with(kArchiveStart)) {
      contents.notes.emplace_back(
          "There are no graphs, code or memory plan: a static archive holds no explanation. "
          "Compile the model to a .so for them.");
      return;
    }
    read_explanation(library, contents);
    read_code(library, report, contents);
  });

  const Json about = {{"name", std::filesystem::path(path).filename().string()},
                      {"notes", contents.notes},
                      {"profile", profile}};
  std::string data =
      concat(data_block("about", about.dump(-1, ' ', false, Json::error_handler_t::replace)),
             data_block("report", artifact.report()),
             contents.explanation ? data_block("explanation", *contents.explanation) : "",
             code_blocks(report.at("kernels"), contents));
  const PageFiles files = page_files();
  return absl::StrReplaceAll(concat(files.html), {{"{{notices}}", concat(files.notices)},
                                                  {"{{style}}", concat(files.style)},
                                                  {"{{data}}", data},
                                                  {"{{dagre}}", concat(files.dagre)},
                                                  {"{{script}}", concat(files.script)}});
}

}  // namespace tensmith::tools
