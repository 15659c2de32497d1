#include "compiler/quantization/calibration.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>

#include "compiler/compile.h"
#include "compiler/quantization/calibration_data.h"
#include "compiler/quantization/observers.h"
#include "ir/error.h"
#include "ir/replay.h"
#include "ir/rewrite.h"
#include "ops/ops.h"

namespace tensmith {
namespace {

using namespace ops;

// From a layer's position and its input, to a vector.
using Statistic = absl::FunctionRef<Value(size_t, Value)>;

// Each statistic directly follows the last node before its layer, so no activation lives longer for
// it. Nothing updates the state, so every sample starts from the initial one.
Graph statistics_graph(const Graph& graph, std::span<const Layer> layers, Statistic statistic) {
  Graph result;
  result.reserve_symbols_of(graph);
  Replay copies(result);
  for (const Value input : graph.body().arguments) {
    copies.define({input}, {result.add_input(graph.signature().inputs[input.index], input.type())});
  }
  Values outputs;
  for (const Node* node : graph.body().nodes) {
    if (outputs.size() < layers.size() && layers[outputs.size()].node == node) {
      outputs.push_back(statistic(outputs.size(), copies(layers[outputs.size()].input())));
    }
    copies.copy(*node);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    result.add_output({.name = concat("tensmith.statistic", i)}, outputs[i]);
  }
  return remove_dead_code(result);
}

// The least element of each channel, and then the greatest.
Value extremes(Value x) {
  const Ints rows = axis_range(0, x.rank() - 1);
  return prims::cat({reduce(Prim::amin, x, rows, false), reduce(Prim::amax, x, rows, false)}, 0);
}

Value histogram(Value x, const Range& range) {
  const double per_unit = std::min(kHistogramBins / (double{range.high} - range.low),
                                   double{std::numeric_limits<float>::max()});
  const Value bins = clamp((x - double{range.low}) * per_unit, 0, kHistogramBins - 1);
  const Value none = prims::full(x.graph(), {DType::i64, {kHistogramBins}}, int64_t{0});
  return prims::scatter(none, to(ne(x, 0), DType::i64), {to(bins, DType::i64)},
                        prims::Combine::add);
}

template <class Element>
std::span<const Element> elements_of(const TensmithTensor& vector) {
  return {static_cast<const Element*>(vector.data), static_cast<size_t>(vector.sizes[0])};
}

class Calibrator {
 public:
  Calibrator(const Graph& graph, std::span<const Layer> layers, const CompileOptions& options,
             StageLog& log)
      : graph_(graph), layers_(layers), samples_(list_samples(options.calibration)), log_(log) {}

  std::vector<Scheme> cover_extremes() const {
    std::vector<std::vector<Range>> channels(layers_.size());
    observe([&](size_t i, Value x) { return extremes(smoothed_input(layers_[i], x, {})); },
            [&](size_t i, const TensmithTensor& seen) {
              widen_ranges(channels[i], elements_of<float>(seen), layers_[i]);
            });
    std::vector<Scheme> schemes;
    for (size_t i = 0; i < layers_.size(); ++i) {
      // A convolution's codes are shared with pools and residual sums, which want one scale.
      const Smoothing smoothing =
          layers_[i].kind == Layer::Kind::matmul ? choose_smoothing(channels[i]) : Smoothing();
      schemes.push_back(
          {Scheme::Kind::int8_static, whole_range(channels[i], smoothing), smoothing});
    }
    return schemes;
  }

  void narrow_ranges(std::vector<Scheme>& schemes) const {
    std::vector<Ints> counts(layers_.size(), Ints(kHistogramBins));
    observe(
        [&](size_t i, Value x) {
          return histogram(smoothed_input(layers_[i], x, schemes[i].smoothing), schemes[i].range);
        },
        [&](size_t i, const TensmithTensor& seen) {
          std::ranges::transform(counts[i], elements_of<int64_t>(seen), counts[i].begin(),
                                 std::plus());
        });
    for (size_t i = 0; i < layers_.size(); ++i) {
      Range& range = schemes[i].range;
      if (range != Range()) range = least_error_range(range, counts[i]);
    }
  }

 private:
  using Collect = absl::FunctionRef<void(size_t, const TensmithTensor&)>;

  // The least of no elements is infinity, and the greatest is its negative.
  static void widen_ranges(std::vector<Range>& channels, std::span<const float> seen,
                           const Layer& layer) {
    channels.resize(seen.size() / 2);
    for (size_t i = 0; i < channels.size(); ++i) {
      Range& range = channels[i];
      range = {std::min(seen[i], range.low), std::max(seen[channels.size() + i], range.high)};
      if (!std::isfinite(range.low) || !std::isfinite(range.high)) {
        fail("the model makes a NaN or an infinity of it, in the input of layer '", layer.name,
             "'");
      }
    }
  }

  void observe(Statistic statistic, Collect collect) const {
    CompileOptions native;
    native.progress = [&](const Progress& step) { log_.progress(step.done, step.total); };
    const auto model = compile(statistics_graph(graph_, layers_, statistic), native).load().model;
    TensmithInstance* created = nullptr;
    TensmithError error;
    if (tensmith_instance_create(model.get(), &created, &error) != TENSMITH_OK) {
      fail("cannot calibrate: ", error.message);
    }
    const std::unique_ptr<TensmithInstance, void (*)(TensmithInstance*)> instance(
        created, tensmith_instance_destroy);
    std::vector<const TensmithTensorInfo*> inputs;
    while (const auto* input = tensmith_input(model.get(), 0, std::ssize(inputs))) {
      inputs.push_back(input);
    }
    for (size_t i = 0; i < samples_.size(); ++i) {
      log_.progress(i, samples_.size());
      try {
        call(instance.get(), read_sample(samples_[i], inputs), collect);
      } catch (const Error& refusal) {
        throw Error(refusal.kind(),
                    concat("cannot calibrate with '", samples_[i].name, "': ", refusal.what()));
      }
    }
  }

  void call(TensmithInstance* instance, const std::vector<Array>& arrays, Collect collect) const {
    std::vector<TensmithTensor> inputs(arrays.size());
    std::ranges::transform(arrays, inputs.begin(), &Array::view);
    std::vector<TensmithTensor> outputs(layers_.size());
    TensmithError error;
    if (tensmith_call(instance, 0, inputs.data(), std::ssize(inputs), outputs.data(),
                      std::ssize(outputs), nullptr, &error) != TENSMITH_OK) {
      fail(error.message);
    }
    for (size_t i = 0; i < outputs.size(); ++i) collect(i, outputs[i]);
  }

  const Graph& graph_;
  std::span<const Layer> layers_;
  std::vector<Sample> samples_;
  StageLog& log_;
};

}  // namespace

std::vector<Scheme> calibrate(const Graph& graph, std::span<const Layer> layers,
                              const CompileOptions& options, StageLog& log) {
  log.start("calibrate");
  const Calibrator calibrator(graph, layers, options, log);
  std::vector<Scheme> schemes = calibrator.cover_extremes();
  if (options.observer == "histogram") calibrator.narrow_ranges(schemes);
  return schemes;
}

}  // namespace tensmith
