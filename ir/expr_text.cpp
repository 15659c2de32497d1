// Prints symbolic integers, with Python's operators and precedence.
#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "ir/error.h"
#include "ir/expr_node.h"
#include "ir/limits.h"

namespace tensmith {
namespace {

using Kind = Expr::Kind;

std::string print_name(const std::string& name) {
  auto is_word = [](char letter) { return absl::ascii_isalnum(letter) || letter == '_'; };
  if (!name.empty() && !absl::ascii_isdigit(name.front()) && std::ranges::all_of(name, is_word) &&
      name != "min" && name != "max") {
    return name;
  }
  std::string quoted = "\"";
  for (char letter : name) {
    if (letter == '"' || letter == '\\' || letter == '\n') quoted += '\\';
    quoted += letter == '\n' ? 'n' : letter;
  }
  return quoted + '"';
}

// As an operand of *, // or %.
std::string print_factor(const Expr& expr) {
  bool bare = expr.is_constant() ? expr.constant() >= 0
                                 : expr.kind() == Kind::symbol || expr.kind() == Kind::min ||
                                       expr.kind() == Kind::max;
  return bare ? to_string(expr) : concat("(", to_string(expr), ")");
}

// A term of a sum, with the sign that goes before it.
std::string print_term(const Expr& term, bool first) {
  std::span<const Expr> factors = term.kind() == Kind::mul ? term.operands() : std::span(&term, 1);
  int64_t coefficient = 1;
  if (factors.front().is_constant()) {
    coefficient = factors.front().constant();
    factors = factors.subspan(1);
  }
  bool negative = coefficient < 0;
  uint64_t magnitude = negative ? -static_cast<uint64_t>(coefficient) : coefficient;
  std::vector<std::string> parts;
  if (magnitude != 1 || factors.empty()) parts.push_back(concat(magnitude));
  // A leading minus binds tighter than a division.
  bool alone = parts.empty() && factors.size() == 1 && !(first && negative);
  for (const Expr& factor : factors) {
    parts.push_back(alone ? to_string(factor) : print_factor(factor));
  }
  if (first) return concat(negative ? "-" : "", absl::StrJoin(parts, "*"));
  return concat(negative ? " - " : " + ", absl::StrJoin(parts, "*"));
}

}  // namespace

std::string to_string(const Expr& expr) {
  // Parts are shared, so the text can double with each operator of a model.
  if (!expr.is_constant() && ExprNode::of(expr).parts > limits::kExprParts) {
    return concat("long_size_", expr.hash());
  }
  std::span<const Expr> operands = expr.operands();
  switch (expr.kind()) {
    case Kind::constant:
      return concat(expr.constant());
    case Kind::symbol:
      return print_name(expr.name());
    case Kind::add: {
      std::string text;
      for (const Expr& term : operands) text += print_term(term, text.empty());
      return text;
    }
    case Kind::mul:
      return print_term(expr, true);
    case Kind::floor_div:
      return concat(print_factor(operands[0]), "//", print_factor(operands[1]));
    case Kind::mod:
      return concat(print_factor(operands[0]), "%", print_factor(operands[1]));
    case Kind::min:
      return concat("min(", to_string(operands[0]), ", ", to_string(operands[1]), ")");
    case Kind::max:
      return concat("max(", to_string(operands[0]), ", ", to_string(operands[1]), ")");
  }
  bug("an expression of no known kind");
}

}  // namespace tensmith
