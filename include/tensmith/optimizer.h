// The optimizers of torch.optim, and gradient clipping, for trees of parameters.
#pragma once

#include "tensmith/tree.h"

namespace tensmith {
namespace detail {

Tensors clip_grad_norm(const Tensors& gradients, double max_norm);
Tensors clip_grad_value(const Tensors& gradients, double clip_value);

}  // namespace detail

// Holds an optimizer's state, which its copies share. It is a tree, so a jitted function may take
// it as an argument, or capture it.
class Optimizer {
 public:
  // By torch.optim's name, as in {"momentum", 0.9}, {"nesterov", true} or {"betas", {0.9, 0.95}}.
  class Option {
   public:
    Option(std::string name, double value) : name_(std::move(name)), values_{value} {}
    Option(std::string name, std::initializer_list<double> values)
        : name_(std::move(name)), values_(values) {}

    auto fields() { return std::tie(name_, values_); }

   private:
    friend class Optimizer;
    std::string name_;
    std::vector<double> values_;
  };

  // The name is sgd, adam, adamw, rmsprop, adagrad, adadelta, adamax or rprop. The options that are
  // not given have torch.optim's defaults.
  template <class Tree>
  Optimizer(std::string name, const Tree& parameters, std::vector<Option> options = {})
      : name_(std::move(name)), options_(std::move(options)) {
    start(tensmith::leaves(parameters));
  }

  // Updates the floats among the parameters, and its own state, in place. A learning rate that
  // changes should be a tensor of rank 0, since a number is compiled in.
  template <class Tree>
  void step(Tree& parameters, const Tree& gradients, const Tensor& learning_rate) {
    update(detail::flatten(parameters), detail::flatten(gradients), learning_rate);
  }
  template <class Tree>
  void step(Tree& parameters, const Tree& gradients, double learning_rate) {
    step(parameters, gradients, tensor(learning_rate));
  }

  auto fields() { return std::tie(name_, options_, steps_, state_); }

 private:
  struct Method;
  void start(const Tensors& parameters);
  void update(const detail::Flat& parameters, const detail::Flat& gradients,
              const Tensor& learning_rate);

  std::string name_;
  std::vector<Option> options_;
  Tensor steps_;
  std::vector<Tensors> state_;  // for each parameter
};

// The gradients, scaled down so that their joint 2-norm is at most `max_norm`.
template <class Tree>
Tree clip_grad_norm(const Tree& gradients, double max_norm) {
  return detail::with_tensors(gradients,
                              detail::clip_grad_norm(tensmith::leaves(gradients), max_norm));
}

// The gradients, with each element clamped to [-clip_value, clip_value].
template <class Tree>
Tree clip_grad_value(const Tree& gradients, double clip_value) {
  return detail::with_tensors(gradients,
                              detail::clip_grad_value(tensmith::leaves(gradients), clip_value));
}

}  // namespace tensmith
