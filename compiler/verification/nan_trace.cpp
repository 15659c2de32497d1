#include "compiler/verification/nan_trace.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "compiler/verification/shadows.h"
#include "ir/error.h"

namespace tensmith::verification {
namespace {

// The shadow of a NaN or an infinity is a mark: the execution that made it, counting from 1, and
// the position there. Integers and booleans pass marks on, since formulas test and rebuild NaNs.
constexpr double kPositions = 0x1p32;
constexpr size_t kMostEvents = 1 << 20;  // so that a double holds every mark

struct Event {
  Value value;
  bool is_nan = false;
  std::vector<Shadowed> operands;
  TensorData result;
};

// Gives the earlier of two marks, where 0 is none.
double earlier(double a, double b) { return a == 0 || (b != 0 && b < a) ? b : a; }

class Tracer : public CaseWatcher {
 public:
  using CaseWatcher::CaseWatcher;

  void cast_shadows(const Step& step, std::span<Shadowed> results) override {
    // A constant, or a literal without a name, is no event: the node that selects or uses it is.
    if (step.node.prim == Prim::constant) return;
    if (step.node.prim == Prim::literal && step.node.origin == nullptr) return;
    for (int i = 0; i < std::ssize(results); ++i) {
      Shadowed& result = results[i];
      result.shadow = only_moves(step.node) ? move_shadows(step, result.value.sizes)
                                            : mark(step, step.node.result(i), result.value);
    }
  }

  std::vector<NanSource> find_sources(const Values& values) {
    std::vector<NanSource> sources;
    for (const auto& [number, mark] : marks_in_outputs(values, FP_NAN)) {
      NanSource& source = sources.emplace_back(NanSource{appearance(mark)});
      if (const double cause = infinity_before(mark); cause != 0) {
        source.infinity = appearance(cause);
      }
    }
    return sources;
  }

  std::optional<Appearance> find_infinity(const Values& values) {
    const std::map<size_t, double> marks = marks_in_outputs(values, FP_INFINITE);
    if (marks.empty()) return std::nullopt;
    return appearance(marks.begin()->second);
  }

 private:
  // Runs the case, and gives a mark for each event that leaves numbers of that class in an output.
  std::map<size_t, double> marks_in_outputs(const Values& values, int number_class) {
    const std::vector<Shadowed> outputs = run();
    std::map<size_t, double> marks;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Shadowed& output = outputs[i];
      const Numbers x(output.value), given(output.shadow);
      const TensorData complete =
          mark_new(values[i], {}, output.value, [&](int64_t at) { return given[at]; });
      const Numbers all(complete);
      for (int64_t at = output.value.element_count(); at-- > 0;) {
        if (std::fpclassify(x[at]) == number_class) marks[event_number(all[at])] = all[at];
      }
    }
    return marks;
  }

  static size_t event_number(double mark) { return static_cast<size_t>(mark / kPositions) - 1; }
  static int64_t position_of(double mark) {
    return static_cast<int64_t>(std::fmod(mark, kPositions));
  }

  // The mark, if it can account for that element.
  double fitting(double mark, double element, DType dtype) const {
    if (mark == 0 || !is_float(dtype)) return mark;
    return !std::isfinite(element) && events_[event_number(mark)].is_nan == std::isnan(element)
               ? mark
               : 0;
  }

  // Marks the result, with new events for the elements that inherit nothing.
  TensorData mark_new(Value value, std::span<const Shadowed> operands, const TensorData& result,
                      absl::FunctionRef<double(int64_t)> inherited) {
    const Numbers y(result);
    const bool is_of_floats = is_float(result.dtype);
    std::array<double, 2> starts = {};  // of the marks of infinities and of NaNs
    TensorData marks;
    for (int64_t i = 0, count = result.element_count(); i < count; ++i) {
      if (is_of_floats && std::isfinite(y[i])) continue;
      double mark = inherited(i);
      if (mark == 0 && is_of_floats) {
        double& start = starts[std::isnan(y[i]) ? 1 : 0];
        if (start == 0) {
          if (events_.size() == kMostEvents) fail("the model makes too many NaNs to follow");
          events_.push_back({value, std::isnan(y[i]), {operands.begin(), operands.end()}, result});
          start = kPositions * static_cast<double>(events_.size());
        }
        mark = start + static_cast<double>(i);
      }
      if (mark == 0) continue;
      if (marks.bytes == nullptr) marks = TensorData::zeros(DType::f64, result.sizes);
      doubles_of(marks)[i] = mark;
    }
    return marks;
  }

  TensorData mark(const Step& step, Value value, const TensorData& result) {
    const std::span<const Shadowed> operands = step.operands;
    const Numbers y(result);
    if (!has_trait(step.node.prim, trait::elementwise)) {
      if (!is_float(result.dtype)) return {};
      const TensorData spread = spread_marks(step, result);
      return mark_new(value, operands, result, [&](int64_t i) { return Numbers(spread)[i]; });
    }
    return mark_new(value, operands, result, [&](int64_t i) {
      const auto of = [&](const Shadowed& x) {
        return fitting(Numbers(x.shadow)[i], y[i], result.dtype);
      };
      if (step.node.prim == Prim::where) {
        const double chosen = of(operands[Numbers(operands[0].value)[i] != 0 ? 1 : 2]);
        return chosen != 0 ? chosen : of(operands[0]);
      }
      return earlier(of(operands.front()), of(operands.back()));
    });
  }

  // For a node that combines many elements: which events reach each, found by running the node on
  // the NaNs of one event at a time. What reaches the result of a routine is anything.
  TensorData spread_marks(const Step& step, const TensorData& result) const {
    const std::span<const Shadowed> data = step.operands.first(count_data_operands(step.node));
    std::map<size_t, double> firsts;  // by event
    for (const Shadowed& x : data) {
      const Numbers marks(x.shadow);
      for (int64_t i = x.has_shadow() ? x.value.element_count() : 0; i-- > 0;) {
        if (marks[i] != 0) firsts[event_number(marks[i])] = marks[i];
      }
    }
    if (firsts.empty()) return {};
    TensorData spread = TensorData::zeros(DType::f64, result.sizes);
    const std::span<double> marks = doubles_of(spread);
    const bool is_opaque =
        has_trait(step.node.prim, trait::opaque) || step.node.prim == Prim::unpack;
    for (const auto& [number, mark] : firsts) {
      Tensors probes;
      for (const Shadowed& x : data) {
        probes.push_back(tabulate(x.value.sizes, [&, own = Numbers(x.shadow)](int64_t i) {
          return own[i] != 0 && event_number(own[i]) == number ? NAN : 0.0;
        }));
      }
      const TensorData probed = is_opaque ? TensorData() : run_additive(step, result.sizes, probes);
      const Numbers reached(probed), y(result);
      for (int64_t i = 0; i < std::ssize(marks); ++i) {
        if (marks[i] != 0 || !(is_opaque || std::isnan(reached[i]))) continue;
        marks[i] = fitting(mark, y[i], result.dtype);
      }
    }
    return spread;
  }

  double infinity_before(double mark) const {
    const Event& event = events_[event_number(mark)];
    const bool is_elementwise = has_trait(event.value.node->prim, trait::elementwise);
    double first = 0;
    for (const Shadowed& operand : event.operands) {
      const Numbers x(operand.value), marks(operand.shadow);
      const int64_t start = is_elementwise ? position_of(mark) : 0;
      const int64_t end = is_elementwise ? start + 1 : operand.value.element_count();
      for (int64_t i = start; i < end; ++i) {
        if (std::isinf(x[i])) first = earlier(first, marks[i]);
      }
    }
    return first;
  }

  Appearance appearance(double mark) const {
    const Event& event = events_[event_number(mark)];
    const int64_t position = position_of(mark);
    Appearance found{NodeSummary(event.value, event.result), index_of(position, event.result.sizes),
                     Numbers(event.result)[position]};
    if (!has_trait(event.value.node->prim, trait::elementwise)) return found;
    for (const Shadowed& x : event.operands) found.operands.push_back(Numbers(x.value)[position]);
    return found;
  }

  std::vector<Event> events_;
};

}  // namespace

NodeSummary::NodeSummary(const Node& node, std::string type)
    : operation(node.prim == Prim::composite ? node.attributes.text("name") : name_of(node.prim)),
      origin(node.origin),
      type(std::move(type)) {}

NodeSummary::NodeSummary(const Value& result, const TensorData& value)
    : NodeSummary(*result.node, to_string(value.type())) {
  const Node& node = *result.node;
  if (node.prim == Prim::arguments) {
    operation = "input";
    origin = std::make_shared<Origin>(Origin{node.graph->signature().inputs[result.index].name});
  } else if (node.prim == Prim::parameter) {
    origin = std::make_shared<Origin>(Origin{node.attributes.text("name")});
  }
}

std::string NodeSummary::describe() const {
  if (operation == "input" || operation == name_of(Prim::parameter)) {
    return concat("the ", operation, " '", origin->node, "'");
  }
  return origin == nullptr ? operation : concat(operation, " in ", to_string(origin));
}

std::string NanSource::describe() const {
  return concat("a NaN from ", nan.node.describe(),
                infinity ? ", after an infinity from " + infinity->node.describe() : "");
}

std::vector<NanSource> trace_nans(const Case& subject, const Compile& compile) {
  return Tracer(subject, compile).find_sources(subject.graph->body().results);
}

std::optional<Appearance> trace_infinity(const Case& subject, const Compile& compile) {
  return Tracer(subject, compile).find_infinity(subject.graph->body().results);
}

Ints index_of(int64_t position, const Ints& sizes) {
  Ints index(sizes.size());
  for (size_t axis = sizes.size(); axis-- > 0; position /= sizes[axis]) {
    index[axis] = position % sizes[axis];
  }
  return index;
}

}  // namespace tensmith::verification
