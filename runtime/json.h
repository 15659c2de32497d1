// Reads JSON piece by piece, without allocating. After a failure, a reader is of no further use.
#pragma once

#include <stdint.h>

namespace tensmith::runtime {

class JsonReader {
 public:
  // A zero byte follows the text. Strings are decoded in place.
  JsonReader(char* text, int64_t length) : at_(text), end_(text + length) {}

  // Each of these skips white space first.
  bool take(char wanted);
  bool take_word(const char* word);
  bool is_at_end() { return take('\0') && at_ == end_; }
  const char* read_string();         // null if there is none
  bool read_count(int64_t& number);  // an integer of 0 or more
  bool skip_value() { return skip_nested(max_depth); }

  // `member` takes a key and reads its value. Both callbacks tell whether they succeeded.
  template <class Member>
  bool read_object(Member member) {
    if (!take('{')) return false;
    for (bool first = true; !take('}'); first = false) {
      const char* key = first || take(',') ? read_string() : nullptr;
      if (!key || !take(':') || !member(key)) return false;
    }
    return true;
  }

  template <class Item>
  bool read_array(Item item) {
    if (!take('[')) return false;
    for (bool first = true; !take(']'); first = false) {
      if ((!first && !take(',')) || !item()) return false;
    }
    return true;
  }

 private:
  static constexpr int max_depth = 64;

  void skip_space();
  bool skip_nested(int depth);
  int32_t read_hex();
  bool read_escape(char*& out);

  char* at_;
  char* end_;
};

inline bool is_control(char character) { return static_cast<unsigned char>(character) < ' '; }

// -1 for any other character.
inline int hex_digit(char character) {
  if (character >= '0' && character <= '9') return character - '0';
  const int small = character | ('a' - 'A');
  return small >= 'a' && small <= 'f' ? small - 'a' + 10 : -1;
}

}  // namespace tensmith::runtime
