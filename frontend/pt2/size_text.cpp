#include "frontend/pt2/size_text.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <exception>
#include <numeric>

#include "ir/limits.h"

namespace tensmith::pt2 {
namespace {

struct Unreadable : std::exception {};

constexpr int64_t kMaxExponent = 16;
constexpr size_t kMaxDecimals = 6;

// True division and floats become exact fractions. No denominator is negative.
struct Number {
  Expr numerator;
  Expr denominator = 1;

  Expr integer() const {
    if (denominator != Expr(1)) throw Unreadable();
    return numerator;
  }
};
using Numbers = std::vector<Number>;

Number operator+(const Number& a, const Number& b) {
  if (a.denominator == b.denominator) return {a.numerator + b.numerator, a.denominator};
  return {a.numerator * b.denominator + b.numerator * a.denominator, a.denominator * b.denominator};
}
Number operator-(const Number& a) { return {-a.numerator, a.denominator}; }
Number operator*(const Number& a, const Number& b) {
  return {a.numerator * b.numerator, a.denominator * b.denominator};
}
Number operator/(const Number& a, const Number& b) {
  if (b.numerator.bounds().low < 0) throw Unreadable();
  return {a.numerator * b.denominator, a.denominator * b.numerator};
}

Number floor_of(const Number& a) { return {floor_div(a.numerator, a.denominator)}; }
Number ceil_of(const Number& a) { return -floor_of(-a); }

Number quotient(const Number& a, const Number& b) {
  return {floor_div(a.numerator * b.denominator, a.denominator * b.numerator)};
}

Number power(const Number& base, const Number& exponent) {
  const Expr count = exponent.integer();
  if (!count.is_constant() || count.constant() > kMaxExponent || count.constant() < -kMaxExponent) {
    throw Unreadable();
  }
  Number result{1};
  for (int64_t i = 0; i < std::abs(count.constant()); ++i) result = result * base;
  return count.constant() < 0 ? Number{1} / result : result;
}

Number extreme(Expr (*choose)(const Expr&, const Expr&), const Number& a, const Number& b) {
  return {choose(a.numerator * b.denominator, b.numerator * a.denominator),
          a.denominator * b.denominator};
}

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

std::optional<Number> call_unary(std::string_view name, const Number& x) {
  if (is_one_of(name, {"Integer", "ToFloat", "Identity", "float", "torch.sym_float"})) return x;
  if (is_one_of(name, {"floor", "FloorToInt", "math.floor"})) return floor_of(x);
  if (is_one_of(name, {"ceiling", "CeilToInt", "math.ceil"})) return ceil_of(x);
  if (is_one_of(name, {"TruncToInt", "math.trunc", "int", "torch.sym_int"})) {
    return floor_of({max(x.numerator, 0), x.denominator}) +
           ceil_of({min(x.numerator, 0), x.denominator});
  }
  if (is_one_of(name, {"Abs", "abs"})) return extreme(max, x, -x);
  return std::nullopt;
}

Number call_binary(std::string_view name, const Number& a, const Number& b) {
  if (name == "Add") return a + b;
  if (name == "Mul") return a * b;
  if (is_one_of(name, {"Max", "max", "torch.sym_max"})) return extreme(max, a, b);
  if (is_one_of(name, {"Min", "min", "torch.sym_min"})) return extreme(min, a, b);
  if (is_one_of(name, {"FloorDiv", "CleanDiv"})) return quotient(a, b);
  if (name == "CeilDiv") return -quotient(-a, b);
  if (is_one_of(name, {"Mod", "PythonMod"})) return {mod(a.integer(), b.integer())};
  if (is_one_of(name, {"Pow", "PowByNatural"})) return power(a, b);
  if (is_one_of(name, {"Rational", "IntTrueDiv", "FloatTrueDiv"})) return a / b;
  throw Unreadable();
}

Number call(std::string_view name, const Numbers& arguments) {
  if (arguments.size() == 1) {
    if (auto result = call_unary(name, arguments[0])) return *result;
    throw Unreadable();
  }
  Number result = arguments[0];
  for (size_t i = 1; i < arguments.size(); ++i) result = call_binary(name, result, arguments[i]);
  return result;
}

// SymPy's form is Python too, so one parser of Python expressions reads both notations.
class Parser {
 public:
  using SymbolOf = absl::FunctionRef<std::optional<Expr>(const std::string&)>;
  using SizeOf = absl::FunctionRef<std::optional<Expr>(const InputSize&)>;

  Parser(std::string_view text, SymbolOf symbol_of, SizeOf size_of)
      : rest_(text), symbol_of_(symbol_of), size_of_(size_of) {}

  std::optional<Expr> parse() {
    try {
      Expr result = disjunction().integer();
      skip_spaces();
      if (!rest_.empty()) return std::nullopt;
      return result;
    } catch (const Unreadable&) {
      return std::nullopt;
    }
  }

 private:
  static bool is_digit(char c) { return std::isdigit(static_cast<unsigned char>(c)) != 0; }
  static bool in_name(char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
  }
  static Number known(const std::optional<Expr>& value) {
    if (!value) throw Unreadable();
    return {*value};
  }
  static Expr truth(const Number& x) {
    const Bounds bounds = x.numerator.bounds();
    return bounds.low >= 0 && bounds.high <= 1 ? x.numerator : 1 - is_equal(x.numerator, 0);
  }

  void skip_spaces() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  }
  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token)) throw Unreadable();
  }
  std::string_view take_while(absl::FunctionRef<bool(char)> belongs) {
    const std::string_view taken =
        rest_.substr(0, std::ranges::find_if_not(rest_, belongs) - rest_.begin());
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string quoted() {
    expect("'");
    const std::string_view text = take_while([](char c) { return c != '\''; });
    expect("'");
    return std::string(text);
  }
  static int64_t to_integer(std::string_view digits) {
    int64_t value = 0;
    if (std::from_chars(digits.begin(), digits.end(), value).ec != std::errc()) throw Unreadable();
    return value;
  }
  Number nested(Number (Parser::*rule)()) {
    if (++depth_ > limits::kExprTextDepth) throw Unreadable();
    Number result = (this->*rule)();
    --depth_;
    return result;
  }

  Number disjunction() {
    Number result = conjunction();
    while (accept("or ")) result = {max(truth(result), truth(conjunction()))};
    return result;
  }
  Number conjunction() {
    Number result = comparison();
    while (accept("and ")) result = {min(truth(result), truth(comparison()))};
    return result;
  }
  Number comparison() {
    if (accept("not ")) return {1 - truth(nested(&Parser::comparison))};
    Number left = sum();
    std::optional<Expr> holds;
    while (true) {
      skip_spaces();
      const std::string_view relation =
          take_while([](char c) { return c == '<' || c == '>' || c == '=' || c == '!'; });
      if (relation.empty()) return holds ? Number{*holds} : left;
      // A guard against overflow, which would itself overflow here. A call checks its own sizes.
      if (relation == "<=" && accept("9223372036854775807 + ")) {
        sum();
        return {holds.value_or(1)};
      }
      const Number right = sum();
      holds = min(holds.value_or(1), compare(relation, left.numerator * right.denominator,
                                             right.numerator * left.denominator));
      left = right;
    }
  }
  static Expr compare(std::string_view relation, const Expr& a, const Expr& b) {
    if (relation == "==") return is_equal(a, b);
    if (relation == "!=") return 1 - is_equal(a, b);
    if (relation == "<") return is_less(a, b);
    if (relation == ">") return is_less(b, a);
    if (relation == "<=") return 1 - is_less(b, a);
    if (relation == ">=") return 1 - is_less(a, b);
    throw Unreadable();
  }
  Number sum() {
    Number result = term();
    while (true) {
      if (accept("+")) {
        result = result + term();
      } else if (accept("-")) {
        result = result + -term();
      } else {
        return result;
      }
    }
  }
  Number term() {
    Number result = factor();
    while (true) {
      if (accept("*")) {
        result = result * factor();
      } else if (accept("//")) {
        result = quotient(result, factor());
      } else if (accept("/")) {
        result = result / factor();
      } else if (accept("%")) {
        result = {mod(result.integer(), factor().integer())};
      } else {
        return result;
      }
    }
  }
  Number factor() {
    if (accept("-")) return -nested(&Parser::factor);
    const Number base = atom();
    return accept("**") ? power(base, nested(&Parser::factor)) : base;
  }
  Number atom() {
    if (accept("(")) {
      Number result = nested(&Parser::disjunction);
      expect(")");
      return result;
    }
    if (!rest_.empty() && is_digit(rest_.front())) return literal();
    const std::string_view name = take_while([](char c) { return in_name(c) || c == '.'; });
    if (name == "True" || name == "False") return {name == "True" ? 1 : 0};
    if (name == "L") return input_size();
    expect("(");
    if (name == "Symbol") {
      const std::string symbol = quoted();
      take_while([](char c) { return c != ')'; });
      expect(")");
      return known(symbol_of_(symbol));
    }
    Numbers arguments = {nested(&Parser::disjunction)};
    while (accept(",")) arguments.push_back(nested(&Parser::disjunction));
    expect(")");
    return call(name, arguments);
  }
  Number literal() {
    std::string digits(take_while(is_digit));
    int64_t scale = 1;
    if (accept(".")) {
      std::string_view decimals = take_while(is_digit);
      while (decimals.ends_with('0')) decimals.remove_suffix(1);
      if (decimals.size() > kMaxDecimals) throw Unreadable();
      digits += decimals;
      for (size_t i = 0; i < decimals.size(); ++i) scale *= 10;
    }
    const int64_t value = to_integer(digits);
    const int64_t common = std::gcd(value, scale);
    return {value / common, scale / common};
  }
  Number input_size() {
    InputSize size;
    while (true) {
      if (accept(".size()[")) {
        size.axis = to_integer(take_while(is_digit));
        expect("]");
        return known(size_of_(size));
      }
      if (accept("[")) {
        size.path.push_back(rest_.starts_with('\'') ? quoted() : std::string(take_while(is_digit)));
        expect("]");
      } else if (accept(".")) {
        size.path.emplace_back(take_while(in_name));
      } else {
        return known(size_of_(size));
      }
    }
  }

  std::string_view rest_;
  SymbolOf symbol_of_;
  SizeOf size_of_;
  int depth_ = 0;
};

}  // namespace

std::optional<Expr> parse_size(std::string_view text,
                               absl::FunctionRef<Expr(const std::string& name)> symbol) {
  const auto symbol_of = [&](const std::string& name) { return std::optional(symbol(name)); };
  const auto no_size = [](const InputSize&) { return std::optional<Expr>(); };
  return Parser(text, symbol_of, no_size).parse();
}

std::optional<Expr> parse_guard(std::string_view text,
                                absl::FunctionRef<std::optional<Expr>(const InputSize&)> size_of) {
  const auto no_symbol = [](const std::string&) { return std::optional<Expr>(); };
  return Parser(text, no_symbol, size_of).parse();
}

}  // namespace tensmith::pt2
