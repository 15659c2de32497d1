#include "compiler/quantization/quantization.h"

#include <absl/strings/str_join.h>
#include <fnmatch.h>

#include <algorithm>

#include "compiler/graph_stages.h"
#include "compiler/quantization/calibration.h"
#include "compiler/quantization/calibration_data.h"
#include "ir/error.h"
#include "ir/suggestion.h"
#include "passes/quantization/float_layers.h"
#include "passes/quantization/quantize_layers.h"
#include "passes/quantization/use_codes.h"

namespace tensmith {
namespace {

using Kind = Scheme::Kind;
using Layers = std::vector<Layer>;

constexpr size_t kNamesInMessage = 8;

Kind kind_asked_by(const CompileOptions& options) {
  require_choice("quantization", options.quantize, kQuantizations);
  if (options.quantize == "int8-weights") return Kind::int8_weights;
  if (options.quantize == "int4-weights") return Kind::int4_weights;
  return options.calibration.empty() ? Kind::int8_dynamic : Kind::int8_static;
}

// A pattern names a layer, with or without its number, or a module around it, or its weight.
bool matches(const std::string& pattern, const Layer& layer) {
  if (pattern.empty()) return false;  // it would be the module around all of ONNX's "/..." names
  const auto fits = [](const std::string& glob, const std::string& name) {
    return name == glob || fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  };
  const std::string unnumbered = layer.name.substr(0, layer.name.rfind('#'));
  return fits(pattern, layer.name) || fits(pattern, unnumbered) || fits(pattern, layer.source) ||
         fits(pattern + "[./]*", layer.name);
}

std::string some_of(const std::vector<LayerRecord>& layers, auto describe) {
  std::vector<std::string> texts;
  for (const LayerRecord& layer :
       std::span(layers).first(std::min(layers.size(), kNamesInMessage))) {
    texts.push_back(describe(layer));
  }
  if (layers.size() > texts.size())
    texts.push_back(concat("and ", layers.size() - texts.size(), " more"));
  return absl::StrJoin(texts, ", ");
}

// Chooses the layers' schemes, and keeps them in a record.
class Planner {
 public:
  explicit Planner(const CompileOptions& options)
      : options_(options), asked_(kind_asked_by(options)), is_matched_(options.keep_float.size()) {
    record_.mode = options.quantize;
    if (asked_ == Kind::int8_static) {
      record_.observer = options.observer.empty() ? "minmax" : options.observer;
    }
  }

  void plan(const Layers& layers, bool has_samples) {
    for (const Layer& layer : layers) {
      if (record_.find(layer) == nullptr)
        record_.layers.push_back(choose(layer, layers, has_samples));
    }
  }

  void check_plan() const {
    if (record_.layers.empty()) {
      fail(
          "there is nothing to quantize: the model has no matrix product, convolution or "
          "embedding with stored float weights");
    }
    for (size_t i = 0; i < is_matched_.size(); ++i) {
      if (is_matched_[i]) continue;
      fail("cannot keep '", options_.keep_float[i], "' in float: no layer has such a name; ",
           "the layers are ",
           some_of(record_.layers, [](const auto& layer) { return layer.name; }));
    }
    if (std::ranges::all_of(record_.layers,
                            [](const auto& layer) { return layer.scheme.kind == Kind::none; })) {
      fail("there is nothing to quantize, since every layer stays in float: ",
           some_of(record_.layers, [](const LayerRecord& layer) {
             return concat(layer.name, " (", layer.reason, ")");
           }));
    }
  }

  // For the layers that were planned first.
  void fix_ranges(const Graph& graph, const Layers& layers, StageLog& log) {
    Layers observed;
    std::vector<LayerRecord*> records;
    for (size_t i = 0; i < layers.size(); ++i) {
      if (record_.layers[i].scheme.kind != Kind::int8_static) continue;
      observed.push_back(layers[i]);
      records.push_back(&record_.layers[i]);
    }
    const std::vector<Scheme> schemes = calibrate(graph, observed, options_, log);
    for (size_t i = 0; i < schemes.size(); ++i) {
      records[i]->scheme = schemes[i];
      if (schemes[i].range != Range()) continue;
      records[i]->scheme = {.kind = Kind::int8_dynamic};
      records[i]->reason = "the samples gave it only zeros";
    }
  }

  const QuantizationRecord& record() const { return record_; }

 private:
  LayerRecord choose(const Layer& layer, const Layers& all, bool has_samples) {
    LayerRecord chosen{.name = layer.name, .source = layer.source, .scheme = {.kind = asked_}};
    if (layer.kind == Layer::Kind::embedding && !is_weights_only(asked_)) {
      chosen.scheme.kind = Kind::int8_weights;
    } else if (asked_ == Kind::int8_static && (layer.is_nested || !has_samples)) {
      chosen.scheme.kind = Kind::int8_dynamic;
      chosen.reason =
          has_samples ? "it is in a loop or a branch" : "the first entry point lacks it";
    }
    const std::string_view reason = is_kept(layer)
                                        ? "--keep-float names it"
                                        : reason_to_keep_float(layer, chosen.scheme.kind, all);
    if (!reason.empty()) {
      chosen.scheme.kind = Kind::none;
      chosen.reason = reason;
    }
    return chosen;
  }

  bool is_kept(const Layer& layer) {
    bool kept = false;
    for (size_t i = 0; i < is_matched_.size(); ++i) {
      if (matches(options_.keep_float[i], layer)) is_matched_[i] = kept = true;
    }
    return kept;
  }

  const CompileOptions& options_;
  Kind asked_;
  std::vector<bool> is_matched_;  // for each pattern
  QuantizationRecord record_;
};

void apply_record(Graph& graph, const Layers& layers, const QuantizationRecord& record,
                  StageLog& log) {
  log.start("quantize");
  std::vector<Scheme> schemes;
  for (const Layer& layer : layers) {
    const LayerRecord* recorded = record.find(layer);
    schemes.push_back(recorded != nullptr ? recorded->scheme : Scheme());
  }
  graph = quantize_layers(graph, layers, schemes);
  finish_graph_stage(graph, log);
}

}  // namespace

void check_quantization_options(const CompileOptions& options) {
  if (!options.observer.empty()) require_choice("observer", options.observer, kObservers);
  if (!options.observer.empty() && options.calibration.empty())
    fail("--observer needs --calibrate");
  if (options.quantize.empty()) {
    if (!options.calibration.empty()) fail("--calibrate needs --quantize int8");
    if (!options.keep_float.empty()) fail("--keep-float needs --quantize");
    return;
  }
  if (is_weights_only(kind_asked_by(options)) && !options.calibration.empty()) {
    fail("--calibrate needs --quantize int8, since ", options.quantize,
         " leaves the activations in float");
  }
  if (!options.train.empty() || !options.vjp.empty()) {
    fail("--quantize cannot go with ", options.train.empty() ? "--vjp" : "--train",
         ", since rounding has no gradient; train with fake quantization in the model instead");
  }
  list_samples(options.calibration);
}

QuantizationRecord quantize_graphs(std::span<Graph* const> graphs, const CompileOptions& options,
                                   const Target& target, StageLog& log) {
  if (options.quantize.empty()) return {};
  Planner planner(options);
  std::vector<Layers> layers;
  for (Graph* graph : graphs) {
    if (holds_codes(*graph)) fail("the model is quantized already; compile it without --quantize");
    *graph = run_graph_passes(*graph, target, log);
    layers.push_back(find_layers(*graph));
    planner.plan(layers.back(), /*has_samples=*/graph == graphs.front());
  }
  planner.check_plan();
  if (!options.calibration.empty()) planner.fix_ranges(*graphs.front(), layers.front(), log);
  for (size_t i = 0; i < graphs.size(); ++i)
    apply_record(*graphs[i], layers[i], planner.record(), log);
  return planner.record();
}

void quantize_as_recorded(Graph& graph, const QuantizationRecord& record, const Target& target,
                          StageLog& log) {
  if (record.mode.empty()) return;
  graph = run_graph_passes(graph, target, log);
  apply_record(graph, find_layers(graph), record, log);
}

}  // namespace tensmith
