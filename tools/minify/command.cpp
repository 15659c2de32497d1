#include "tools/minify/command.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <nlohmann/json.hpp>

#include "compiler/arrays/npy.h"
#include "compiler/importing.h"
#include "compiler/verification/cutting.h"
#include "compiler/verification/reduction.h"
#include "ir/text.h"
#include "tools/minify/child_process.h"
#include "tools/output_files.h"
#include "tools/printing.h"
#include "tools/spared_files.h"

namespace tensmith::tools {
namespace {

using namespace verification;
namespace fs = std::filesystem;

const char* name_of(Failure::Kind kind) {
  constexpr std::array kNames = {"mismatch", "nan", "own_nan", "refusal", "bug", "crash", "hang"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string describe(const Failure& failure) {
  switch (failure.kind) {
    case Failure::Kind::mismatch:
      return "compiled code differs from the interpreter";
    case Failure::Kind::own_nan:
      return "compiled code gives a NaN that the interpreter lacks";
    case Failure::Kind::refusal:
      return "an error that the interpreter lacks: " + failure.message;
    case Failure::Kind::bug:
      return "an internal error: " + failure.message;
    default:
      return failure.message;
  }
}

// It takes what the model takes, so inputs can be read for a model that does not compile.
Artifact compile_inputs_alone(const Graph& model) {
  Graph graph;
  for (const Value input : model.body().arguments) {
    const Input& declared = model.signature().inputs[input.index];
    if (!declared.initial_state) graph.add_input(declared, input.type());
  }
  return compile(graph);
}

// The calls of a model, as cases. Each gets the state that compiled code left.
class Series {
 public:
  Series(const Graph& graph, const Compile& compile, double patience)
      : plain_(graph), compile_(compile), patience_(patience) {}

  const Graph& graph() const { return *plain_.graph; }

  std::optional<FailingCase> first_failure(const Calls& calls) const {
    std::optional<Case> subject;
    for (const std::vector<Array>& passed : calls.inputs) {
      const Tensors state = subject ? state_after(*subject) : initial_state(calls.seed);
      subject = {plain_.graph, plain_inputs(plain_, passed, [&](size_t i) { return state[i]; }),
                 patience_};
      if (std::optional<FailingCase> failing = find_failure(*subject, compile_)) return failing;
    }
    return std::nullopt;
  }

 private:
  // This and the next go by the position of the input.
  Tensors initial_state(uint64_t seed) const {
    Tensors state;
    for (const Value input : plain_.graph->body().arguments) {
      const auto& declared = plain_.outer.inputs[input.index];
      TensorData& data = state.emplace_back();
      if (declared.name == kRandomState) {
        data = TensorData::of(DType::i64, {2}, std::array<Element, 2>{static_cast<int64_t>(seed)});
      } else if (declared.initial_state) {
        data = {input.dtype(), to_ints(input.shape()), declared.initial_state->bytes};
      }
    }
    return state;
  }

  Tensors state_after(const Case& subject) const {
    Tensors state = subject.inputs;
    const Tensors results = compile_(*subject.graph)(subject.inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      if (const std::optional<int> input = plain_.outer.outputs[i].updates_input) {
        state[*input] = results[i];
      }
    }
    return state;
  }

  PlainGraph plain_;
  const Compile& compile_;
  std::chrono::duration<double> patience_;
};

FailingCase find_failing_call(const GivenModel& model, const Series& series,
                              std::vector<std::string>& warnings) {
  const Session session(compile_inputs_alone(model.graph), model.rest.inputs);
  std::optional<FailingCase> failing;
  bool is_settled = false;
  const auto gives_nans = [&](const Calls& calls) {
    is_settled = false;
    failing = series.first_failure(calls);
    is_settled = !failing || failing->failure.kind != Failure::Kind::nan;
    return !is_settled;
  };
  const Calls calls = choose_calls(session, model.rest, model.graph, gives_nans, warnings);
  // The last search was of the chosen calls, unless it ended in an error or a NaN.
  if (!is_settled) failing = series.first_failure(calls);
  if (!failing) {
    fail("'", model.rest.library,
         "' does not fail on these inputs: it compiles, agrees with the interpreter and gives no "
         "NaN. Pass the inputs on which it fails with --input");
  }
  return *failing;
}

// The text, and a file for each input.
struct Reproducer {
  Reproducer(const MinifyCommand& options, const Case& small) : subject(small) {
    const fs::path output = options.output;
    command = "tensmith verify " + for_a_shell(output);
    if (!options.target.empty()) command += " --target " + for_a_shell(options.target);
    for (const Input& input : small.graph->signature().inputs) {
      paths.push_back(fs::path(output).replace_extension(concat(paths.size(), ".npy")));
      command += " --input " + for_a_shell(concat(input.name, "=", paths.back()));
    }
    text = concat("# ", absl::StrReplaceAll(command, {{"\n", " "}}), "\n", to_string(*small.graph));
    subject.graph = std::make_shared<Graph>(parse_graph(text));
  }

  void write(const std::string& output) const {
    OutputFiles files;
    files.add(output).write(0, text);
    for (size_t i = 0; i < paths.size(); ++i) {
      const TensorData& input = subject.inputs[i];
      write_npy(files.add(paths[i]), {.data = const_cast<std::byte*>(input.bytes.get()),
                                      .dtype = static_cast<int32_t>(input.dtype) + 1,
                                      .rank = static_cast<int32_t>(input.sizes.size()),
                                      .sizes = input.sizes.data()});
    }
    files.commit();
  }

  Case subject;  // as the text gives it
  std::string command, text;
  std::vector<std::string> paths;
};

size_t count_nodes(const Graph& graph) { return working_nodes(graph, Views::count).size(); }

}  // namespace

void MinifyCommand::run() const {
  if (!names_text_ir(output)) throw UsageError("--output: the name of text IR must end in .ir");
  const std::vector<std::string> spared = files_read(library, inputs);
  check_spares(spared, output, "the small model", "--output");
  OutputFiles().add(output);  // refuses a bad path before any work

  const GivenModel model(*this);
  const Compile compile = in_child_process(compiler_for(model.compiling), timeout);
  std::vector<std::string> warnings;
  const Series series(model.graph, compile, timeout);
  const auto [failing, failure] = find_failing_call(model, series, warnings);
  // What a model of nothing is refused for too, such as a missing GPU, is no fault of this one.
  if (failure.kind == Failure::Kind::refusal &&
      fails_alike({std::make_shared<Graph>()}, failure, compile)) {
    fail(failure.message);
  }
  for (const std::string& warning : warnings) std::cerr << "warning: " << warning << '\n';
  if (!json) std::cout << "The failure: " << describe(failure) << '\n' << std::flush;

  Reduction reduction(failing, failure, compile);
  reduction.drop_nodes();
  reduction.shrink_sizes();
  reduction.drop_nodes();
  const int64_t own_elements = reduction.replace_contents();
  const Reproducer reproducer(*this, reduction.subject());
  if (!fails_alike(reproducer.subject, failure, compile)) {
    fail("the failure does not repeat each time, so no small model shows it");
  }
  for (const std::string& path : reproducer.paths) {
    check_spares(spared, path, "an input of the small model", "--output");
  }
  reproducer.write(output);

  const size_t before = count_nodes(series.graph()), after = count_nodes(*reproducer.subject.graph);
  if (json) {
    return print(Json{{"failure", name_of(failure.kind)},
                      {"message", describe(failure)},
                      {"nodes_before", before},
                      {"nodes", after},
                      {"trials", reduction.trials()},
                      {"own_elements", own_elements},
                      {"output", output},
                      {"inputs", reproducer.paths},
                      {"command", reproducer.command},
                      {"warnings", warnings}});
  }
  std::cout << output << " has " << after << " of the " << before << " nodes, after "
            << reduction.trials() << " trials.\n"
            << "Numbers left in it or its inputs from the model's weights and inputs: "
            << own_elements << "\nThis reproduces it:\n  " << reproducer.command << '\n';
}

}  // namespace tensmith::tools
