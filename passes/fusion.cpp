#include "passes/fusion.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "ir/error.h"
#include "ir/graph_queries.h"
#include "ir/limits.h"
#include "passes/analysis/contraction.h"
#include "passes/fusion/anonymous_kernel.h"
#include "passes/fusion/batch_launches.h"
#include "passes/fusion/check_products.h"
#include "passes/fusion/scheduler.h"

namespace tensmith {
namespace {

// A region with just the nodes that compute the value.
Region slice_for(Value value) {
  Region region{.nodes = {value.node}, .results = {value}};
  absl::flat_hash_set<const Node*> seen = {value.node};
  for (size_t next = 0; next < region.nodes.size(); ++next) {
    for (Value operand : region.nodes[next]->operands) {
      if (seen.insert(operand.node).second) region.nodes.push_back(operand.node);
    }
  }
  std::ranges::sort(region.nodes, {}, &Node::id);
  return region;
}

double size_of(const Shape& shape) { return static_cast<double>(product(shape).constant()); }

// About how many scalar operations a node of fixed sizes takes.
double steps_of(const Node& node) {
  if (has_trait(node.prim, trait::view) || has_trait(node.prim, trait::source)) return 0;
  double steps = size_of(node.types[0].shape);
  if (has_trait(node.prim, trait::contraction)) steps *= size_of({depth_of(node)});
  for (const Value operand : node.operands) steps = std::max(steps, size_of(operand.shape()));
  return steps;
}

class ProgramBuilder final : public fusion::Catalog {
 public:
  void schedule_entry(const Graph& graph, const Preparable* preparable,
                      const FusionOptions& options) {
    program_.entries.push_back(
        fusion::schedule(graph.body(), graph.signature(), preparable, *this, options));
    program_.entries.back().name = "main";
  }

  // False if the preparations would make far more of the stored tensors than a real model does.
  bool keeps_to_limits() const {
    absl::flat_hash_set<const Node*> sources;
    int64_t stored = 0;
    double made = 0;
    double largest = 0;
    double steps = 0;
    for (const auto& [slot, value] : prepared_) {
      made += size_of({value.type().byte_size()});
      for (const Node* node : slice_for(value).nodes) {
        const int64_t bytes = node->types[0].byte_size().constant();
        if (is_stored(*node) && sources.insert(node).second) stored += bytes;
        if (steps_of(*node) > 0) largest = std::max(largest, static_cast<double>(bytes));
        steps += steps_of(*node);
      }
    }
    return std::max(made, largest) <= static_cast<double>(limits::expanded_bytes(stored)) &&
           steps <= limits::preparation_steps(stored);
  }

  Program finish() {
    for (const auto& [slot, value] : prepared_) {
      const std::string name = concat("stored", slot);
      Function function =
          fusion::schedule(slice_for(value), {.outputs = {{.name = name}}}, nullptr, *this, {});
      function.name = "prepare_" + name;
      program_.preparations.push_back({slot, std::move(function)});
    }
    return std::move(program_);
  }

  int stored_slot(Value value) override {
    const Node& node = *value.node;
    const int next = static_cast<int>(program_.stored.size());
    if (node.prim == Prim::parameter) {
      // Sibling regions may each have a node for it.
      const std::string& name = node.attributes.text("name");
      const auto [slot, added] = parameters_.emplace(name, next);
      if (added)
        program_.stored.push_back({Stored::Kind::parameter, name, node.attributes.data("data")});
      return slot->second;
    }
    const auto [slot, added] = slots_.emplace(value, next);
    if (added && node.prim == Prim::literal) {
      program_.stored.push_back(
          {.kind = Stored::Kind::literal, .data = node.attributes.data("data")});
    } else if (added) {
      program_.stored.push_back(
          {.kind = Stored::Kind::prepared,
           .data = {.dtype = value.dtype(), .sizes = to_ints(value.shape())}});
      prepared_.emplace_back(next, value);
    }
    return slot->second;
  }

  // The text only narrows the search, since it rounds constants.
  void choose_kernel(Launch& launch, Kernel kernel) override {
    Kernel form = fusion::anonymous(kernel);
    auto& similar = kernels_[to_string(form)];
    for (const auto& [number, known] : similar) {
      if (known != form) continue;
      launch.kernel = number;
      for (size_t i = 0; i < kernel.symbols.size(); ++i) {
        const Expr& own = program_.kernels[number].symbols[i];
        if (own != kernel.symbols[i]) launch.sizes.emplace(own, kernel.symbols[i]);
      }
      return;
    }
    launch.kernel = static_cast<int>(program_.kernels.size());
    similar.emplace_back(launch.kernel, std::move(form));
    program_.kernels.push_back(std::move(kernel));
  }

 private:
  Program program_;
  absl::flat_hash_map<std::string, int> parameters_;
  absl::flat_hash_map<Value, int> slots_;
  std::vector<std::pair<int, Value>> prepared_;
  absl::flat_hash_map<std::string, std::vector<std::pair<int, Kernel>>> kernels_;
};

}  // namespace

Program fuse(const Graph& graph, const FusionOptions& options) {
  const Preparable preparable(graph);
  ProgramBuilder builder;
  builder.schedule_entry(graph, &preparable, options);
  if (!builder.keeps_to_limits()) {
    builder = {};
    builder.schedule_entry(graph, nullptr, options);
  }
  Program program = builder.finish();
  for (Function& entry : program.entries) {
    fusion::check_products(entry.steps, program.kernels);
    fusion::batch_launches(entry, program.kernels);
  }
  return program;
}

}  // namespace tensmith
