#include "codegen/cuda/form.h"

#include <algorithm>

#include "codegen/cuda/bodies/occupancy.h"

namespace tensmith::cuda {

Form Form::where(const Expr& condition) const {
  Form part = *this;
  part.condition_ = min(condition_, on_host(condition));
  return part;
}

// The host also computes the grids of the forms that it does not launch, hence the clamp.
Expr Form::define(const Expr& value, Bounds bounds) {
  if (value.is_constant()) return value;
  bounds.low = std::max(bounds.low, std::min(value.bounds().low, bounds.high));
  bounds.high = std::min(bounds.high, std::max(value.bounds().high, bounds.low));
  if (bounds.low == bounds.high) return bounds.low;
  Expr symbol = Expr::symbol(concat("form's ", definitions_.size()), bounds);
  definitions_.push_back({symbol, value});
  meanings_.emplace(symbol, max(on_host(value), bounds.low));
  return symbol;
}

Expr Form::define_power_of_two(const Expr& value, int64_t most) {
  const Expr clamped = min(max(value, 1), most);
  const int64_t low = power_of_two(static_cast<double>(clamped.bounds().low));
  const int64_t high = power_of_two(static_cast<double>(clamped.bounds().high));
  if (low == high) return low;
  Expr symbol = Expr::symbol(concat("form's ", definitions_.size()), {low, high});
  definitions_.push_back({symbol, clamped, true});
  const Expr known = on_host(value);
  Expr meaning = low;
  for (int64_t power = low; power < high; power *= 2) {
    meaning = max(meaning, is_less(power, known) * (2 * power));
  }
  meanings_.emplace(symbol, meaning);
  return symbol;
}

int Form::add_scratch(DType dtype, const Expr& count) const {
  return emission_->add_scratch(dtype, on_host(count));
}

void Form::launch(Grid grid, absl::FunctionRef<void(Writer&)> lines) const {
  grid.blocks = on_host(grid.blocks);
  grid.turns = condition_;
  // Unless it is told this, the assembler delays loads and even spills to fit in more blocks.
  grid.resident_blocks = kMostBlockThreads / grid.threads;
  emission_->launch(grid, [&](Writer& out) {
    for (const auto& [symbol, value, rounds_up] : definitions_) {
      out.bind(symbol,
               rounds_up ? concat("power_of_two(", out.index(value), ")") : out.index(value));
    }
    lines(out);
  });
}

std::optional<AlignedForm> align(const Form& form, const Expr& extent, int64_t lanes) {
  if (mod(extent, lanes).is_constant()) return std::nullopt;
  for (const Expr& size : symbols_of(extent)) {
    const auto [low, high] = size.bounds();
    if (low < 0 || high - low < 2 * lanes) continue;
    for (int64_t remainder = 0; remainder < lanes; ++remainder) {
      const Expr fits = is_equal(mod(size, lanes), remainder);
      Form aligned = form.where(fits);
      const Expr packs = aligned.define(floor_div(size, lanes),
                                        {.low = ceil_div(Expr(low - remainder), lanes).constant()});
      const Substitution sizes = {{size, packs * lanes + remainder}};
      if (mod(substitute(extent, sizes), lanes) == 0) {
        return AlignedForm{aligned, form.where(1 - fits), sizes};
      }
    }
  }
  return std::nullopt;
}

Exprs with_sizes(const Exprs& counters, Substitution& sizes) {
  Exprs resized;
  for (const Expr& counter : counters) {
    if (counter.is_constant()) continue;
    resized.push_back(Expr::counter(counter.name(), substitute(extent_of(counter), sizes)));
    sizes[counter] = resized.back();
  }
  return resized;
}

Stage with_sizes(Stage stage, Substitution sizes) {
  stage.parallel = with_sizes(stage.parallel, sizes);
  stage.serial = with_sizes(stage.serial, sizes);
  substitute_in(stage, sizes);
  return stage;
}

}  // namespace tensmith::cuda
