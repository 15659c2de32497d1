#include "passes/fusion/scheduler.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "ir/error.h"
#include "ir/graph_queries.h"
#include "ir/lists.h"
#include "passes/builders/tile_transform.h"
#include "passes/fusion/in_place.h"
#include "passes/fusion/loop_turns.h"
#include "passes/fusion/partial_updates.h"
#include "passes/fusion/pending_launches.h"
#include "passes/fusion/row_group.h"

namespace tensmith::fusion {
namespace {

// Whether a value's buffer can be the output that reshapes it, before any check between them ran.
bool can_serve_as(const Type& value, const Type& output) {
  const Exprs known = symbols_of(value.element_count());
  const auto is_known = [&](const Expr& size) {
    return std::ranges::all_of(symbols_of(size), [&](const Expr& symbol) {
      return std::ranges::find(known, symbol) != known.end();
    });
  };
  return value == output || (value.element_count() == output.element_count() &&
                             std::ranges::all_of(output.shape, is_known));
}

bool has_own_results(const Node& node) {
  return node.prim == Prim::cond || node.prim == Prim::while_loop || node.prim == Prim::hold ||
         node.prim == Prim::fetch;
}

class Scheduler {
 public:
  Scheduler(const Region& body, const Signature& signature, const Preparable* preparable,
            Catalog& catalog, const FusionOptions& options)
      : body_(body),
        updates_(
            body, signature,
            [&](const Region& all) { return StoragePlan(all, preparable, options.turns_terms); }),
        plan_(updates_.plan()),
        catalog_(catalog),
        launches_(function_, catalog, options) {
    function_.signature = signature;
  }

  Function run() {
    for (Value argument : body_.arguments) {
      const int slot = static_cast<int>(function_.input_types.size());
      buffers_[argument] = add_buffer(argument.type(), Buffer::Home::input, slot);
      function_.input_types.push_back(argument.type());
    }
    std::vector<std::pair<Value, int>> outputs;
    std::vector<std::pair<Value, int>> updates;
    for (Value result : body_.results) {
      const int slot = static_cast<int>(function_.output_types.size());
      function_.output_types.push_back(result.type());
      if (const std::optional<int> input = function_.signature.outputs[slot].updates_input) {
        updates.emplace_back(result, buffer_of(body_.arguments[*input]));
        const auto [target, is_only] =
            targets_.emplace(without_reshapes(result), updates.back().second);
        if (!is_only) target->second.reset();
        continue;
      }
      const int buffer = add_buffer(result.type(), Buffer::Home::output, slot);
      const Value source = without_reshapes(result);
      const bool direct = plan_.is_root(*source.node) && !has_own_results(*source.node) &&
                          !updates_.is_in_place(*source.node) &&
                          can_serve_as(source.type(), result.type()) &&
                          buffers_.emplace(source, buffer).second;
      if (!direct) outputs.emplace_back(result, buffer);
    }
    for (const auto& [value, buffer] : outputs) targets_.erase(without_reshapes(value));
    function_.steps = steps_of(body_, [&] {
      for (const auto& [value, buffer] : outputs) {
        add(Allocate{buffer});
        copy(buffer_of(value), buffer);
      }
      update_inputs(updates);
    });
    launches_.finish();
    return std::move(function_);
  }

 private:
  // The list of steps being written. The open group comes after all of them.
  struct Block {
    Steps steps;
    std::optional<RowGroup> open;
    std::vector<int> unallocated;  // buffers that the open group writes
  };

  int add_buffer(const Type& type, Buffer::Home home = Buffer::Home::temporary, int slot = 0) {
    function_.buffers.push_back({.type = type, .home = home, .slot = slot});
    return static_cast<int>(function_.buffers.size()) - 1;
  }

  int allocate(const Type& type) {
    const int buffer = add_buffer(type);
    add(Allocate{buffer});
    return buffer;
  }

  int buffer_of(Value value) {
    if (!plan_.is_in_memory(value)) value = without_reshapes(value);
    if (const auto found = buffers_.find(value); found != buffers_.end()) return found->second;
    if (plan_.is_root(*value.node) || !plan_.is_in_memory(value)) {
      bug("the result of ", name_of(value.node->prim), " is read before it is stored");
    }
    const int slot = catalog_.stored_slot(value);
    return buffers_[value] = add_buffer(value.type(), Buffer::Home::stored, slot);
  }

  // The buffer of a value that a host step reads.
  int shared_buffer_of(Value value) {
    const int buffer = buffer_of(value);
    launches_.share(buffer);
    return buffer;
  }

  template <class Action>
  void add(Action action) {
    block_->steps.push_back({std::move(action)});
  }

  void copy(int from, int to) {
    launches_.share(from);
    launches_.share(to);
    if (from != to) add(Copy{from, to});
  }

  // No assignment sees the effect of another.
  void assign_together(const std::vector<std::pair<Value, int>>& assignments) {
    absl::flat_hash_set<int> targets;
    for (const auto& [value, target] : assignments) targets.insert(target);
    for (const Copy& step : plan_copies(assignments, targets)) copy(step.from, step.to);
  }

  // Sets aside each source that is among the buffers about to be overwritten.
  std::vector<Copy> plan_copies(const std::vector<std::pair<Value, int>>& assignments,
                                const absl::flat_hash_set<int>& targets) {
    std::vector<Copy> copies;
    for (const auto& [value, target] : assignments) {
      int source = buffer_of(value);
      if (source != target && targets.contains(source)) {
        const int saved = allocate(value.type());
        copy(std::exchange(source, saved), saved);
      }
      copies.push_back({source, target});
    }
    return copies;
  }

  void update_inputs(std::vector<std::pair<Value, int>> updates) {
    absl::flat_hash_set<int> targets;
    for (const auto& [value, target] : updates) targets.insert(target);
    HeldUpdates::Plan plan = held_.finish();
    place_all(std::move(plan.released));
    close_group();
    const absl::flat_hash_set<int> unused(plan.temporaries.begin(), plan.temporaries.end());
    std::erase_if(updates,
                  [&](const auto& update) { return unused.contains(buffer_of(update.first)); });
    for (const int buffer : plan.temporaries) function_.buffers[buffer].type.shape = {0};
    const std::vector<Copy> copies = plan_copies(updates, targets);
    for (Nest& nest : plan.in_place) launch(RowGroup(std::move(nest)));
    for (const Copy& step : copies) copy(step.from, step.to);
  }

  Steps steps_of(const Region& region, absl::FunctionRef<void()> deliver_results) {
    Block block;
    Block* const outer = std::exchange(block_, &block);
    for (const Node* node : region.nodes) {
      if (plan_.is_root(*node)) schedule_node(*node);
    }
    close_group();
    deliver_results();
    block_ = outer;
    return std::move(block.steps);
  }

  void schedule_node(const Node& node) {
    switch (node.prim) {
      case Prim::check:
        return add(
            Check{node.attributes.expr("condition"), node.attributes.text("message"), node.origin});
      case Prim::bind:
        place_all(held_.release({buffer_of(node.operands[0])}));
        close_group();
        return add(
            Bind{node.attributes.expr("symbol"), shared_buffer_of(node.operands[0]), node.origin});
      case Prim::cond:
        return schedule_branch(node);
      case Prim::while_loop:
        return schedule_loop(node);
      case Prim::routine:
        return schedule_routine(node);
      case Prim::hold:
        return schedule_hold(node);
      case Prim::fetch:
        return schedule_fetch(node);
      case Prim::scan:
      case Prim::composite:
        if (is_tile_transform(node)) return schedule_root(node);
        bug(name_of(node.prim), " must be lowered before fusion");
      default:
        return updates_.is_in_place(node) ? schedule_partial_update(node) : schedule_root(node);
    }
  }

  std::vector<int> allocate_results(const Node& node) {
    place_all(held_.release_all());
    close_group();
    std::vector<int> results;
    for (Value result : node.results()) {
      results.push_back(allocate(result.type()));
      buffers_[result] = results.back();
    }
    return results;
  }

  Steps steps_assigning(const Region& region, const std::vector<int>& targets) {
    return steps_of(region, [&] {
      std::vector<std::pair<Value, int>> assignments;
      assignments.reserve(targets.size());
      for (size_t i = 0; i < targets.size(); ++i)
        assignments.emplace_back(region.results[i], targets[i]);
      assign_together(assignments);
    });
  }

  void schedule_branch(const Node& node) {
    const std::vector<int> results = allocate_results(node);
    Branch branch{.predicate = shared_buffer_of(node.operands[0])};
    branch.then = steps_assigning(node.regions[0], results);
    branch.otherwise = steps_assigning(node.regions[1], results);
    add(std::move(branch));
  }

  void schedule_loop(const Node& node) {
    const std::vector<int> carried = allocate_results(node);
    const Region& test = node.regions[0];
    const Region& step = node.regions[1];
    for (size_t i = 0; i < carried.size(); ++i) {
      copy(buffer_of(node.operands[i]), carried[i]);
      buffers_[test.arguments[i]] = carried[i];
      buffers_[step.arguments[i]] = carried[i];
    }
    Loop loop{.turns = known_turns(node)};
    if (!loop.turns) {
      loop.predicate = allocate(test.results[0].type());
      loop.test = steps_assigning(test, {loop.predicate});
    }
    writable_.insert(step.arguments.begin(), step.arguments.end());
    loop.body = steps_assigning(step, carried);
    add(std::move(loop));
  }

  void schedule_hold(const Node& node) {
    Hold hold{.handle = allocate_results(node)[0]};
    hold.from = shared_buffer_of(node.operands[0]);
    if (node.operands.size() > 1) hold.earlier = shared_buffer_of(node.operands[1]);
    hold.kept_bytes = Type{node.operands[0].dtype(), {node.attributes.expr("kept")}}.byte_size();
    add(std::move(hold));
  }

  void schedule_fetch(const Node& node) {
    place_all(held_.release_all());
    close_group();
    const int to = buffers_[node.result()] = add_buffer(node.types[0], Buffer::Home::fetched);
    add(Fetch{shared_buffer_of(node.operands[0]), to});
  }

  void schedule_routine(const Node& node) {
    const RoutineCall call = RoutineCall::of(node.attributes);
    Kernel kernel{.routine = call, .routine_operands = static_cast<int>(node.operands.size())};
    Launch step{.origins = {node.origin}};
    for (Value operand : node.operands) step.buffers.push_back(shared_buffer_of(operand));
    place_all(held_.release(step.buffers));
    close_group();
    for (Value result : node.results()) {
      if (!buffers_.contains(result)) buffers_[result] = add_buffer(result.type());
      step.buffers.push_back(shared_buffer_of(result));
      add(Allocate{step.buffers.back()});
    }
    for (int buffer : step.buffers)
      kernel.buffers.push_back({function_.buffers[buffer].type.dtype});
    for (const Expr& size : joined(call.integers, Exprs{call.tasks, call.scratch, call.cycles})) {
      for (const Expr& symbol : symbols_of(size)) {
        if (std::ranges::count(kernel.symbols, symbol) == 0) kernel.symbols.push_back(symbol);
      }
    }
    add(launches_.of_routine(std::move(step), std::move(kernel)));
  }

  NestContext nest_context() {
    return {plan_, [this](Value value) { return buffer_of(value); }};
  }

  std::vector<Nest> nests_of(const Node& node, int buffer, bool holds_base) {
    std::vector<Nest> nests = nests_for(node, buffer, holds_base, plan_, nest_context().buffer_of);
    if (std::optional<Nest> strided = strided_scatter(node, buffer, nest_context())) {
      nests.back() = std::move(*strided);
    }
    return nests;
  }

  void schedule_partial_update(const Node& scatter) {
    const int input = buffer_of(scatter.operands[0]);
    buffers_[scatter.result()] = input;
    Nest nest = std::move(nests_of(scatter, input, true).front());
    place_all(held_.release_readers_of(input));
    place_all(held_.release(buffers_read_by(nest)));
    if (block_->open && block_->open->conflicts_with(nest)) close_group();
    const auto [places, shape] = places_of(scatter);
    const int saved = allocate({scatter.types[0].dtype, shape});
    add(Save{input, places, saved});
    launch(RowGroup(std::move(nest)));
  }

  // The caches of all layers usually share their places.
  std::pair<int, Shape> places_of(const Node& scatter) {
    const auto [known, is_new] =
        places_.try_emplace(std::pair(part(scatter.operands, 2), scatter.types[0].shape));
    if (is_new) {
      const int buffer = allocate({});
      auto [shape, nest] = overwritten_runs(scatter, buffer, nest_context());
      function_.buffers[buffer].type = {DType::i64, {shape[0]}};
      launch(RowGroup(std::move(nest)));
      known->second = {buffer, std::move(shape)};
    }
    return known->second;
  }

  void schedule_root(const Node& node) {
    const Value result = node.result();
    const bool in_place = node.prim == Prim::scatter && !buffers_.contains(result) &&
                          writable_.contains(node.operands[0]) && plan_.is_last_use_of_base(node);
    const bool is_output = buffers_.contains(result);
    if (!is_output) {
      const int chosen = in_place ? buffer_of(node.operands[0]) : add_buffer(result.type());
      buffers_[result] = chosen;
    }
    const int buffer = buffers_[result];
    if (node.prim == Prim::scatter) writable_.insert(result);
    std::vector<Nest> nests = nests_of(node, buffer, in_place);
    const auto target = targets_.find(result);
    if (target != targets_.end() && target->second && !is_output && !in_place &&
        nests.size() == 1 && HeldUpdates::can_hold(nests[0])) {
      return held_.hold(std::move(nests[0]), *target->second);
    }
    if (nests.empty() && !in_place) add(Allocate{buffer});
    for (size_t number = 0; number < nests.size(); ++number) {
      if (!held_.is_empty()) place_all(held_.release(buffers_read_by(nests[number])));
      place(std::move(nests[number]), number == 0 && !in_place);
    }
  }

  // A nest that has nothing to do with the open group goes before it, which keeps the group open.
  void place(Nest nest, bool allocates) {
    const int buffer = nest.buffer;
    std::optional<RowGroup>& open = block_->open;
    if (open && !open->conflicts_with(nest) &&
        (!nest.by_rows || (open->awaits_product() && open->nests().size() > 1))) {
      if (allocates) add(Allocate{buffer});
      return launch(RowGroup(std::move(nest)));
    }
    if (!open || !open->conflicts_with(nest) || !open->try_add(nest)) {
      close_group();
      open.emplace(std::move(nest));
    }
    if (allocates) block_->unallocated.push_back(buffer);
  }

  void place_all(std::vector<Nest> nests) {
    for (Nest& nest : nests) place(std::move(nest), true);
  }

  void close_group() {
    for (int buffer : std::exchange(block_->unallocated, {})) add(Allocate{buffer});
    if (std::optional<RowGroup> group = std::exchange(block_->open, std::nullopt)) {
      launch(std::move(*group));
    }
  }

  void launch(RowGroup group) { add(launches_.of_group(std::move(group))); }

  const Region& body_;
  const PartialUpdates updates_;
  const StoragePlan& plan_;
  Catalog& catalog_;

  Function function_;
  Block* block_ = nullptr;
  absl::flat_hash_map<Value, int> buffers_;
  absl::flat_hash_set<Value> writable_;  // their buffers may be overwritten after their last use
  // The input that a value updates, unless the call also needs the value elsewhere.
  absl::flat_hash_map<Value, std::optional<int>> targets_;
  HeldUpdates held_;
  // By a scatter's indices and shape: the buffer of its places, and the shape of what it saves.
  absl::flat_hash_map<std::pair<Values, Shape>, std::pair<int, Shape>> places_;
  PendingLaunches launches_;
};

}  // namespace

Function schedule(const Region& body, const Signature& signature, const Preparable* preparable,
                  Catalog& catalog, const FusionOptions& options) {
  return Scheduler(body, signature, preparable, catalog, options).run();
}

}  // namespace tensmith::fusion
