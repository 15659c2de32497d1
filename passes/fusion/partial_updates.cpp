#include "passes/fusion/partial_updates.h"

#include <algorithm>

#include "ir/graph_queries.h"
#include "ir/kernel_body.h"
#include "ir/lists.h"
#include "passes/analysis/typical_size.h"
#include "passes/analysis/view_index.h"

namespace tensmith::fusion {
namespace {

// The value that a view repeats or reshapes. Storing the view itself would be of no use.
Value without_repeats(Value value) {
  while (value.node->prim == Prim::reshape || value.node->prim == Prim::broadcast ||
         value.node->prim == Prim::window) {
    value = value.node->operands[0];
  }
  return value;
}

// Leaves out that many of the first operands.
Values values_read_by(const Node& node, size_t skipped) {
  const Values values = part(node.operands, skipped);
  return node.regions.empty() ? values : joined(values, captured_values(node));
}

// Saving costs more than a copy of the whole tensor when updates outnumber its elements. Those that
// accumulate, as a histogram's do, often will.
bool is_worth_saving(const Node& scatter) {
  const Expr updates = scatter.operands[1].type().element_count();
  const Expr elements = scatter.types[0].element_count();
  if (updates == 0) return false;
  if (scatter.attributes.text("combine") == "replace")
    return !provably_less_equal(elements, updates);
  constexpr int kSparse = 4;  // an update takes a place of 8 bytes, its old value and two copies
  return typical_size(updates) * kSparse <= typical_size(elements);
}

std::optional<Expr> strided_position(const Node& node, const Exprs& index) {
  if (node.prim != Prim::scatter || node.attributes.find("offset") == nullptr) return std::nullopt;
  Expr position = node.attributes.expr("offset");
  const Exprs& strides = node.attributes.exprs("strides");
  for (size_t axis = 0; axis < index.size(); ++axis)
    position = position + index[axis] * strides[axis];
  return position;
}

// Ends in the position of the update at `index`.
Body position_body(const Node& scatter, const Exprs& index, NestContext& context) {
  BodyBuilder builder(context);
  std::optional<Expr> position = strided_position(scatter, index);
  if (!position) {
    const Shape& shape = scatter.types[0].shape;
    Exprs guard;
    position = flatten(
        builder.look_up(scatter, std::span(scatter.operands).subspan(2), shape, index, guard),
        shape);
  }
  Body body = builder.finish(builder.constant(DType::i64, int64_t{0}));
  body.back() = {.kind = Op::Kind::index, .dtype = DType::i64, .index = *position};
  return body;
}

// Whether a step of the counter only moves the position on by that many elements.
bool only_advances(const Body& body, const Expr& counter, const Expr& distance) {
  if (counter.is_constant()) return true;
  return stride_along(body.back().index, counter) == distance &&
         std::none_of(body.begin(), body.end() - 1,
                      [&](const Op& op) { return uses_counter(op, counter); });
}

}  // namespace

PartialUpdates::PartialUpdates(const Region& body, const Signature& signature,
                               absl::FunctionRef<StoragePlan(const Region&)> make_plan)
    : body_(body) {
  choose(signature);
  for (size_t stored = 0; stored != body_.results.size() || !plan_;) {
    stored = body_.results.size();
    plan_.emplace(make_plan(body_));
    std::ranges::copy(stored_too_late(), std::back_inserter(body_.results));
  }
}

bool PartialUpdates::is_in_place(const Node& node) const {
  if (node.prim != Prim::scatter) return false;
  const auto found = overwriters_.find(without_reshapes(node.operands[0]));
  return found != overwriters_.end() && found->second == &node;
}

// A scatter must be the last user of its base.
void PartialUpdates::choose(const Signature& signature) {
  absl::flat_hash_map<Value, const Node*> last_scatters;
  for (const Node* node : body_.nodes) {
    const bool scatters = node->prim == Prim::scatter;
    if (scatters) {
      last_scatters.erase(without_repeats(node->operands[0]));
      last_scatters[without_reshapes(node->operands[0])] = node;
    }
    for (const Value value : values_read_by(*node, scatters ? 1 : 0)) {
      last_scatters.erase(without_repeats(value));
    }
  }
  for (const Value result : body_.results) last_scatters.erase(without_repeats(result));
  for (const Output& output : signature.outputs) {
    if (!output.updates_input) continue;
    auto found = last_scatters.find(body_.arguments[*output.updates_input]);
    while (found != last_scatters.end() && is_worth_saving(*found->second)) {
      overwriters_.insert(*found);
      found = last_scatters.find(found->second->result());
    }
  }
}

// A value that is not stored is computed by its users, which must then precede the first scatter
// that overwrites what it reads.
Values PartialUpdates::stored_too_late() const {
  if (overwriters_.empty()) return {};
  absl::flat_hash_map<Value, int> deadlines;  // as the ids of nodes
  for (const auto& [value, scatter] : overwriters_) deadlines[value] = scatter->id;
  Values late;
  for (const Node* node : body_.nodes) {
    for (const Value value : values_read_by(*node, is_in_place(*node) ? 1 : 0)) {
      const auto found = deadlines.find(without_repeats(value));
      if (found == deadlines.end()) continue;
      const int deadline = found->second;
      if (deadline <= node->id) {
        late.push_back(found->first);
        deadlines.erase(found);
      } else if (node->types.size() == 1 && !plan_->is_in_memory(node->result())) {
        int& own = deadlines.try_emplace(node->result(), deadline).first->second;
        own = std::min(own, deadline);
      }
    }
  }
  return late;
}

std::optional<Nest> strided_scatter(const Node& node, int buffer, NestContext context) {
  if (node.prim != Prim::scatter) return std::nullopt;
  Stage stage{.parallel = counters_over(node.operands[1].shape(), "i")};
  const std::optional<Expr> position = strided_position(node, stage.parallel);
  if (!position) return std::nullopt;
  BodyBuilder body(context);
  stage.epilogue =
      body.finish(body.store(buffer, *position, body.element(node.operands[1], stage.parallel)));
  context.origins.push_back(node.origin);
  return Nest{.stage = std::move(stage),
              .buffer = buffer,
              .origins = std::move(context.origins),
              .faults = std::move(context.faults)};
}

OverwrittenRuns overwritten_runs(const Node& scatter, int places, NestContext context) {
  Stage stage{.parallel = counters_over(scatter.operands[1].shape(), "i")};
  Exprs& index = stage.parallel;
  Body& body = stage.epilogue = position_body(scatter, index, context);
  Expr length = 1;
  for (; !index.empty() && only_advances(body, index.back(), length); index.pop_back()) {
    if (index.back().is_constant()) continue;
    length = length * extent_of(index.back());
    body.back().index = substitute(body.back().index, {{index.back(), 0}});
  }
  const Shape shape = extents_of(index);
  const int position = static_cast<int>(body.size()) - 1;
  body.push_back({.kind = Op::Kind::store,
                  .dtype = DType::i64,
                  .operands = {position},
                  .buffer = places,
                  .index = flatten(index, shape)});
  // Runs of no elements have no indices to check.
  for (Op& op : body) {
    if (op.kind == Op::Kind::lookup && !provably_less_equal(1, length))
      op.guard.push_back(length - 1);
  }
  context.origins.push_back(scatter.origin);
  return {{product(shape), length},
          {.stage = std::move(stage),
           .buffer = places,
           .origins = std::move(context.origins),
           .faults = std::move(context.faults)}};
}

}  // namespace tensmith::fusion
