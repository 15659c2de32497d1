#include "ir/text_scanner.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>

#include <algorithm>
#include <charconv>

#include "ir/error.h"

namespace tensmith {
namespace {

bool is_word_letter(char letter) { return absl::ascii_isalnum(letter) || letter == '_'; }

std::string_view leading_word(std::string_view text) {
  return {text.begin(), std::ranges::find_if_not(text, is_word_letter)};
}

std::string_view without_sign(std::string_view text) {
  return text.starts_with('-') ? text.substr(1) : text;
}

}  // namespace

size_t Scanner::position() {
  while (position_ < text_.size()) {
    if (text_[position_] == '#') {
      position_ = std::min(text_.find('\n', position_), text_.size());
    } else if (absl::ascii_isspace(text_[position_])) {
      ++position_;
    } else {
      break;
    }
  }
  return position_;
}

int64_t Scanner::line() const { return 1 + std::ranges::count(text_.substr(0, position_), '\n'); }

bool Scanner::sees_integer() {
  std::string_view digits = without_sign(rest());
  return !digits.empty() && absl::ascii_isdigit(digits[0]);
}

bool Scanner::sees_float() {
  std::string_view text = without_sign(rest());
  if (leading_word(text) == "nan" || leading_word(text) == "inf") return true;
  size_t end = text.find_first_not_of("0123456789");
  return end != 0 && end != std::string_view::npos &&
         (text[end] == '.' || absl::ascii_tolower(text[end]) == 'e');
}

std::string_view Scanner::next_word() { return leading_word(rest()); }

bool Scanner::accept(std::string_view mark) {
  if (!sees(mark)) return false;
  position_ += mark.size();
  return true;
}

bool Scanner::accept_word(std::string_view word) { return next_word() == word && accept(word); }

void Scanner::expect(std::string_view mark) {
  if (!accept(mark)) expected(concat("'", mark, "'"));
}

std::string_view Scanner::word(std::string_view what) {
  std::string_view found = next_word();
  if (found.empty()) expected(what);
  position_ += found.size();
  return found;
}

std::string Scanner::quoted() {
  expect("\"");
  std::string result;
  for (size_t i = position_; i < text_.size() && text_[i] != '\n'; ++i) {
    char letter = text_[i];
    if (letter == '"') {
      position_ = i + 1;
      return result;
    }
    if (letter == '\\' && i + 1 < text_.size()) {
      letter = text_[++i];
      if (letter != 'n' && letter != '"' && letter != '\\') fail("a string has an unknown escape");
      if (letter == 'n') letter = '\n';
    }
    result += letter;
  }
  fail("a string has no closing quote");
}

std::string Scanner::name(std::string_view what) {
  return sees("\"") ? quoted() : std::string(word(what));
}

template <class Number>
Number Scanner::number(std::string_view what) {
  std::string_view text = rest();
  Number value = 0;
  auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status == std::errc::result_out_of_range) expected(concat(what, " that fits in 64 bits"));
  if (status != std::errc()) expected(what);
  position_ += end - text.data();
  return value;
}

int64_t Scanner::integer() { return number<int64_t>("an integer"); }

uint64_t Scanner::unsigned_integer() { return number<uint64_t>("an unsigned integer"); }

double Scanner::real() { return number<double>("a number"); }

void Scanner::expected(std::string_view what) {
  if (at_end()) fail("expected ", what, ", but the text ends");
  constexpr size_t kShown = 24;
  std::string_view found = rest().substr(0, kShown);
  found = found.substr(0, found.find_first_of(" \n"));
  fail("expected ", what, ", but found '", absl::CHexEscape(std::string(found)), "'");
}

bool is_identifier(std::string_view text) {
  return !text.empty() && !absl::ascii_isdigit(text[0]) && leading_word(text) == text;
}

std::string quote(std::string_view text) {
  std::string result = "\"";
  for (char letter : text) {
    if (letter == '"' || letter == '\\' || letter == '\n') result += '\\';
    result += letter == '\n' ? 'n' : letter;
  }
  return result + '"';
}

}  // namespace tensmith
