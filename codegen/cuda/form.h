// A kernel with symbolic sizes may have several forms, each for the sizes that meet a condition.
// The host launches the one that applies.
#pragma once

#include <optional>

#include "codegen/cuda/emission.h"

namespace tensmith::cuda {

// Expressions that a form takes may have the symbols that it defines.
class Form {
 public:
  explicit Form(Emission& emission) : emission_(&emission) {}

  const Target& target() const { return emission_->target(); }

  // The part of this form in which the condition is 1.
  Form where(const Expr& condition) const;

  // A symbol for the value, unless that is constant. The bounds must hold if the form is launched.
  Expr define(const Expr& value, Bounds bounds);
  // The least power of two from `value` on, but no more than `most`, which is one.
  Expr define_power_of_two(const Expr& value, int64_t most);

  int add_scratch(DType dtype, const Expr& count) const;
  void launch(Grid grid, absl::FunctionRef<void(Writer&)> lines) const;

 private:
  struct Definition {
    Expr symbol;
    Expr value;
    bool rounds_up = false;  // to a power of two
  };

  Expr on_host(const Expr& expr) const { return substitute(expr, meanings_); }

  Emission* emission_;
  Expr condition_ = 1;
  std::vector<Definition> definitions_;
  Substitution meanings_;  // in terms of the kernel's symbols
};

// Rows start at multiples of a pack only if their length is one, which the simplifier sees once a
// size is written as `lanes * n + remainder`.
struct AlignedForm {
  Form aligned;
  Form others;
  Substitution sizes;  // for `with_sizes`
};
// None if the extent is constant or a multiple already, or if no one size makes it so.
std::optional<AlignedForm> align(const Form& form, const Expr& extent, int64_t lanes);

// Replaces size symbols, also in the extents of the counters. `sizes` gains the new counters.
Exprs with_sizes(const Exprs& counters, Substitution& sizes);
Stage with_sizes(Stage stage, Substitution sizes);

}  // namespace tensmith::cuda
