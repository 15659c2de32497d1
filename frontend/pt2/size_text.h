// Reads the two notations in which a .pt2 file states symbolic sizes.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/expr.h"

namespace tensmith::pt2 {

// Both give nothing for text that is malformed, or that integer expressions cannot state.

// SymPy's form, such as "Add(Symbol('s1', positive=True), Integer(-1))".
std::optional<Expr> parse_size(std::string_view text,
                               absl::FunctionRef<Expr(const std::string& name)> symbol);

// A size in a guard: L['pair'][0].size()[1] has the path {"pair", "0"} and the axis 1. An integer
// input has no axis.
struct InputSize {
  std::vector<std::string> path;
  std::optional<int64_t> axis;
};

// Python's form, such as "(L['x'].size()[1] % 2) == 0". A condition has the value 0 or 1.
std::optional<Expr> parse_guard(std::string_view text,
                                absl::FunctionRef<std::optional<Expr>(const InputSize&)> size_of);

}  // namespace tensmith::pt2
