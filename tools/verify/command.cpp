#include "tools/verify/command.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "tools/progress_line.h"
#include "tools/verify/library.h"
#include "tools/verify/verdict.h"

namespace tensmith::tools {
namespace {

// A damaged one goes by its name.
bool is_artifact(const std::filesystem::path& path) {
  if (names_artifact(path)) return true;
  try {
    Artifact::open(path);
    return true;
  } catch (const Error&) {
    return false;
  }
}

Findings verify_model(const VerifyCommand& command) {
  if (!command.entry.empty()) throw UsageError("--entry applies to a library, not to a model");
  const GivenModel model(command);
  const ProgressLine progress(model.compiling);
  Session session(compile(model.graph, progress.options()), command.inputs);
  Findings findings{.is_of_library = false};
  const auto gives_nans = [&](const Calls& calls) { return has_nans(calls.make(session, {})); };
  const Calls calls = choose_calls(session, model.rest, model.graph, gives_nans, findings.warnings);
  findings.add_inputs(session, command.inputs, calls);
  if (progress.options().progress) progress.options().progress({"interpret"});
  const Examination& examination =
      findings.examination.emplace(examine(model.graph, session, calls, model.compiling));
  findings.add_results(examination.results, examination.expected);
  return findings;
}

// Gives nothing if there is no more to do than to compare checksums.
std::optional<Findings> verify_artifact(const VerifyCommand& command) {
  const CompileOptions& reading = command.reading;
  if (!reading.vjp.empty() || !reading.state.empty() || !reading.train.empty()) {
    throw UsageError("--vjp, --state and --train apply to a model; a library records its own");
  }
  if (command.tolerance && command.model.empty()) throw UsageError("--tolerance requires --model");
  const Artifact artifact = command.open();
  if (artifact.package() != nullptr) {
    artifact.check_weights();
  } else if (command.model.empty()) {
    throw UsageError("--model is required, since a library has no checksums");
  }
  if (command.model.empty()) return std::nullopt;
  return verify_library(command, artifact);
}

}  // namespace

void VerifyCommand::run() const {
  const std::optional<Findings> findings =
      !model.empty() || is_artifact(library) ? verify_artifact(*this) : verify_model(*this);
  if (!findings) {
    if (json) return print(Json{{"checksums", "match"}});
    std::cout << "the manifest, the code and the weights match their checksums\n";
    return;
  }
  if (json) {
    print_json(*findings);
  } else {
    print_text(*findings, top);
  }
  if (!findings->is_of_library) {
    const std::string finding = summarize(findings->examination->diagnosis);
    if (!finding.empty()) fail(finding);
  }
  const Findings::Compared* worst = findings->worst();
  if (tolerance && worst != nullptr && is_worse(worst->difference.error, *tolerance)) {
    fail(worst->describe(), " has an error of ", describe_error(worst->difference.error),
         ", and the tolerance is ", *tolerance);
  }
}

}  // namespace tensmith::tools
