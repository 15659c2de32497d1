// What `--train` compiles: a model's forward pass, its backward pass and the optimizer, as one
// graph whose state is the parameters and the optimizer's tensors.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "frontend/captured.h"
#include "ops/optimizers.h"

namespace tensmith {

class TrainingStep {
 public:
  // Nothing without `train`. Checks what it can without a model.
  static std::optional<TrainingStep> requested_by(const CompileOptions& options);

  Graph lower(captured::Model model) const;

 private:
  TrainingStep(const CompileOptions& options, ops::Optimizer::Options hyper);
  Values clipped(Values gradients) const;

  std::optional<double> clip_value_, clip_norm_;
  ops::Optimizer optimizer_;
  std::vector<std::string> frozen_;
};

}  // namespace tensmith
