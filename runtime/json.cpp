#include "runtime/json.h"

#include <string.h>

namespace tensmith::runtime {
namespace {

bool is_digit(char character) { return character >= '0' && character <= '9'; }

void put_utf8(int32_t code, char*& out) {
  constexpr int32_t first_bytes[] = {0, 0xc0, 0xe0, 0xf0};
  int more = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  *out++ = static_cast<char>(first_bytes[more] | (code >> (6 * more)));
  while (more-- > 0) *out++ = static_cast<char>(0x80 | ((code >> (6 * more)) & 0x3f));
}

}  // namespace

void JsonReader::skip_space() {
  while (*at_ && strchr(" \t\r\n", *at_)) ++at_;
}

// A zero byte is only looked at.
bool JsonReader::take(char wanted) {
  skip_space();
  if (*at_ != wanted) return false;
  if (wanted) ++at_;
  return true;
}

bool JsonReader::take_word(const char* word) {
  skip_space();
  const size_t length = strlen(word);
  if (strncmp(at_, word, length) != 0) return false;
  at_ += length;
  return true;
}

// Four digits, or -1.
int32_t JsonReader::read_hex() {
  int32_t code = 0;
  for (int i = 0; i < 4; ++i, ++at_) {
    const int digit = hex_digit(*at_);
    if (digit < 0) return -1;
    code = (code * 16) + digit;
  }
  return code;
}

bool JsonReader::read_escape(char*& out) {
  static constexpr const char* letters = "\"\\/bfnrt";
  if (const char* letter = *at_ ? strchr(letters, *at_) : nullptr) {
    ++at_;
    *out++ = "\"\\/\b\f\n\r\t"[letter - letters];
    return true;
  }
  if (*at_ != 'u') return false;
  ++at_;
  int32_t code = read_hex();
  if (code <= 0) return false;
  if (code >> 10 == 0xd800 >> 10) {  // the first of a surrogate pair
    if (strncmp(at_, "\\u", 2) != 0) return false;
    at_ += 2;
    const int32_t low = read_hex();
    if (low >> 10 != 0xdc00 >> 10) return false;
    code = 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff);
  }
  put_utf8(code, out);
  return true;
}

const char* JsonReader::read_string() {
  if (!take('"')) return nullptr;
  const char* start = at_;
  char* out = at_;
  while (*at_ != '"') {
    if (is_control(*at_)) return nullptr;
    if (const char character = *at_++; character != '\\') {
      *out++ = character;
    } else if (!read_escape(out)) {
      return nullptr;
    }
  }
  ++at_;
  *out = '\0';
  return start;
}

bool JsonReader::read_count(int64_t& number) {
  skip_space();
  if (!is_digit(*at_)) return false;
  for (number = 0; is_digit(*at_); ++at_) {
    if (number >= INT64_MAX / 10) return false;
    number = (number * 10) + (*at_ - '0');
  }
  return true;
}

bool JsonReader::skip_nested(int depth) {
  skip_space();
  const auto skip_inner = [&](auto... /*key*/) { return depth > 0 && skip_nested(depth - 1); };
  if (*at_ == '{') return read_object(skip_inner);
  if (*at_ == '[') return read_array(skip_inner);
  if (*at_ == '"') return read_string() != nullptr;
  if (*at_ != '-' && !is_digit(*at_)) {
    return take_word("true") || take_word("false") || take_word("null");
  }
  while (*at_ && strchr("0123456789+-.eE", *at_)) ++at_;
  return true;
}

}  // namespace tensmith::runtime
