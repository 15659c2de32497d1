// The words, numbers and strings of the text form. Every read skips spaces and comments first.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tensmith {

class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  size_t position();
  void rewind(size_t position) { position_ = position; }
  int64_t line() const;

  bool at_end() { return position() == text_.size(); }
  bool sees(std::string_view mark) { return rest().starts_with(mark); }
  bool sees_integer();
  bool sees_float();             // a number with a point or an exponent, `nan` or `inf`
  std::string_view next_word();  // letters, digits and underscores; empty if there are none

  // These move on only when they match.
  bool accept(std::string_view mark);
  bool accept_word(std::string_view word);

  // These throw an Error when something else comes.
  void expect(std::string_view mark);
  std::string_view word(std::string_view what);
  std::string quoted();
  std::string name(std::string_view what);  // a word or a quoted string
  int64_t integer();
  uint64_t unsigned_integer();
  double real();
  [[noreturn]] void expected(std::string_view what);

 private:
  std::string_view rest() { return text_.substr(position()); }
  template <class Number>
  Number number(std::string_view what);

  std::string_view text_;
  size_t position_ = 0;
};

bool is_identifier(std::string_view text);

// The reverse of `Scanner::quoted`.
std::string quote(std::string_view text);

}  // namespace tensmith
