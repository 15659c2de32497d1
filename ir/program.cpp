#include "ir/program.h"

namespace tensmith {

void for_each_step(const Steps& steps, absl::FunctionRef<void(const Step&)> visit) {
  for (const Step& step : steps) {
    visit(step);
    if (const auto* branch = std::get_if<Branch>(&step.action)) {
      for_each_step(branch->then, visit);
      for_each_step(branch->otherwise, visit);
    } else if (const auto* loop = std::get_if<Loop>(&step.action)) {
      for_each_step(loop->test, visit);
      for_each_step(loop->body, visit);
    }
  }
}

std::vector<bool> mutated_inputs(const Function& function) {
  std::vector<bool> mutated(function.signature.inputs.size());
  for (const Output& output : function.signature.outputs) {
    if (output.updates_input) mutated[*output.updates_input] = true;
  }
  return mutated;
}

}  // namespace tensmith
