#include "compiler/verification/integer_inputs.h"

#include <absl/container/flat_hash_map.h>

#include "ir/known_values.h"

namespace tensmith {
namespace {

std::optional<int64_t> whole_number(Value x) {
  const std::optional<Element> element = splat_value(x);
  if (!element) return std::nullopt;
  if (const auto* integer = std::get_if<int64_t>(&*element)) return *integer;
  const double number = std::get<double>(*element);
  return number == 0 || number == 1 ? std::optional(static_cast<int64_t>(number)) : std::nullopt;
}

// Follows the inputs' elements through what moves, converts, chooses among or shifts them.
class Tracker {
 public:
  explicit Tracker(const Graph& graph) : uses(graph.body().arguments.size()) {
    for (const Value input : graph.body().arguments) {
      if (is_integer(input.dtype())) sources_[input] = {input.index};
    }
    follow(graph.body());
  }

  std::vector<IntegerUse> uses;

 private:
  struct Source {
    int input = 0;
    int64_t offset = 0;
  };
  static constexpr int64_t kMostOffset = int64_t{1} << 32;  // so that no sum of them overflows

  std::optional<Source> source_of(Value x) const {
    const auto found = sources_.find(x);
    return found == sources_.end() ? std::nullopt : std::optional(found->second);
  }

  // Of several, the least shifted counts: a negative index wraps as where(i < 0, i + size, i).
  void pass_on(Value from, Value to, int64_t offset = 0) {
    std::optional<Source> source = source_of(from);
    if (!source || offset < -kMostOffset || offset > kMostOffset) return;
    source->offset += offset;
    Source& known = sources_.try_emplace(to, *source).first->second;
    if (source->offset < known.offset) known = *source;
  }

  void note_indices(const Node& node, size_t first) {
    for (size_t i = first; i < node.operands.size(); ++i) {
      const std::optional<Source> source = source_of(node.operands[i]);
      if (!source) continue;
      const Expr size = node.operands[0].shape()[i - first];
      // A small shift is a reserved row; one by the whole size is the wrap of a negative index.
      const bool wraps = size == source->offset;
      uses[source->input].limits.push_back(wraps ? size : size - source->offset);
    }
  }

  void note_mask(Value x) {
    if (const std::optional<Source> source = source_of(x)) uses[source->input].is_mask = true;
  }

  void follow(const Region& region) {
    for (const Node* node : region.nodes) {
      for (const Region& inner : node->regions) {
        for (size_t i = 0; i < inner.arguments.size(); ++i) {
          pass_on(node->operands[i], inner.arguments[i]);
        }
        follow(inner);
      }
      if (node->regions.empty() && !node->operands.empty()) follow(*node);
    }
  }

  void follow_pair(Prim prim, Value x, Value other, Value result, bool is_first) {
    const std::optional<int64_t> number = whole_number(other);
    if (prim == Prim::add) pass_on(x, result, number.value_or(0));
    if (prim == Prim::sub && !is_first && number == 1) note_mask(x);
    if ((prim == Prim::eq || prim == Prim::ne) && (number == 0 || number == 1)) note_mask(x);
    if (prim == Prim::minimum || prim == Prim::maximum) pass_on(x, result);
  }

  void follow(const Node& node) {
    const Values& operands = node.operands;
    if (node.prim == Prim::gather) note_indices(node, 1);
    if (node.prim == Prim::scatter) note_indices(node, 2);
    if (node.prim == Prim::convert && node.types[0].dtype == DType::boolean) {
      note_mask(operands[0]);
    } else if (has_trait(node.prim, trait::view) || node.prim == Prim::convert ||
               node.prim == Prim::clone || node.prim == Prim::pad || node.prim == Prim::gather) {
      pass_on(operands[0], node.result());
    } else if (node.prim == Prim::cat || node.prim == Prim::where) {
      for (const Value operand : operands) pass_on(operand, node.result());
    } else if (operands.size() == 2 && has_trait(node.prim, trait::elementwise)) {
      follow_pair(node.prim, operands[0], operands[1], node.result(), true);
      follow_pair(node.prim, operands[1], operands[0], node.result(), false);
    }
  }

  absl::flat_hash_map<Value, Source> sources_;
};

}  // namespace

std::vector<IntegerUse> find_integer_uses(const Graph& graph) {
  Tracker tracker(graph);
  std::vector<IntegerUse> passed;
  for (size_t i = 0; i < tracker.uses.size(); ++i) {
    if (!graph.signature().inputs[i].initial_state) passed.push_back(std::move(tracker.uses[i]));
  }
  return passed;
}

}  // namespace tensmith
