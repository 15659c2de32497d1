#include "ops/optimizers.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/error.h"
#include "ir/suggestion.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/transcendental.h"

namespace tensmith::ops {
namespace {

// One parameter's step, in its compute type. The formulas read and write it.
struct Step {
  const Optimizer::Options& options;
  Value parameter, gradient;
  std::map<std::string, Value> state;
  Value count, lr;  // f64[]: what depends on these alone is computed in double precision

  double option(const char* name, size_t position = 0) const { return options.at(name)[position]; }
  Value scalar(Value exact) const { return to(exact, parameter.dtype()); }
  Value bias_correction(double beta) const { return 1.0 - pow(beta, count); }
  Value is_first() const { return eq(count, 1); }

  Value decayed_gradient() const {
    const double decay = option("weight_decay");
    return decay == 0 ? gradient : gradient + parameter * decay;
  }
  // Sets a decaying state, and gives it. Without a gradient it would end as a denormal number for
  // good, and each operation on one takes many times as long; next to `eps` it is nothing.
  Value keep(const char* name, Value x) {
    const bool flushes = x.dtype() == DType::f32 && (!options.contains("eps") || option("eps") > 0);
    return state[name] =
               flushes ? where(abs(x) < double{std::numeric_limits<float>::min()}, 0, x) : x;
  }
  // Moves a running average towards `x`, and gives it.
  Value average(const char* name, Value x, double decay) {
    return keep(name, state.at(name) * decay + x * (1 - decay));
  }
  void descend(Value direction, Value rate) { parameter = parameter - direction * scalar(rate); }
};

void sgd(Step& s) {
  Value gradient = s.decayed_gradient();
  if (const double momentum = s.option("momentum"); momentum != 0) {
    const double dampening = s.option("dampening");
    const Value fresh =
        dampening == 0 ? gradient : where(s.is_first(), gradient, gradient * (1 - dampening));
    const Value buffer =
        s.keep("momentum_buffer", s.state.at("momentum_buffer") * momentum + fresh);
    gradient = s.option("nesterov") != 0 ? gradient + buffer * momentum : buffer;
  }
  s.descend(gradient, s.lr);
}

void adam_from(Step& s, Value gradient) {
  const double beta1 = s.option("betas", 0);
  const double beta2 = s.option("betas", 1);
  const Value mean = s.average("exp_avg", gradient, beta1);
  Value squares = s.average("exp_avg_sq", square(gradient), beta2);
  if (s.option("amsgrad") != 0) {
    squares = s.state["max_exp_avg_sq"] = maximum(s.state.at("max_exp_avg_sq"), squares);
  }
  const Value deviation = sqrt(squares) * s.scalar(rsqrt(s.bias_correction(beta2)));
  s.descend(mean / (deviation + s.option("eps")), s.lr / s.bias_correction(beta1));
}

void adam(Step& s) { adam_from(s, s.decayed_gradient()); }

void adamw(Step& s) {
  s.parameter = s.parameter * s.scalar(1.0 - s.lr * s.option("weight_decay"));
  adam_from(s, s.gradient);
}

void rmsprop(Step& s) {
  const Value gradient = s.decayed_gradient();
  Value squares = s.average("square_avg", square(gradient), s.option("alpha"));
  if (s.option("centered") != 0) {
    squares = squares - square(s.average("grad_avg", gradient, s.option("alpha")));
  }
  Value direction = gradient / (sqrt(squares) + s.option("eps"));
  if (const double momentum = s.option("momentum"); momentum != 0) {
    direction = s.keep("momentum_buffer", s.state.at("momentum_buffer") * momentum + direction);
  }
  s.descend(direction, s.lr);
}

void adagrad(Step& s) {
  const Value gradient = s.decayed_gradient();
  Value& sum = s.state.at("sum");
  if (const double start = s.option("initial_accumulator_value"); start != 0) {
    sum = where(s.is_first(), start, sum);
  }
  sum = sum + square(gradient);
  s.descend(gradient / (sqrt(sum) + s.option("eps")),
            s.lr / (1.0 + (s.count - 1) * s.option("lr_decay")));
}

void adadelta(Step& s) {
  const Value gradient = s.decayed_gradient();
  const double eps = s.option("eps");
  const Value squares = s.average("square_avg", square(gradient), s.option("rho"));
  const Value delta = sqrt(s.state.at("acc_delta") + eps) / sqrt(squares + eps) * gradient;
  s.average("acc_delta", square(delta), s.option("rho"));
  s.descend(delta, s.lr);
}

void adamax(Step& s) {
  const Value gradient = s.decayed_gradient();
  const Value mean = s.average("exp_avg", gradient, s.option("betas", 0));
  Value& peak = s.state.at("exp_inf");
  peak = maximum(peak * s.option("betas", 1), abs(gradient) + s.option("eps"));
  s.descend(mean / peak, s.lr / s.bias_correction(s.option("betas", 0)));
}

// The learning rate is only the first step size.
void rprop(Step& s) {
  Value& previous = s.state.at("prev");
  Value& size = s.state.at("step_size");
  const Value agreement = s.gradient * previous;
  size = where(s.is_first(), s.scalar(s.lr), size);
  size = where(agreement > 0, size * s.option("etas", 1),
               where(agreement < 0, size * s.option("etas", 0), size));
  size = clamp(size, s.option("step_sizes", 0), s.option("step_sizes", 1));
  previous = where(agreement < 0, 0, s.gradient);
  s.parameter = s.parameter - sign(previous) * size;
}

struct State {
  const char* name;
  const char* only_with = nullptr;  // an option that is not 0
};

struct Method {
  std::string_view name;
  void (*step)(Step&);
  Optimizer::Options defaults;
  std::vector<State> state;
};

const std::vector<Method>& methods() {
  // clang-format off
  static const std::vector<Method> table = {
      {"sgd", sgd, {{"momentum", {0}}, {"dampening", {0}}, {"weight_decay", {0}}, {"nesterov", {0}}},
       {{"momentum_buffer", "momentum"}}},
      {"adam", adam, {{"betas", {0.9, 0.999}}, {"eps", {1e-8}}, {"weight_decay", {0}}, {"amsgrad", {0}}},
       {{"exp_avg"}, {"exp_avg_sq"}, {"max_exp_avg_sq", "amsgrad"}}},
      {"adamw", adamw, {{"betas", {0.9, 0.999}}, {"eps", {1e-8}}, {"weight_decay", {0.01}}, {"amsgrad", {0}}},
       {{"exp_avg"}, {"exp_avg_sq"}, {"max_exp_avg_sq", "amsgrad"}}},
      {"rmsprop", rmsprop, {{"alpha", {0.99}}, {"eps", {1e-8}}, {"weight_decay", {0}}, {"momentum", {0}}, {"centered", {0}}},
       {{"square_avg"}, {"momentum_buffer", "momentum"}, {"grad_avg", "centered"}}},
      {"adagrad", adagrad, {{"lr_decay", {0}}, {"weight_decay", {0}}, {"initial_accumulator_value", {0}}, {"eps", {1e-10}}},
       {{"sum"}}},
      {"adadelta", adadelta, {{"rho", {0.9}}, {"eps", {1e-6}}, {"weight_decay", {0}}},
       {{"square_avg"}, {"acc_delta"}}},
      {"adamax", adamax, {{"betas", {0.9, 0.999}}, {"eps", {1e-8}}, {"weight_decay", {0}}},
       {{"exp_avg"}, {"exp_inf"}}},
      {"rprop", rprop, {{"etas", {0.5, 1.2}}, {"step_sizes", {1e-6, 50}}},
       {{"prev"}, {"step_size"}}},
  };
  // clang-format on
  return table;
}

size_t find_method(std::string_view name) {
  const std::vector<std::string> names = Optimizer::names();
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  fail("unknown optimizer '", name, "'", did_you_mean(name, names), "; the optimizers are ",
       absl::StrJoin(names, ", "));
}

// What the numbers should be instead, or null.
const char* objection_to(const std::string& name, const std::vector<double>& x) {
  if (name == "nesterov" || name == "amsgrad" || name == "centered" || name == "maximize") {
    return x[0] == 0 || x[0] == 1 ? nullptr : "true or false";
  }
  if (!std::ranges::all_of(x, [](double number) { return std::isfinite(number) && number >= 0; })) {
    return "finite and not negative";
  }
  if (name == "betas" && std::ranges::max(x) >= 1) return "below 1";
  if (name == "rho" && x[0] > 1) return "at most 1";
  if (name == "etas" && (x[0] == 0 || x[0] >= 1 || x[1] <= 1)) {
    return "one number between 0 and 1, and one above 1";
  }
  return name == "step_sizes" && x[0] > x[1] ? "in ascending order" : nullptr;
}

void require_limit(double limit, std::string_view kind) {
  if (!(limit > 0))
    fail("cannot clip gradients to a ", kind, " of ", limit, ": it must be positive");
}

}  // namespace

std::vector<std::string> Optimizer::names() {
  std::vector<std::string> names;
  for (const Method& method : methods()) names.emplace_back(method.name);
  return names;
}

Optimizer::Optimizer(std::string_view name, const Options& options)
    : method_(find_method(name)), options_(methods()[method_].defaults) {
  options_["maximize"] = {0};
  for (const auto& [option, numbers] : options) {
    if (option == "lr") fail("the learning rate is no option: it is an input of each step");
    const auto known = options_.find(option);
    if (known == options_.end()) {
      std::vector<std::string> names;
      for (const auto& entry : options_) names.push_back(entry.first);
      fail(name, " has no option '", option, "'", did_you_mean(option, names), "; its options are ",
           absl::StrJoin(names, ", "));
    }
    const char* objection = known->second.size() == 1 ? "one number" : "two numbers";
    if (numbers.size() == known->second.size()) objection = objection_to(option, numbers);
    if (objection != nullptr) {
      fail("the option '", option, "' must be ", objection, ", but is ",
           absl::StrJoin(numbers, ","));
    }
    known->second = numbers;
  }
  if (name == "sgd" && options_["nesterov"][0] != 0 &&
      (options_["momentum"][0] == 0 || options_["dampening"][0] != 0)) {
    fail("the option 'nesterov' needs a momentum, and no dampening");
  }
}

std::vector<std::string> Optimizer::state_names() const {
  std::vector<std::string> names;
  for (const auto& [name, only_with] : methods()[method_].state) {
    if (only_with == nullptr || options_.at(only_with)[0] != 0) names.emplace_back(name);
  }
  return names;
}

Optimizer::Update Optimizer::step(Value parameter, Value gradient, const Values& state, Value count,
                                  Value lr) const {
  require_inexact(parameter, "optimize");
  const std::vector<std::string> names = state_names();
  if (state.size() != names.size()) {
    fail(methods()[method_].name, " keeps ", names.size(), " tensors for a parameter, but got ",
         state.size());
  }
  if (count.rank() != 0 || lr.rank() != 0) {
    fail("the step count and the learning rate must have rank 0, but are ", to_string(count.type()),
         " and ", to_string(lr.type()));
  }
  // As in PyTorch, the two parts of a complex parameter are trained as two floats.
  const auto as_floats = [](Value x) { return is_complex(x.dtype()) ? view_as_real(x) : widen(x); };
  const auto take = [&](Value x, const std::string& role) {
    if (x.type() != parameter.type()) {
      fail("the ", role, " of a parameter ", to_string(parameter.type()), " cannot be ",
           to_string(x.type()));
    }
    return as_floats(x);
  };
  const auto restore = [&](Value x) {
    return is_complex(parameter.dtype()) ? view_as_complex(x) : to(x, parameter.dtype());
  };
  Step step{.options = options_,
            .parameter = as_floats(parameter),
            .gradient = take(gradient, "gradient"),
            .count = to(count, DType::f64),
            .lr = to(lr, DType::f64)};
  if (step.option("maximize") != 0) step.gradient = -step.gradient;
  for (size_t i = 0; i < names.size(); ++i) step.state[names[i]] = take(state[i], names[i]);
  methods()[method_].step(step);

  Update update{.parameter = restore(step.parameter)};
  for (const std::string& name : names) {
    update.state.push_back(restore(step.state.at(name)));
  }
  return update;
}

Values clip_grad_norm(Values gradients, double max_norm) {
  require_limit(max_norm, "norm");
  OptionalValue total;
  for (const Value gradient : gradients) {
    require_inexact(gradient, "clip");
    const Value squares = to(sum(abs_squared(widen(gradient))), DType::f64);
    total = total ? *total + squares : squares;
  }
  if (!total) return gradients;
  const Value scale = minimum(max_norm / (sqrt(*total) + 1e-6), 1);
  for (Value& gradient : gradients) {
    gradient = in_float(gradient, [&](Value x) { return x * to(scale, x.dtype()); });
  }
  return gradients;
}

Values clip_grad_value(Values gradients, double clip_value) {
  require_limit(clip_value, "value");
  for (Value& gradient : gradients) gradient = clamp(gradient, -clip_value, clip_value);
  return gradients;
}

}  // namespace tensmith::ops
