#include "tools/verify/findings.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "runtime/dtypes.h"
#include "tools/printing.h"
#include "tools/verify/verdict.h"

namespace tensmith::tools {
namespace {

using Compared = Findings::Compared;

// A language model has two states, or two inputs, for each layer.
constexpr size_t kMostStatesShown = 4;
constexpr size_t kMostInputsShown = 8;

const char* name_of(Result::Role role) {
  return std::array{"output", "input", "state"}.at(static_cast<size_t>(role));
}

double decibels(double error) { return -20 * std::log10(error); }

// A comma would end a name, so it becomes the pattern for any character.
std::string keep_float_value(const LayerLosses& losses) {
  return absl::StrJoin(losses.keep_float, ",", [](std::string* text, const std::string& name) {
    *text += absl::StrReplaceAll(name, {{",", "?"}});
  });
}

Findings::Tensor describe_array(const std::string& name, const Array& array) {
  const TensmithTensor view = array.view();
  return {name, view.dtype, {view.sizes, view.sizes + view.rank}};
}

void print_warnings(const Findings& findings) {
  std::cout.flush();
  for (const std::string& warning : findings.warnings) std::cerr << "warning: " << warning << '\n';
}

Table::value_type row_of(const Compared& result) {
  const Difference& difference = result.difference;
  const bool is_output = result.role == Result::Role::output;
  Table::value_type row = {is_output ? result.name : concat(name_of(result.role), " ", result.name),
                           describe_type(result.dtype, result.sizes),
                           describe_error(difference.error),
                           describe_error(difference.largest),
                           "-",
                           "-",
                           "-"};
  if (difference.shared_nans == 0 || difference.shared_nans < difference.elements) {
    if (difference.cosine) row[4] = absl::StrFormat("%.6f", *difference.cosine);
    if (difference.cosine && !std::isnan(difference.error)) {
      row[5] = absl::StrFormat("%.1f dB", decibels(difference.error));
    }
    if (difference.same_arg_max) row[6] = absl::StrFormat("%.1f%%", 100 * *difference.same_arg_max);
  }
  if (difference.sizes_differ) row.emplace_back("the reference has other sizes");
  if (difference.mismatches > 0) {
    row.push_back(concat(difference.mismatches, " of ", difference.elements, " differ",
                         difference.is_of_floats() ? " as NaNs or infinities" : ""));
  } else if (difference.shared_nans > 0) {
    row.push_back(concat(difference.shared_nans, " of ", difference.elements, " are NaN in both"));
  }
  return row;
}

void print_results(std::vector<Compared> results) {
  const auto states = std::ranges::find(results, Result::Role::state, &Compared::role);
  std::ranges::stable_sort(states, results.end(), is_worse,
                           [](const Compared& result) { return result.difference.error; });
  const size_t shown = std::min(results.size(), states - results.begin() + kMostStatesShown);
  Table rows = {{"output", "type", "error", "largest", "cosine", "SNR", "same arg-max"}};
  for (size_t i = 0; i < shown; ++i) rows.push_back(row_of(results[i]));
  print(rows);
  if (shown == results.size()) return;
  std::cout << "The other " << results.size() - shown << " states have no greater error.\n";
}

void print_layers(const LayerLosses& losses, size_t top) {
  const auto describe = [](const std::optional<double>& loss) {
    return loss ? describe_error(*loss) : "-";
  };
  Table rows = {{"layer", "form", "own loss", "effect on outputs"}};
  std::vector<std::string> unmeasured;
  for (const auto& [name, form, own, effect] : losses.layers) {
    if (rows.size() <= top) rows.push_back({name, form, describe(own), describe(effect)});
    if (!own) unmeasured.push_back(name);
  }
  print(rows);
  std::cout << "\nTogether, the " << losses.layers.size() << " lossy layers give an error of "
            << describe_error(losses.together) << ".\n";
  if (!unmeasured.empty()) {
    std::cout << "Not measured, since they gave only zeros, did not run, or are part of a loop's "
                 "condition: "
              << describe_nodes(unmeasured) << ".\n";
  }
  if (losses.keep_float.empty()) return;
  std::cout << "With this flag added, it would be about " << describe_error(losses.error_without)
            << ":\n  --keep-float " << for_a_shell(keep_float_value(losses)) << '\n';
}

// JSON has no NaN or infinity, and writes null for them too.
Json or_null(const std::optional<double>& number) { return number ? Json(*number) : Json(); }

Json to_json(const Findings::Tensor& tensor, const Json& more) {
  Json json = {
      {"name", tensor.name}, {"dtype", runtime::dtype_name(tensor.dtype)}, {"shape", tensor.sizes}};
  json.update(more);
  return json;
}

Json to_json(const Compared& result) {
  const Difference& difference = result.difference;
  return to_json(result,
                 {{"role", name_of(result.role)},
                  {"error", difference.error},
                  {"max_abs_error", difference.largest},
                  {"cosine", or_null(difference.cosine)},
                  {"snr_db", difference.is_of_floats() ? Json(decibels(difference.error)) : Json()},
                  {"same_arg_max", or_null(difference.same_arg_max)},
                  {"mismatches", difference.mismatches},
                  {"same_shape", !difference.sizes_differ}});
}

}  // namespace

std::string Findings::Compared::describe() const { return concat(name_of(role), " '", name, "'"); }

void Findings::add_inputs(const Session& session, const std::vector<std::string>& assignments,
                          const Calls& calls) {
  const std::vector<std::optional<Array>> given = session.read_inputs(assignments);
  for (size_t i = 0; i < given.size(); ++i) {
    inputs.push_back(
        {describe_array(session.inputs()[i]->name, calls.inputs[0][i]), given[i].has_value()});
  }
}

void Findings::add_results(const Results& got, const Results& expected) {
  for (size_t i = 0; i < got.size(); ++i) {
    const auto& [name, role, value] = got[i];
    if (role == Result::Role::state && name == kRandomState) continue;
    Compared& compared = results.emplace_back(Compared{
        describe_array(name, value), role, compare(value.view(), expected[i].value.view())});
    Difference& difference = compared.difference;
    if (role != Result::Role::output) difference.same_arg_max.reset();
    if (difference.shared_nans == 0 || !is_of_library) continue;
    warnings.push_back(concat("in ", compared.describe(), ", ", difference.shared_nans, " of ",
                              difference.elements, " elements are NaN in the reference too"));
  }
  std::ranges::stable_sort(results, {}, &Compared::role);
}

const Compared* Findings::worst() const {
  const auto found = std::ranges::min_element(
      results, is_worse, [](const Compared& result) { return result.difference.error; });
  return found == results.end() ? nullptr : &*found;
}

std::string describe_error(double error) {
  if (std::isnan(error)) return "NaN";
  return error == 0 ? "0" : absl::StrFormat("%.2e", error);
}

void print_text(const Findings& findings, size_t top) {
  Table inputs;
  for (const Findings::Input& input : findings.inputs) {
    if (inputs.size() == kMostInputsShown) {
      inputs.push_back({"input", concat("and ", findings.inputs.size() - inputs.size(), " more")});
      break;
    }
    inputs.push_back({"input", concat(input.name, ": ", describe_type(input.dtype, input.sizes)),
                      input.is_given ? "given" : "random"});
  }
  print(inputs);
  if (!inputs.empty()) std::cout << '\n';
  print_results(findings.results);
  if (findings.layers) {
    std::cout << '\n';
    print_layers(*findings.layers, top);
  } else if (findings.is_of_library) {
    std::cout << "\nNo layers were measured: " << findings.why_no_layers << ".\n";
  }
  if (findings.examination) print_verdict(*findings.examination, findings.is_of_library);
  if (!findings.why_not_examined.empty()) {
    std::cout << "\nNot compared with the interpreter: " << findings.why_not_examined << ".\n";
  }
  print_warnings(findings);
}

void print_json(const Findings& findings) {
  Json json = {{"inputs", Json::array()}, {"outputs", Json::array()},
               {"layers", Json::array()}, {"layers_error", nullptr},
               {"advice", nullptr},       {"warnings", findings.warnings}};
  for (const Findings::Input& input : findings.inputs) {
    json["inputs"].push_back(to_json(input, {{"given", input.is_given}}));
  }
  for (const Compared& result : findings.results) json["outputs"].push_back(to_json(result));
  if (const std::optional<LayerLosses>& losses = findings.layers) {
    for (const auto& [name, form, own, effect] : losses->layers) {
      json["layers"].push_back({{"name", name},
                                {"form", form},
                                {"measured", own.has_value()},
                                {"loss", or_null(own)},
                                {"effect", or_null(effect)}});
    }
    json["layers_error"] = losses->together;
    if (!losses->keep_float.empty()) {
      json["advice"] = {{"keep_float", keep_float_value(*losses)},
                        {"error", losses->error_without}};
    }
  } else if (findings.is_of_library) {
    json["why_no_layers"] = findings.why_no_layers;
  }
  json["interpreter"] = findings.examination ? to_json(*findings.examination) : Json();
  if (!findings.why_not_examined.empty()) json["why_no_interpreter"] = findings.why_not_examined;
  print(json);
  print_warnings(findings);
}

}  // namespace tensmith::tools
