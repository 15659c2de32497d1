#include "ir/program.h"

namespace tensmith {

namespace {

template <class List>
std::vector<List*> lists_in(auto& step) {
  if (auto* branch = std::get_if<Branch>(&step.action)) return {&branch->then, &branch->otherwise};
  if (auto* loop = std::get_if<Loop>(&step.action)) return {&loop->test, &loop->body};
  return {};
}

void walk(auto& steps, const auto& visit) {
  for (auto& step : steps) {
    visit(step);
    for (auto* inner : nested_steps(step)) walk(*inner, visit);
  }
}

}  // namespace

std::vector<Steps*> nested_steps(Step& step) { return lists_in<Steps>(step); }
std::vector<const Steps*> nested_steps(const Step& step) { return lists_in<const Steps>(step); }

void for_each_step(const Steps& steps, absl::FunctionRef<void(const Step&)> visit) {
  walk(steps, visit);
}

void edit_each_step(Steps& steps, absl::FunctionRef<void(Step&)> edit) { walk(steps, edit); }

std::vector<int> written_by(const Launch& launch, const Kernel& kernel) {
  if (kernel.routine) {
    return {launch.buffers.begin() + kernel.routine_operands, launch.buffers.end()};
  }
  std::vector<int> written;
  for (const Stage& stage : kernel.stages) {
    for (const Op& op : stage.epilogue) {
      if (op.kind == Op::Kind::store && op.buffer < std::ssize(launch.buffers)) {
        written.push_back(launch.buffers[op.buffer]);
      }
    }
  }
  return written;
}

std::vector<bool> mutated_inputs(const Function& function) {
  std::vector<bool> mutated(function.signature.inputs.size());
  for (const Output& output : function.signature.outputs) {
    if (output.updates_input) mutated[*output.updates_input] = true;
  }
  return mutated;
}

}  // namespace tensmith
