#include "compiler/verification/comparison.h"

#include <algorithm>

#include "compiler/verification/rounding.h"

namespace tensmith::verification {
namespace {

// An element is loose if it may be off by this part of itself and of its tensor's typical one.
constexpr double kLoose = 0.01;
constexpr double kLooseIn16Bits = 0.5;
constexpr double kLooseShareOfVague = 0.1;

class Looseness {
 public:
  explicit Looseness(const TensorData& tensor) : x_(tensor) {
    if (!is_float(tensor.dtype)) return;
    part_ = bit_width(tensor.dtype) == 16 ? kLooseIn16Bits : kLoose;
    const int64_t count = tensor.element_count();
    double squares = 0;
    for (int64_t i = 0; i < count; ++i) squares += std::isfinite(x_[i]) ? x_[i] * x_[i] : 0;
    typical_ = std::sqrt(squares / count);
  }

  bool is_far(int64_t position, double distance) const {
    return distance > part_ * (std::abs(x_[position]) + typical_);
  }

 private:
  Numbers x_;
  double part_ = 0, typical_ = 0;
};

bool is_vague(const Shadowed& tensor, bool is_strict = false) {
  if (!tensor.has_shadow()) return false;
  const Looseness looseness(tensor.value);
  const Numbers variance(tensor.shadow);
  const int64_t count = tensor.value.element_count();
  int64_t loose = 0;
  for (int64_t i = 0; i < count; ++i)
    loose += looseness.is_far(i, allowed_error(variance[i])) ? 1 : 0;
  return loose > (is_strict ? 0 : kLooseShareOfVague * count);
}

class Estimator : public CaseWatcher {
 public:
  using CaseWatcher::CaseWatcher;

  // Once rounding can change a size or the way taken, nothing can be said of what follows.
  bool is_lost = false;

  void cast_shadows(const Step& step, std::span<Shadowed> results) override {
    if (step.node.prim == Prim::bind) is_lost |= !is_exact(step.operands[0]);
    if (is_lost) return;
    for (Shadowed& result : results) result.shadow = estimate_rounding(step, result.value);
  }

  void see_predicate(const Node& node, const Shadowed& predicate) override {
    CaseWatcher::see_predicate(node, predicate);
    is_lost |= !is_exact(predicate);
  }
};

class VagueNodeFinder : public Estimator {
 public:
  VagueNodeFinder(const Case& subject, const Compile& compile, bool is_strict)
      : Estimator(subject, compile), is_strict_(is_strict) {}

  const Node* found = nullptr;

  bool see_results(const Node& node, std::span<const Shadowed> results, Evaluator) override {
    if (has_trait(node.prim, trait::source) || has_trait(node.prim, trait::view)) return true;
    bool has_vague = is_lost;
    for (size_t i = 0; i < results.size(); ++i) {
      const bool is_handle = results[i].value.dtype != node.types[i].dtype;
      has_vague |= !is_handle && is_vague(results[i], is_strict_);
    }
    if (has_computed_ && has_vague) found = &node;
    has_computed_ = true;
    return found == nullptr;
  }

 private:
  bool is_strict_;
  bool has_computed_ = false;
};

// Counts an element, and keeps it if it is the worst so far.
class Tally {
 public:
  void add(int64_t position, double distance, double allowed) {
    if (mismatch_.count++ > 0 && distance <= worst_) return;
    worst_ = distance;
    mismatch_.position = position;
    mismatch_.allowed = allowed;
  }

  void report(std::optional<Mismatch>& first, size_t output, const TensorData& got,
              const TensorData& wanted) const {
    if (first || mismatch_.count == 0) return;
    first = {output, got, wanted, mismatch_.count, mismatch_.position, mismatch_.allowed};
  }

 private:
  Mismatch mismatch_;
  double worst_ = 0;
};

void compare_elements(size_t output, const TensorData& got, const Shadowed& wanted,
                      Comparison& comparison) {
  const Numbers a(got), b(wanted.value), variance(wanted.shadow);
  const bool is_of_floats = is_float(got.dtype);
  const double least = kDeviations * Precision(got.dtype).least;
  const Looseness looseness(wanted.value);
  Tally wrong, own_nans;
  for (int64_t i = 0, count = got.element_count(); i < count; ++i) {
    if (is_of_floats ? a[i] == b[i] : got.at(i) == wanted.value.at(i)) continue;
    if (std::isnan(a[i]) && std::isnan(b[i])) {
      comparison.has_shared_nans = true;
      continue;
    }
    const double allowed = allowed_error(variance[i]) + least;
    const double distance = std::isnan(a[i] - b[i]) ? kUnknown : std::abs(a[i] - b[i]);
    if (distance > allowed || allowed == 0) {
      wrong.add(i, distance, allowed);
    } else if (std::isnan(a[i])) {
      own_nans.add(i, distance, allowed);
    } else if (distance > least && looseness.is_far(i, distance)) {
      comparison.has_excuses = true;
    }
  }
  wrong.report(comparison.mismatch, output, got, wanted.value);
  own_nans.report(comparison.own_nans, output, got, wanted.value);
}

}  // namespace

Expected expect(const Case& subject, const Compile& compile) {
  Estimator estimator(subject, compile);
  Expected expected{estimator.run()};
  if (!estimator.is_lost) return expected;
  expected.has_sure_sizes = false;
  for (Shadowed& output : expected.outputs) {
    output.shadow = tabulate(output.value.sizes, [](int64_t) { return kUnknown; });
  }
  return expected;
}

Comparison compare(const Tensors& results, const Expected& expected) {
  Comparison comparison{.is_vague = !expected.has_sure_sizes};
  for (size_t i = 0; i < results.size(); ++i) {
    const Shadowed& wanted = expected.outputs[i];
    comparison.is_vague |= is_vague(wanted);
    if (results[i].sizes == wanted.value.sizes) {
      compare_elements(i, results[i], wanted, comparison);
    } else if (expected.has_sure_sizes && !comparison.mismatch) {
      comparison.mismatch = {i, results[i], wanted.value};
    }
  }
  return comparison;
}

const Node* find_vague_node(const Case& subject, const Compile& compile, bool is_strict) {
  VagueNodeFinder finder(subject, compile, is_strict);
  finder.run();
  return finder.found;
}

}  // namespace tensmith::verification
