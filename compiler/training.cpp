#include "compiler/training.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fnmatch.h>

#include <algorithm>

#include "frontend/import.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/known_values.h"
#include "ir/rewrite.h"
#include "passes/autodiff/autodiff.h"
#include "passes/autodiff/whole_graph.h"

namespace tensmith {
namespace {

using Names = absl::flat_hash_set<std::string>;
using Hyper = ops::Optimizer::Options;

Hyper parse_hyper(const std::vector<std::string>& assignments) {
  Hyper hyper;
  for (const std::string& assignment : assignments) {
    const auto refuse = [&] {
      fail("cannot take '", assignment, "' for a hyperparameter: expected NAME=VALUE, with a ",
           "number, two numbers with a comma between them, true or false");
    };
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) refuse();
    const auto [entry, is_new] = hyper.try_emplace(assignment.substr(0, equals));
    if (!is_new) fail("the hyperparameter '", entry->first, "' is given twice");
    const std::string value = absl::AsciiStrToLower(assignment.substr(equals + 1));
    for (const absl::string_view text : absl::StrSplit(value, ',')) {
      double& number = entry->second.emplace_back(text == "true" ? 1 : 0);
      if (text != "true" && text != "false" && !absl::SimpleAtod(text, &number)) refuse();
    }
  }
  return hyper;
}

std::optional<double> take_limit(Hyper& hyper, const std::string& name) {
  const auto entry = hyper.extract(name);
  if (entry.empty()) return std::nullopt;
  if (entry.mapped().size() != 1 || !(entry.mapped()[0] > 0)) {
    fail("the option '", name, "' must be one positive number");
  }
  return entry.mapped()[0];
}

// ONNX cannot update a tensor, so batch normalization gives its new statistics as results. Those
// become the model's last outputs. Gives the initializer that each replaces.
std::vector<std::string> expose_onnx_statistics(captured::Model& model) {
  absl::flat_hash_map<std::string, int> uses;
  captured::for_each_call(model.body, [&](const captured::Call& call) {
    for (const captured::Argument& argument : call.arguments) {
      if (const auto* input = std::get_if<captured::Reference>(&argument.value))
        ++uses[input->name];
    }
  });
  absl::flat_hash_map<std::string, captured::Stored*> initializers;
  for (captured::Stored& stored : model.body.stored) initializers[stored.name] = &stored;

  constexpr size_t kMeanInput = 3;  // the variance follows
  std::vector<std::string> statistics;
  for (captured::Call& call : model.body.calls) {
    if (call.target != "onnx.BatchNormalization") continue;
    const auto mode = call.keywords.find("training_mode");
    const Expr* flag =
        mode == call.keywords.end() ? nullptr : std::get_if<Expr>(&mode->second.value);
    for (size_t at = kMeanInput; at < std::min(call.arguments.size(), kMeanInput + 2); ++at) {
      const auto* input = std::get_if<captured::Reference>(&call.arguments[at].value);
      if (input == nullptr || !initializers.contains(input->name)) continue;
      captured::Stored& stored = *initializers.at(input->name);
      stored.is_trainable = false;
      if (flag == nullptr || *flag == 0) continue;
      if (uses.at(stored.name) > 1) {
        fail("cannot update the statistics '", stored.name, "' of ", to_string(call.origin),
             ": another node uses them too; export without merging equal initializers");
      }
      if (stored.parameter_name.empty()) stored.parameter_name = stored.name;
      call.results.resize(std::max<size_t>(call.results.size(), 3));
      std::string& result = call.results[at - kMeanInput + 1];
      if (result.empty()) result = "tensmith.updated." + stored.name;
      model.body.results.push_back({captured::Reference{result}});
      model.output_names.push_back(result);
      statistics.push_back(stored.parameter_name);
    }
  }
  return statistics;
}

Names choose_trained(captured::Model& model, const std::vector<std::string>& frozen) {
  Names trained;
  std::vector<bool> matched(frozen.size());
  for (captured::Stored& stored : model.body.stored) {
    const std::string name = stored.parameter_name.empty() ? stored.name : stored.parameter_name;
    for (size_t i = 0; i < frozen.size(); ++i) {
      if (name != frozen[i] && fnmatch(frozen[i].c_str(), name.c_str(), 0) != 0) continue;
      matched[i] = true;
      stored.is_trainable = false;
    }
    if (!stored.is_trainable) continue;
    if (!stored.overlaps.empty()) {
      fail("cannot train '", name, "', which shares a part of its memory with '", stored.overlaps,
           "'; clone one of them before exporting");
    }
    trained.insert(stored.parameter_name = name);
  }
  for (size_t i = 0; i < frozen.size(); ++i) {
    if (!matched[i]) fail("cannot freeze '", frozen[i], "': no parameter has such a name");
  }
  return trained;
}

size_t find_loss(const Graph& forward) {
  const std::vector<Output>& outputs = forward.signature().outputs;
  auto loss = std::ranges::find(outputs, "loss", &Output::name);
  if (loss == outputs.end()) loss = outputs.begin();
  if (loss == outputs.end() || loss->updates_input) fail("cannot train a model without an output");
  const size_t position = loss - outputs.begin();
  const Type& type = forward.body().results[position].type();
  if (!is_float(type.dtype) || type.element_count() != 1) {
    fail("cannot train on the output '", loss->name, "', which is ", to_string(type),
         ": the loss must be one float, and be the first output or the one named 'loss'");
  }
  return position;
}

// The step's graph, whose inputs all have names of their own.
class StepGraph {
 public:
  Value add_input(const Input& input, const Type& type) {
    if (!names_.insert(input.name).second) {
      fail("a training step needs the name '", input.name, "', which the model already uses");
    }
    return graph.add_input(input, type);
  }
  Value add_state(const std::string& name, const TensorData& initial) {
    return add_input({name, initial}, initial.type());
  }
  void update(Value state, Value value) {
    graph.add_output({graph.signature().inputs[state.index].name, state.index}, value);
  }

  Graph graph;

 private:
  Names names_;
};

bool is_zero(Value gradient) {
  if (gradient.node->prim == Prim::complex)
    return std::ranges::all_of(gradient.node->operands, is_zero);
  const std::optional<Element> splat = splat_value(gradient);
  return splat && std::get<double>(*splat) == 0;
}

}  // namespace

std::optional<TrainingStep> TrainingStep::requested_by(const CompileOptions& options) {
  if (options.train.empty()) {
    if (!options.hyper.empty() || !options.freeze.empty())
      fail("--hyper and --freeze need --train");
    return std::nullopt;
  }
  if (!options.vjp.empty()) fail("--train and --vjp cannot be combined");
  return TrainingStep(options, parse_hyper(options.hyper));
}

TrainingStep::TrainingStep(const CompileOptions& options, Hyper hyper)
    : clip_value_(take_limit(hyper, "clip_value")),
      clip_norm_(take_limit(hyper, "clip_norm")),
      optimizer_(options.train, hyper),
      frozen_(options.freeze) {}

// Each gradient is stored in its parameter's layout, so that the update is one plain loop.
Values TrainingStep::clipped(Values gradients) const {
  if (clip_value_) gradients = ops::clip_grad_value(gradients, *clip_value_);
  for (Value& gradient : gradients) gradient = prims::clone(gradient);
  return clip_norm_ ? ops::clip_grad_norm(gradients, *clip_norm_) : gradients;
}

Graph TrainingStep::lower(captured::Model model) const {
  const std::vector<std::string> statistics = expose_onnx_statistics(model);
  const Names trained = choose_trained(model, frozen_);
  const Graph forward = remove_dead_code(tensmith::lower(model));
  const Signature& signature = forward.signature();
  const size_t loss = find_loss(forward);

  StepGraph step;
  Graph& graph = step.graph;
  Values inputs;
  for (const Value input : forward.body().arguments) {
    const Input& described = signature.inputs[input.index];
    if (described.initial_state && trained.contains(described.name)) {
      fail("cannot train '", described.name, "', which the model itself writes to; freeze it");
    }
    inputs.push_back(step.add_input(described, input.type()));
  }
  const Value lr = step.add_input({"lr"}, {DType::f32, {}});
  absl::flat_hash_map<std::string, Value> replacements;
  std::vector<std::string> names;
  Values parameters;
  for (const Node* node : autodiff::parameters_of(forward)) {
    const std::string& name = node->attributes.text("name");
    if (!trained.contains(name) && std::ranges::count(statistics, name) == 0) continue;
    replacements[name] = step.add_state(name, node->attributes.data("data"));
    if (!trained.contains(name)) continue;
    names.push_back(name);
    parameters.push_back(replacements[name]);
  }
  if (parameters.empty()) fail(model.file_name, " has no parameter to train");

  auto [outputs, all_gradients] = autodiff::value_and_grad(
      [&](const Values& values) {
        auto used = replacements;
        for (size_t i = 0; i < names.size(); ++i) used[names[i]] = values[i];
        Values results = autodiff::call_graph(graph, forward, inputs, used);
        results.insert(results.begin(), prims::reshape(results[loss], {}));
        return results;
      },
      parameters);
  const size_t own_outputs = signature.outputs.size() - statistics.size();
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    if (i < own_outputs) {
      graph.add_output(signature.outputs[i], outputs[i + 1]);
    } else {
      step.update(replacements.at(statistics[i - own_outputs]), outputs[i + 1]);
    }
  }

  // As in PyTorch, a parameter that the loss does not depend on is left alone, and does not decay.
  std::vector<size_t> reached;
  Values gradients;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (is_zero(all_gradients[i])) continue;
    reached.push_back(i);
    gradients.push_back(all_gradients[i]);
  }
  if (reached.empty()) {
    fail("the loss '", signature.outputs[loss].name, "' depends on no parameter that is trained");
  }

  graph.set_origin(std::make_shared<Origin>(Origin{.node = "optimizer"}));
  gradients = clipped(std::move(gradients));
  const Value previous_count = step.add_state("optimizer.step", TensorData::zeros(DType::i64, {}));
  const Value count =
      prims::apply(Prim::add, {previous_count, prims::full_like(previous_count, int64_t{1})});
  step.update(previous_count, count);
  for (size_t k = 0; k < reached.size(); ++k) {
    const Value parameter = parameters[reached[k]];
    const TensorData zeros = TensorData::zeros(parameter.dtype(), to_ints(parameter.shape()));
    Values state;
    for (const std::string& kind : optimizer_.state_names()) {
      state.push_back(step.add_state(concat("optimizer.", kind, ".", names[reached[k]]), zeros));
    }
    const ops::Optimizer::Update update =
        optimizer_.step(parameter, gradients[k], state, count, lr);
    step.update(parameter, update.parameter);
    for (size_t i = 0; i < state.size(); ++i) step.update(state[i], update.state[i]);
  }
  return std::move(graph);
}

}  // namespace tensmith
