#include "tools/verify/layer_losses.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "ir/lists.h"
#include "tools/verify/difference.h"

namespace tensmith::tools {
namespace {

using Layers = std::vector<size_t>;

// Each trial costs a call of the whole model. So layers are first tried in groups, and then singly
// only in the worst groups: a layer that stands out makes its group stand out.
constexpr size_t kGroupSize = 8;
constexpr size_t kFewestSingleTrials = 16;
// A layer is worth leaving out if its effect is at least this share of the worst one's.
constexpr double kShareOfWorst = 0.5;

class Trials {
 public:
  Trials(size_t count, Session& probe, const Calls& calls, std::span<const std::string> states)
      : all(count), probe_(probe), calls_(calls), states_(states) {
    std::iota(all.begin(), all.end(), 0);
    exact_ = call(all, false);
    for (const Result& sums : sums_) {
      std::array<double, 2> squares{};
      std::memcpy(squares.data(), sums.value.bytes().data(), sizeof squares);
      const auto [noise, signal] = squares;
      own.push_back(noise == 0 && signal == 0 ? std::nullopt
                                              : std::optional(std::sqrt(noise / signal)));
    }
  }

  Results with_lossy(const Layers& layers) { return call(layers, true); }
  double error_of(const Results& results) const {
    double worst = 0;
    for (size_t i = 0; i < results.size(); ++i) {
      const double error = compare(results[i].value.view(), exact_[i].value.view()).error;
      if (is_worse(error, worst)) worst = error;
    }
    return worst;
  }
  double effect_of(const Layers& layers) { return error_of(with_lossy(layers)); }

  Layers all;
  std::vector<std::optional<double>> own;

 private:
  Results call(const Layers& layers, bool passes_on) {
    std::vector<uint8_t> switches(all.size());
    for (const size_t layer : layers) switches[layer] = 1;
    switches.push_back(passes_on ? 1 : 0);
    std::vector<TensmithTensor> views;
    views.reserve(switches.size());
    for (uint8_t& each : switches) views.push_back({.data = &each, .dtype = TENSMITH_BOOL});

    Results results = calls_.make(probe_, states_, views);
    const auto end =
        results.begin() + std::ranges::count(results, Result::Role::output, &Result::role);
    const auto begin = end - std::ssize(all);
    sums_.assign(std::make_move_iterator(begin), std::make_move_iterator(end));
    results.erase(begin, end);
    return results;
  }

  Session& probe_;
  const Calls& calls_;
  std::span<const std::string> states_;
  Results exact_;
  Results sums_;  // of the last call
};

bool is_greater(const std::optional<double>& loss, const std::optional<double>& other) {
  return is_worse(loss.value_or(-1), other.value_or(-1));
}

// `layers` is ordered by their own losses, so a group's members are alike.
Layers worth_single_trials(const Layers& layers, size_t count, Trials& trials) {
  if (layers.size() <= count + (layers.size() / kGroupSize)) return layers;
  std::vector<std::pair<double, Layers>> groups;
  for (size_t at = 0; at < layers.size(); at += kGroupSize) {
    Layers group = part(layers, at, std::min(at + kGroupSize, layers.size()));
    groups.emplace_back(trials.effect_of(group), std::move(group));
  }
  std::ranges::stable_sort(groups, is_worse, &std::pair<double, Layers>::first);
  Layers chosen;
  for (size_t i = 0; chosen.size() < count; ++i) chosen = joined(chosen, groups[i].second);
  return chosen;
}

// --keep-float takes a name for the later uses of a module too, and for the layers inside it.
bool is_kept_by(const std::string& name, const LossyLayer& layer) {
  const size_t end = name.size();
  return layer.is_quantized && layer.name.starts_with(name) &&
         (layer.name.size() == end || layer.name.find_first_of("#./", end) == end);
}

// `losses` has the layers in `order`. At least one stays quantized, as --quantize requires.
void advise(std::span<const LossyLayer> layers, const Layers& order, size_t top, Trials& trials,
            LayerLosses& losses) {
  const double least = kShareOfWorst * losses.layers.front().effect.value_or(0);
  Layers remaining = order;
  for (size_t rank = 0; rank < std::min(top, order.size()); ++rank) {
    const double effect = losses.layers[rank].effect.value_or(0);
    if (effect == 0 || is_worse(least, effect)) break;
    const std::string& name = losses.layers[rank].name;
    Layers rest = remaining;
    if (std::erase_if(rest, [&](size_t i) { return is_kept_by(name, layers[i]); }) == 0 ||
        std::ranges::none_of(rest, [&](size_t i) { return layers[i].is_quantized; })) {
      continue;
    }
    remaining = std::move(rest);
    losses.keep_float.push_back(name);
  }
  if (!losses.keep_float.empty()) losses.error_without = trials.effect_of(remaining);
}

}  // namespace

LayerLosses measure_layers(std::span<const LossyLayer> layers, Session& probe, const Calls& calls,
                           std::span<const std::string> states, size_t top) {
  Trials trials(layers.size(), probe, calls, states);
  Layers order = trials.all;
  std::ranges::stable_sort(order, is_greater, [&](size_t layer) { return trials.own[layer]; });
  std::vector<std::optional<double>> effects(layers.size());
  for (const size_t layer :
       worth_single_trials(order, std::max(kFewestSingleTrials, 2 * top), trials)) {
    effects[layer] = trials.effect_of({layer});
  }
  std::ranges::stable_sort(order, is_greater, [&](size_t layer) { return effects[layer]; });

  LayerLosses losses{.lossy = trials.with_lossy(trials.all)};
  losses.together = trials.error_of(losses.lossy);
  for (const size_t i : order) {
    losses.layers.push_back({layers[i].name, layers[i].form, trials.own[i], effects[i]});
  }
  advise(layers, order, top, trials, losses);
  return losses;
}

}  // namespace tensmith::tools
