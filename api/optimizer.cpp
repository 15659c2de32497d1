#include "tensmith/optimizer.h"

#include <absl/container/flat_hash_set.h>

#include "api/executable.h"
#include "ir/error.h"
#include "ops/optimizers.h"
#include "ops/scalar.h"

namespace tensmith {
namespace {

using api::Access;
using api::Trace;

// Without a compilation for each shape.
Tensor cleared(const Tensor& like) {
  const TensorData data{.dtype = like.dtype(), .sizes = like.sizes()};
  return from_bytes(std::vector<std::byte>(data.byte_size()), data.sizes, data.dtype);
}

// The gradients of integers are left as they are.
Tensors clip(std::string_view name, const Tensors& gradients, Values (*method)(Values, double),
             double limit) {
  return api::perform(name, [&](Trace& trace) {
    Values values = trace.read(gradients);
    Values floats;
    std::ranges::copy_if(values, std::back_inserter(floats), is_inexact, &Value::dtype);
    if (floats.empty()) return values;
    floats = method(floats, limit);
    auto next = floats.begin();
    for (Value& value : values) {
      if (is_inexact(value.dtype())) value = *next++;
    }
    return values;
  });
}

}  // namespace

struct Optimizer::Method {
  static ops::Optimizer of(const Optimizer& optimizer) {
    ops::Optimizer::Options options;
    for (const Option& option : optimizer.options_) {
      if (options.emplace(option.name_, option.values_).second) continue;
      fail("the optimizer's option '", option.name_, "' is given twice");
    }
    return ops::Optimizer(optimizer.name_, options);
  }
};

void Optimizer::start(const Tensors& parameters) {
  const size_t count = Method::of(*this).state_names().size();
  steps_ = tensor(int64_t{0});
  for (const Tensor& parameter : parameters) {
    Tensors& state = state_.emplace_back();
    while (is_inexact(parameter.dtype()) && state.size() < count)
      state.push_back(cleared(parameter));
  }
}

void Optimizer::update(const detail::Flat& parameters, const detail::Flat& gradients,
                       const Tensor& learning_rate) {
  detail::require_same_structure(parameters, gradients, "the tree of gradients");
  if (parameters.tensors.size() != state_.size()) {
    fail("the optimizer was made for ", state_.size(), " parameters, but got ",
         parameters.tensors.size());
  }
  const ops::Optimizer method = Method::of(*this);
  api::perform(name_, [&](Trace& trace) {
    const Value rate = trace.read(learning_rate);
    if (rate.rank() != 0) fail("a learning rate has rank 0, but got ", to_string(rate.type()));
    // A gradient may be the very tensor of some parameter, so all are read first.
    const Values slopes = trace.read(gradients.tensors);
    const Value count = ops::operator+(trace.read(steps_), 1);
    absl::flat_hash_set<const api::TensorState*> seen;
    for (size_t i = 0; i < state_.size(); ++i) {
      const Tensor& parameter = parameters.tensors[i];
      if (!is_inexact(parameter.dtype())) continue;
      if (!seen.insert(&Access::state(parameter)).second) {
        fail("parameter ", i, " is in the tree twice; hold a shared tensor once, and use it twice");
      }
      const Value value = trace.read(parameter);
      const Values state = trace.read(state_[i]);
      if (slopes[i].type() != value.type()) {
        fail("parameter ", i, " is ", to_string(value.type()), ", but its gradient is ",
             to_string(slopes[i].type()));
      }
      if (state.size() != method.state_names().size() ||
          (!state.empty() && state[0].type() != value.type())) {
        fail("parameter ", i, " is ", to_string(value.type()),
             ", but the optimizer was made for one of another type");
      }
      const ops::Optimizer::Update next = method.step(value, slopes[i], state, count, rate);
      trace.assign(parameter, next.parameter);
      for (size_t k = 0; k < state.size(); ++k) trace.assign(state_[i][k], next.state[k]);
    }
    trace.assign(steps_, count);
    return Values();
  });
}

Tensors detail::clip_grad_norm(const Tensors& gradients, double max_norm) {
  return clip("clip_grad_norm", gradients, ops::clip_grad_norm, max_norm);
}

Tensors detail::clip_grad_value(const Tensors& gradients, double clip_value) {
  return clip("clip_grad_value", gradients, ops::clip_grad_value, clip_value);
}

}  // namespace tensmith
