#include "tools/verify/library.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "compiler/graph_stages.h"
#include "compiler/verification/probe.h"
#include "compiler/verification/reference.h"
#include "ir/error.h"
#include "tools/progress_line.h"
#include "tools/verify/matching.h"

namespace tensmith::tools {
namespace {

// An error beyond these means other weights. Sums in another order stay below the first. The second
// is for rounding that the layers' forms do not reproduce; unrelated outputs differ by 1 or more.
constexpr double kErrorOfOrder = 1e-3;
constexpr double kErrorOfRounding = 0.5;
// An input that differs in its last bit may round another way. So two runs of layers that round
// their inputs differ about as much as each does from the reference, and seldom this many times.
constexpr double kSpreadOfRounding = 3;

class Verification {
 public:
  Verification(const VerifyCommand& command, const Artifact& artifact)
      : command_(command),
        session_(artifact, command.inputs, command.entry),
        library_(artifact.with_target(session_.target())),
        report_(Json::parse(library_.report())),
        progress_({}),
        reference_(import_reference(command.model, library_, session_.entry(),
                                    command.reading.operators)) {
    StageLog log(progress_.options());
    lowered_ = run_graph_passes(reference_.graph, find_target("native"), log);
    const std::vector<std::optional<Array>> given = session_.read_inputs(command.inputs);
    const size_t count = std::ranges::count(given, true, &std::optional<Array>::has_value);
    has_optional_inputs_ = count < command.inputs.size();

    const Results expected = call_reference();
    findings.add_inputs(session_, command.inputs, calls_);
    const Results results = calls_.make(session_, states_);
    findings.add_results(results, expected);
    rank_layers(results);
    check_weights(results, findings.layers ? findings.layers->lossy : expected);
    compare_with_interpreter();
  }

  Findings findings;

 private:
  Results call_reference() {
    CompileOptions options = reference_.options;
    options.progress = progress_.options().progress;
    const Artifact artifact = has_optional_inputs_ ? compile(command_.model, options)
                                                   : compile(reference_.graph, progress_.options());
    const Json report = Json::parse(artifact.report());
    findings.warnings = match_reports(report_, session_.entry(), report);
    is_from_codes_ = comes_from_codes(report_, report);
    if (is_from_codes_ || has_short_floats(report) || is_tf32()) allowance_ = kErrorOfRounding;
    for (const Json& state : report.at("state")) {
      if (state.at("name") != kRandomState) states_.push_back(state["name"]);
    }
    Session reference(artifact,
                      has_optional_inputs_ ? command_.inputs : std::vector<std::string>());
    const auto gives_nans = [&](const Calls& calls) {
      return has_nans(calls.make(reference, states_));
    };
    calls_ = choose_calls(session_, command_, lowered_, gives_nans, findings.warnings);
    return calls_.make(reference, states_);
  }

  // Whatever goes wrong here leaves the other findings and the exit status as they are.
  void compare_with_interpreter() {
    if (has_optional_inputs_) {
      findings.why_not_examined = "an optional input is given";
    } else if (!is_from_codes_ && !report_.contains("quantization") &&
               report_.value("precision", "fp32") == "fp32") {
      if (progress_.options().progress) progress_.options().progress({"interpret"});
      try {
        findings.examination =
            examine(reference_.graph, session_, calls_, {.target = session_.target()});
      } catch (const Error& error) {
        findings.why_not_examined = error.what();
      }
    }
  }

  void rank_layers(const Results& results) {
    const auto [layers, unknown] = find_lossy_layers(lowered_, library_, session_.entry());
    if (!unknown.empty()) {
      findings.warnings.push_back(concat("the library has no layers of these names and weights, ",
                                         "so they were not measured: ", describe_nodes(unknown)));
    }
    findings.why_no_layers = why_no_layers(layers);
    if (!findings.why_no_layers.empty()) {
      if (!layers.empty()) allowance_ = kErrorOfRounding;
      return;
    }

    const CompileOptions& options = progress_.options();
    Session probe(compile(make_probe(lowered_, layers), options), {});
    if (options.progress) options.progress({"measure layers"});
    // Copying a cache for each trial would take longer than the call.
    const bool has_outputs = results.size() > states_.size();
    const LayerLosses& losses = findings.layers.emplace(
        measure_layers(layers, probe, calls_,
                       std::span(states_).first(has_outputs ? 0 : states_.size()), command_.top));
    if (std::ranges::any_of(layers, &LossyLayer::rounds_input)) {
      allowance_ += kSpreadOfRounding * losses.together;
    }
  }

  bool is_tf32() const { return report_.value("precision", "") == "tf32"; }

  std::string why_no_layers(std::span<const LossyLayer> layers) const {
    if (!layers.empty()) return has_optional_inputs_ ? "an optional input is given" : "";
    if (is_from_codes_) return "the library was compiled from a quantized model";
    if (is_tf32()) return "tf32 is not reproduced on the CPU";
    return "none of the model's is quantized or rounded to 16 bits in the library";
  }

  // `predicted` comes from the model, with the library's lossy layers if they were measured.
  void check_weights(const Results& results, const Results& predicted) {
    for (size_t i = 0; i < predicted.size(); ++i) {
      const Difference difference = compare(results[i].value.view(), predicted[i].value.view());
      // A near tie changes an integer, however slight the rounding.
      const double limit = difference.is_of_floats() ? allowance_ : kErrorOfRounding;
      if (!(difference.error > limit)) continue;
      findings.warnings.push_back(
          concat("rounding is unlikely to explain the error of ", findings.results[i].describe(),
                 "; was the library compiled from other weights than this model's?"));
      return;
    }
  }

  const VerifyCommand& command_;
  Session session_;
  Artifact library_;
  Json report_;
  ProgressLine progress_;
  Reference reference_;
  Graph lowered_;
  bool has_optional_inputs_ = false;
  bool is_from_codes_ = false;
  double allowance_ = kErrorOfOrder;  // for the error that the measured layers do not reproduce
  std::vector<std::string> states_;
  Calls calls_;
};

}  // namespace

Findings verify_library(const VerifyCommand& command, const Artifact& artifact) {
  return std::move(Verification(command, artifact).findings);
}

}  // namespace tensmith::tools
