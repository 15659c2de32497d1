#include "compiler/verification/reference.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "compiler/importing.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/rewrite.h"
#include "passes/declare_state.h"

namespace tensmith {
namespace {

using Json = nlohmann::json;
using Texts = std::vector<std::string>;

// Libraries from before "options" was recorded get the defaults.
CompileOptions recorded_options(const Json& report, const Json& entry) {
  const Json recorded = report.value("options", Json::object());
  return {.dims = entry.value("dims", recorded.value("dims", Texts())),
          .shapes = entry.value("shapes", recorded.value("shapes", Texts())),
          .vjp = recorded.value("vjp", Texts()),
          .train = recorded.value("train", ""),
          .hyper = recorded.value("hyper", Texts()),
          .freeze = recorded.value("freeze", Texts()),
          .constant_defaults = recorded.value("constant_defaults", false),
          .state = recorded.value("state", Texts())};
}

// The options of --state that can concern the entry point: first those that name it.
Texts state_options_of(const Texts& options, const Json& report, const Json& entry) {
  Texts chosen;
  for (const std::string& option : options) {
    const std::string scope = option.substr(0, option.find(':'));
    const auto has_name = [&](const Json& other) { return other.at("name") == scope; };
    if (has_name(entry)) {
      chosen.insert(chosen.begin(), option.substr(scope.size() + 1));
    } else if (std::ranges::none_of(report.at("entries"), has_name)) {
      chosen.push_back(option);
    }
  }
  return chosen;
}

// The position of the output with which the options replace that state.
std::optional<size_t> replacing_output(const Signature& signature, const std::string& state,
                                       const Texts& options) {
  Graph names;
  const Value input = names.add_input({state}, {DType::f32, {}});
  for (const Output& output : signature.outputs) names.add_output({output.name}, input);
  for (const std::string& option : options) {
    if (!names_an_input(names, option)) continue;
    const Graph paired = declare_state(names, {option});
    const std::vector<Output>& outputs = paired.signature().outputs;
    return std::ranges::find(outputs, state, &Output::name) - outputs.begin();
  }
  return std::nullopt;
}

// One of several entry points may have just the input or just the output of a pair of --state.
Graph with_shared_state(const Graph& source, const Json& states, const Texts& options) {
  Signature signature = source.signature();
  std::vector<Type> types = types_of(source.body().arguments);
  for (const Json& state : states) {
    const std::string name = state.at("name");
    const size_t input =
        std::ranges::find(signature.inputs, name, &Input::name) - signature.inputs.begin();
    if (input < types.size() && signature.inputs[input].initial_state) continue;
    const std::optional<size_t> output =
        state.at("mutated") ? replacing_output(source.signature(), name, options) : std::nullopt;
    if (input == types.size()) {
      if (!output) continue;
      signature.inputs.push_back({name});
      types.push_back(source.body().results[*output].type());
    }
    const Type& type = types[input];
    if (!type.is_static() || (output && source.body().results[*output].type() != type)) {
      fail("'", name, "' is ", to_string(type), ", and cannot be the library's state of that name");
    }
    signature.inputs[input].initial_state = TensorData::zeros(type.dtype, to_ints(type.shape));
    if (output) signature.outputs[*output] = {name, static_cast<int>(input)};
  }

  Graph graph;
  graph.reserve_symbols_of(source);
  Values inputs;
  for (size_t i = 0; i < types.size(); ++i) {
    inputs.push_back(graph.add_input(signature.inputs[i], types[i]));
  }
  inputs.resize(source.body().arguments.size());
  const Values results = inline_region(graph, source.body(), inputs);
  for (size_t i = 0; i < results.size(); ++i) graph.add_output(signature.outputs[i], results[i]);
  return graph;
}

}  // namespace

Reference import_reference(const std::filesystem::path& model, const Artifact& library,
                           int64_t entry, const std::vector<std::string>& operators) {
  const Json report = Json::parse(library.report());
  const Json& own = report.at("entries").at(entry);
  CompileOptions options = recorded_options(report, own);
  options.operators = operators;
  try {
    if (!own.contains("state")) return {options, import_graph(model, options)};
    const Texts state = state_options_of(std::exchange(options.state, {}), report, own);
    return {options, with_shared_state(import_graph(model, options), own.at("state"), state)};
  } catch (const Error& error) {
    throw Error(error.kind(), concat(error.what(), "\n  in reading '", model.string(),
                                     "' with the options that the library was compiled with"));
  }
}

}  // namespace tensmith
