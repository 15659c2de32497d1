// The optimizers of torch.optim as pure functions, and gradient clipping.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ops/scalar.h"

namespace tensmith::ops {

class Optimizer {
 public:
  // By torch.optim's names, with its defaults. A flag is 0 or 1, and `betas` and the like hold two
  // numbers. `lr` is no option, but an operand of `step`.
  using Options = std::map<std::string, std::vector<double>>;

  static std::vector<std::string> names();

  // An unknown name, or an option that is unknown or out of range, is an Error.
  explicit Optimizer(std::string_view name, const Options& options = {});

  // The tensors that are kept for each parameter, such as "exp_avg". Each has the parameter's type,
  // and starts as zeros.
  std::vector<std::string> state_names() const;

  struct Update {
    Value parameter;
    Values state;
  };
  // Step number `count`, from 1 on. That and `lr` have rank 0.
  Update step(Value parameter, Value gradient, const Values& state, Value count, Value lr) const;

 private:
  size_t method_;
  Options options_;
};

// Scales the gradients down, so that their joint 2-norm is at most `max_norm`.
Values clip_grad_norm(Values gradients, double max_norm);
Values clip_grad_value(Values gradients, double clip_value);

}  // namespace tensmith::ops
