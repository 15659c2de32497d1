// The size expressions of .pt2 files, in both notations, and the simplifier behind them.
#include "frontend/pt2/size_text.h"
#include "fuzz/target.h"

namespace tensmith::fuzz {
namespace {

// The last character of a name chooses the bounds.
Expr symbol(const std::string& name) {
  const int kind = name.empty() ? 0 : name.back() & 3;
  if (kind == 0) return Expr::symbol(name, {});
  return Expr::symbol(name, kind == 1 ? Bounds{.low = 0} : Bounds{.low = kind - 1, .high = 512});
}

void check(const std::optional<Expr>& size) {
  if (!size) return;
  require(!to_string(*size).empty(), "a size has no text");
  for (const int64_t each : {2, 7, 512}) {
    const int64_t value = evaluate(*size, [&](const Expr&) { return each; });
    require(value >= size->bounds().low && value <= size->bounds().high, "out of its bounds");
    Substitution values;
    for (const Expr& name : symbols_of(*size)) values[name] = each;
    require(substitute(*size, values) == value, "substituting and evaluating differ");
  }
}

}  // namespace

const Syntax kSyntax = Syntax::text;

void read(std::string_view bytes) {
  check(pt2::parse_size(bytes, symbol));
  check(pt2::parse_guard(bytes, [](const pt2::InputSize& size) {
    return std::optional(symbol("s" + std::to_string(size.axis.value_or(0))));
  }));
}

}  // namespace tensmith::fuzz
