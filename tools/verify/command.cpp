#include "tools/verify/command.h"

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "compiler/graph_stages.h"
#include "compiler/verification/probe.h"
#include "compiler/verification/reference.h"
#include "ir/error.h"
#include "tools/made_up_inputs.h"
#include "tools/progress_line.h"
#include "tools/verify/findings.h"
#include "tools/verify/matching.h"

namespace tensmith::tools {
namespace {

// For dynamic sizes that nothing chooses: a few samples, each long enough for attention to mix its
// tokens, and for five halvings of an image.
constexpr int64_t kDefaultBatch = 2;
constexpr int64_t kDefaultLength = 32;

// An error beyond these means other weights. Sums in another order stay below the first. The second
// is for rounding that the layers' forms do not reproduce; unrelated outputs differ by 1 or more.
constexpr double kErrorOfOrder = 1e-3;
constexpr double kErrorOfRounding = 0.5;
// An input that differs in its last bit may round another way. So two runs of layers that round
// their inputs differ about as much as each does from the reference, and seldom this many times.
constexpr double kSpreadOfRounding = 3;

std::map<std::string, int64_t> default_sizes(const Json& entry) {
  std::map<std::string, int64_t> sizes;
  for (const Json& symbol : entry.at("symbols")) {
    const bool is_batch = std::ranges::any_of(entry.at("inputs"), [&](const Json& input) {
      return input.at("shape").size() > 1 && input["shape"][0] == symbol.at("name");
    });
    const int64_t most = symbol.at("max").is_null() ? INT64_MAX : symbol["max"].get<int64_t>();
    sizes[symbol.at("name")] = std::clamp(is_batch ? kDefaultBatch : kDefaultLength,
                                          symbol.at("min").get<int64_t>(), most);
  }
  return sizes;
}

bool has_nans(const Results& results) {
  return std::ranges::any_of(results, [](const Result& result) {
    return compare(result.value.view(), result.value.view()).shared_nans > 0;
  });
}

Findings::Tensor describe_array(const std::string& name, const Array& array) {
  const TensmithTensor view = array.view();
  return {name, view.dtype, {view.sizes, view.sizes + view.rank}};
}

class Verification {
 public:
  Verification(const VerifyCommand& command, const Artifact& artifact)
      : command_(command),
        session_(artifact, command.inputs, command.entry),
        library_(artifact.with_target(session_.target())),
        report_(Json::parse(library_.report())),
        progress_({}),
        reference_(import_reference(command.model, library_, session_.entry(), command.operators)) {
    StageLog log(progress_.options());
    lowered_ = run_graph_passes(reference_.graph, find_target("native"), log);
    const std::vector<std::optional<Array>> given = session_.read_inputs(command.inputs);
    const size_t count = std::ranges::count(given, true, &std::optional<Array>::has_value);
    has_optional_inputs_ = count < command.inputs.size();

    const Results expected = call_reference();
    for (size_t i = 0; i < given.size(); ++i) {
      findings.inputs.push_back(
          {describe_array(session_.inputs()[i]->name, calls_.inputs[0][i]), given[i].has_value()});
    }
    const Results results = calls_.make(session_, states_);
    compare_results(results, expected);
    rank_layers(results);
    check_weights(results, findings.layers ? findings.layers->lossy : expected);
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
    return choose_inputs(reference);
  }

  Calls make_calls(std::vector<IntegerUse> integers) const {
    InputRecipe recipe = {
        .seed = command_.seed,
        .integers = std::move(integers),
        .default_sizes = default_sizes(report_.at("entries").at(session_.entry()))};
    Calls calls{.seed = command_.seed};
    for (; recipe.call < command_.calls; ++recipe.call) {
      calls.inputs.push_back(complete_inputs(session_, command_, recipe));
    }
    return calls;
  }

  // Gives the reference's results. A model that cannot take varied integers is tried with ones.
  Results choose_inputs(Session& reference) {
    std::string failure;
    const auto attempt = [&](const Calls& calls) -> std::optional<Results> {
      try {
        return calls.make(reference, states_);
      } catch (const Error& error) {
        if (failure.empty()) failure = error.what();
        return std::nullopt;
      }
    };
    calls_ = make_calls(find_integer_uses(lowered_));
    std::optional<Results> varied = attempt(calls_);
    if (varied && !has_nans(*varied)) return std::move(*varied);

    Calls ones = make_calls({});
    if (std::optional<Results> plain = attempt(ones); plain && !(varied && has_nans(*plain))) {
      findings.warnings.push_back(concat("random integers made the model ",
                                         varied ? "give NaNs" : concat("fail (", failure, ")"),
                                         ", so they are all 1; pass real ones with --input"));
      calls_ = std::move(ones);
      return std::move(*plain);
    }
    if (varied) return std::move(*varied);
    const bool all_are_given = command_.inputs.size() >= session_.inputs().size();
    fail(failure, all_are_given ? "" : "\n  on random inputs; choose them with --input or --dim");
  }

  void compare_results(const Results& results, const Results& expected) {
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [name, role, value] = results[i];
      Findings::Compared& compared = findings.results.emplace_back(Findings::Compared{
          describe_array(name, value), role, compare(value.view(), expected[i].value.view())});
      Difference& difference = compared.difference;
      if (role != Result::Role::output) difference.same_arg_max.reset();
      if (difference.shared_nans == 0) continue;
      findings.warnings.push_back(concat("in ", compared.describe(), ", ", difference.shared_nans,
                                         " of ", difference.elements,
                                         " elements are NaN in the reference too"));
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

void VerifyCommand::run() const {
  const Artifact artifact = open();
  if (artifact.package() != nullptr) {
    artifact.check_weights();
  } else if (model.empty()) {
    throw UsageError("--model is required, since a library has no checksums");
  }
  if (model.empty()) {
    if (json) return print(Json{{"checksums", "match"}});
    std::cout << "the manifest, the code and the weights match their checksums\n";
    return;
  }
  const Findings findings = std::move(Verification(*this, artifact).findings);
  if (json) {
    print_json(findings);
  } else {
    print_text(findings, top);
  }
  const Findings::Compared* worst = findings.worst();
  if (tolerance && worst != nullptr && is_worse(worst->difference.error, *tolerance)) {
    fail(worst->describe(), " has an error of ", describe_error(worst->difference.error),
         ", and the tolerance is ", *tolerance);
  }
}

}  // namespace tensmith::tools
