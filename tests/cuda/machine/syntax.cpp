#include "cuda/machine/syntax.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <utility>

#include "cuda/machine/machine.h"

namespace tensmith::stand_in {
namespace {

struct TypeFacts {
  std::string_view name;
  uint32_t bytes;
};
constexpr std::array<TypeFacts, 20> kTypes{
    {{"pred", 1}, {"b8", 1},    {"b16", 2},    {"b32", 4},  {"b64", 8}, {"u8", 1},  {"u16", 2},
     {"u32", 4},  {"u64", 8},   {"s8", 1},     {"s16", 2},  {"s32", 4}, {"s64", 8}, {"f16", 2},
     {"bf16", 2}, {"f16x2", 4}, {"bf16x2", 4}, {"tf32", 4}, {"f32", 4}, {"f64", 8}}};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_in_word(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' ||
         c == '%' || c == '.';
}

template <class Number, class... Base>
Number read_number(std::string_view text, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  if (error != std::errc() || end != text.end()) {
    throw Violation(Violation::Kind::bad_ptx, "'" + std::string(text) + "' is not a number");
  }
  return number;
}

uint64_t read_integer(std::string_view text) {
  if (text.ends_with('U')) text.remove_suffix(1);
  if (text.starts_with("0x") || text.starts_with("0X")) {
    return read_number<uint64_t>(text.substr(2), 16);
  }
  if (text.starts_with("0b")) return read_number<uint64_t>(text.substr(2), 2);
  return read_number<uint64_t>(text, text.starts_with('0') ? 8 : 10);
}

std::optional<Space> space_named(std::string_view word) {
  if (word == ".reg") return Space::registers;
  if (word == ".param") return Space::parameter;
  if (word == ".local") return Space::local;
  if (word == ".shared") return Space::shared;
  if (word == ".global") return Space::global;
  if (word == ".const") return Space::constant;
  return std::nullopt;
}

class Parser {
 public:
  explicit Parser(std::string_view ptx) : ptx_(ptx) { next(); }

  Syntax module() {
    Syntax syntax;
    while (!token_.empty()) {
      if (take(".version") || take(".address_size")) {
        next();
      } else if (take(".target")) {
        syntax.architecture = architecture();
      } else if (token_ == ".entry" || token_ == ".func") {
        Function parsed = function();
        if (!parsed.scopes.empty()) syntax.functions.push_back(std::move(parsed));
      } else if (space_named(token_)) {
        declarations(syntax.variables);
      } else if (!take(".visible") && !take(".extern") && !take(".weak") && !skip_note()) {
        fail("a directive");
      }
    }
    if (syntax.architecture == 0) fail(".target");
    return syntax;
  }

 private:
  [[noreturn]] void fail(std::string_view expected) const {
    throw Violation(Violation::Kind::bad_ptx, "expected " + std::string(expected) + ", not '" +
                                                  std::string(token_) + "', at " +
                                                  quote_line(ptx_, line_));
  }

  void skip_to(std::string_view end) {
    const size_t stop = std::min(ptx_.find(end, place_), ptx_.size());
    line_ += std::count(ptx_.begin() + place_, ptx_.begin() + stop, '\n');
    place_ = stop;
  }

  void skip_blanks() {
    while (place_ < ptx_.size()) {
      if (ptx_[place_] <= ' ') {
        line_ += ptx_[place_++] == '\n';
      } else if (ptx_.substr(place_).starts_with("//")) {
        skip_to("\n");
      } else if (ptx_.substr(place_).starts_with("/*")) {
        skip_to("*/");
        place_ = std::min(place_ + 2, ptx_.size());
      } else {
        break;
      }
    }
  }

  // Returns the current token and finds the next, which is empty at the end.
  std::string_view next() {
    skip_blanks();
    const size_t start = place_;
    while (place_ < ptx_.size()) {
      if (is_in_word(ptx_[place_])) {
        ++place_;
      } else if (ptx_.substr(place_).starts_with("::")) {
        place_ += 2;
      } else {
        place_ += place_ == start;
        break;
      }
    }
    return std::exchange(token_, ptx_.substr(start, place_ - start));
  }

  bool take(std::string_view token) {
    if (token_ != token) return false;
    next();
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) fail(token);
  }
  std::string_view word() {
    if (token_.empty() || !is_in_word(token_[0])) fail("a name or a number");
    return next();
  }
  uint64_t integer() { return read_integer(word()); }

  bool skip_note() {
    if (token_ != ".pragma" && token_ != ".loc" && token_ != ".file") return false;
    skip_to("\n");
    next();
    return true;
  }

  int architecture() {
    if (!token_.starts_with("sm_")) fail("an architecture");
    const std::string_view digits = next().substr(3);
    while (take(",")) next();
    return read_number<int>(digits.substr(0, digits.find_first_not_of("0123456789")));
  }

  // What precedes the name.
  Variable variable_head() {
    const std::optional<Space> space = space_named(token_);
    if (!space) fail("a state space");
    next();
    Variable variable{.space = *space};
    bool is_pointer = false;
    while (token_.starts_with('.')) {
      if (const std::optional<Type> type = type_named(token_.substr(1))) {
        next();
        variable.type = *type;
        variable.bytes = bytes_of(*type);
        variable.alignment = std::max(variable.alignment, variable.bytes);
      } else if (take(".align")) {
        const uint32_t alignment = integer();
        if (!std::has_single_bit(alignment)) fail("an alignment before this");
        if (!is_pointer) variable.alignment = std::max(variable.alignment, alignment);
      } else if (take(".ptr") || take(".global")) {
        is_pointer = true;
      } else {
        fail("a type");
      }
    }
    return variable;
  }

  Variable named(Variable variable) {
    variable.name = word();
    if (take("<")) {
      variable.range = integer();
      expect(">");
    }
    while (take("[")) {
      variable.bytes *= token_ == "]" ? 0 : integer();
      expect("]");
    }
    if (take("=")) variable.values = take("{") ? operands("}") : std::vector{operand()};
    return variable;
  }

  void declarations(std::vector<Variable>& variables) {
    const Variable head = variable_head();
    do {
      variables.push_back(named(head));
    } while (take(","));
    expect(";");
  }

  std::vector<Variable> parameters() {
    std::vector<Variable> variables;
    if (!take("(") || take(")")) return variables;
    do {
      variables.push_back(named(variable_head()));
    } while (take(","));
    expect(")");
    return variables;
  }

  Function function() {
    Function function{.is_entry = next() == ".entry"};
    function.results = parameters();
    function.name = word();
    function.parameters = parameters();
    while (token_.starts_with('.')) {
      if (take(".maxntid") || take(".reqntid")) {
        function.most_threads = integer();
        while (take(",")) function.most_threads *= integer();
      } else if (take(".minnctapersm") || take(".maxnreg")) {
        integer();
      } else if (!take(".noreturn") && !skip_note()) {
        fail("a function's body");
      }
    }
    if (take(";")) return function;
    expect("{");
    scope(function);
    return function;
  }

  size_t scope(Function& function) {
    Scope parsed;
    while (!take("}")) {
      if (take("{")) {
        parsed.statements.push_back({.scope = scope(function)});
      } else if (space_named(token_)) {
        declarations(parsed.variables);
      } else if (!take(";") && !skip_note()) {
        parsed.statements.push_back(statement());
      }
    }
    function.scopes.push_back(std::move(parsed));
    return function.scopes.size() - 1;
  }

  Statement statement() {
    Statement statement{.line = line_};
    if (take("@")) statement.guard = operand();
    statement.name = word();
    if (take(":")) {
      statement.kind = take(".branchtargets") ? Statement::Kind::targets : Statement::Kind::label;
    }
    if (statement.kind != Statement::Kind::label) statement.operands = operands(";");
    return statement;
  }

  std::vector<Operand> operands(std::string_view end) {
    std::vector<Operand> list;
    if (take(end)) return list;
    list.reserve(4);
    do {
      list.push_back(operand());
    } while (take(","));
    expect(end);
    return list;
  }

  Operand operand() {
    if (take("{")) return {.kind = Operand::Kind::list, .items = operands("}")};
    if (take("(")) return {.kind = Operand::Kind::list, .items = operands(")")};
    if (take("[")) {
      Operand address{.kind = Operand::Kind::address, .text = word()};
      if (take("+") || token_ == "-") address.offset = bits_of(operand(), Type::s64);
      expect("]");
      return address;
    }
    Operand single{.negated = take("!") || take("-"), .text = word()};
    if (is_digit(single.text[0])) single.kind = Operand::Kind::number;
    if (take("|")) return {.kind = Operand::Kind::list, .items = {single, operand()}};
    return single;
  }

  std::string_view ptx_;
  size_t place_ = 0;
  uint32_t line_ = 1;
  std::string_view token_;
};

}  // namespace

std::optional<Type> type_named(std::string_view name) {
  for (size_t index = 0; index < kTypes.size(); ++index) {
    if (kTypes[index].name == name) return Type(index);
  }
  return std::nullopt;
}

uint32_t bytes_of(Type type) { return kTypes[size_t(type)].bytes; }

uint64_t bits_of(const Operand& number, Type type) {
  const std::string_view text = number.text;
  const int prefix = text.size() > 2 && text[0] == '0' ? text[1] | ' ' : 0;
  double real = 0;
  if (prefix == 'f' || prefix == 'd') {
    const auto bits = read_number<uint64_t>(text.substr(2), 16);
    if (bytes_of(type) == (prefix == 'f' ? 4 : 8) && !number.negated) return bits;
    real = prefix == 'f' ? std::bit_cast<float>(uint32_t(bits)) : std::bit_cast<double>(bits);
  } else if (type == Type::f32 || type == Type::f64) {
    real = read_number<double>(text);
  } else {
    return number.negated ? -read_integer(text) : read_integer(text);
  }
  if (number.negated) real = -real;
  return bytes_of(type) == 8 ? std::bit_cast<uint64_t>(real) : std::bit_cast<uint32_t>(float(real));
}

Syntax parse(std::string_view ptx) { return Parser(ptx).module(); }

std::string quote_line(std::string_view ptx, uint32_t line) {
  constexpr size_t kLongest = 200;
  for (uint32_t skipped = 1; skipped < line; ++skipped) ptx.remove_prefix(ptx.find('\n') + 1);
  std::string text;
  for (char c : ptx.substr(0, std::min(ptx.find('\n'), kLongest))) {
    if (c > ' ') {
      text += c;
    } else if (!text.empty() && text.back() != ' ') {
      text += ' ';
    }
  }
  return "line " + std::to_string(line) + " of the PTX, `" + text + "`";
}

}  // namespace tensmith::stand_in
