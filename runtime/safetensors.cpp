#include "runtime/safetensors.h"

#include <stdio.h>
#include <string.h>

#include "runtime/dtypes.h"

namespace tensmith::runtime::safetensors {
namespace {

// The format's names for the dtypes are ours in capitals.
char capital(char letter) {
  return letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
}

int32_t dtype_named(const char* name) {
  for (int32_t dtype = 1; dtype < dtype_count; ++dtype) {
    const char* ours = dtype_name(dtype);
    size_t i = 0;
    while (ours[i] && capital(ours[i]) == name[i]) ++i;
    if (!ours[i] && !name[i]) return dtype;
  }
  return 0;
}

bool is_digit(char character) { return character >= '0' && character <= '9'; }
bool is_control(char character) { return static_cast<unsigned char>(character) < ' '; }

void put_utf8(int32_t code, char*& out) {
  constexpr int32_t first_bytes[] = {0, 0xc0, 0xe0, 0xf0};
  int more = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  *out++ = static_cast<char>(first_bytes[more] | (code >> (6 * more)));
  while (more-- > 0) *out++ = static_cast<char>(0x80 | ((code >> (6 * more)) & 0x3f));
}

}  // namespace

void HeaderWriter::put(char character) {
  if (text_) text_[length_] = character;
  ++length_;
}

void HeaderWriter::put(const char* text) {
  for (; *text; ++text) put(*text);
}

void HeaderWriter::put_list(const int64_t* numbers, int64_t count) {
  put('[');
  for (int64_t i = 0; i < count; ++i) {
    char digits[24];
    snprintf(digits, sizeof digits, "%s%lld", i > 0 ? "," : "", static_cast<long long>(numbers[i]));
    put(digits);
  }
  put(']');
}

void HeaderWriter::add(const TensmithTensorInfo& info, int64_t begin, int64_t end) {
  put(length_ > 1 ? ",\"" : "\"");
  for (const char* at = info.name; *at; ++at) {
    if (*at == '"' || *at == '\\' || is_control(*at)) {
      char escape[12];
      snprintf(escape, sizeof escape, "\\u%04x", *at);
      put(escape);
    } else {
      put(*at);
    }
  }
  put(R"(":{"dtype":")");
  for (const char* at = dtype_name(info.dtype); *at; ++at) put(capital(*at));
  put(R"(","shape":)");
  put_list(info.sizes, info.rank);
  put(R"(,"data_offsets":)");
  const int64_t range[] = {begin, end};
  put_list(range, 2);
  put('}');
}

int64_t HeaderWriter::finish() {
  put('}');
  while (length_ % 8 != 0) put(' ');
  return length_;
}

// Skips white space in any case. A zero byte is only looked at.
bool HeaderReader::take(char wanted) {
  while (*at_ && strchr(" \t\r\n", *at_)) ++at_;
  if (*at_ != wanted) return false;
  if (wanted) ++at_;
  return true;
}

// Four digits, or -1.
int32_t HeaderReader::read_hex() {
  int32_t code = 0;
  for (int i = 0; i < 4; ++i, ++at_) {
    const char digit = capital(*at_);
    if (!is_digit(digit) && (digit < 'A' || digit > 'F')) return -1;
    code = (code * 16) + (is_digit(digit) ? digit - '0' : digit - 'A' + 10);
  }
  return code;
}

bool HeaderReader::read_escape(char*& out) {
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

// Null if there is none.
const char* HeaderReader::read_string() {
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

bool HeaderReader::read_list(int64_t* numbers, int32_t capacity, int32_t& count) {
  if (!take('[')) return false;
  for (count = 0; !take(']'); ++count) {
    if (count == capacity || (count > 0 && !take(',')) || take('\0') || !is_digit(*at_)) {
      return false;
    }
    int64_t& number = numbers[count];
    for (number = 0; is_digit(*at_); ++at_) {
      if (number >= INT64_MAX / 10) return false;
      number = (number * 10) + (*at_ - '0');
    }
  }
  return true;
}

bool HeaderReader::read_tensor(Entry& entry) {
  const char* dtype = nullptr;
  int64_t range[2] = {};
  int32_t range_count = 0;
  entry.rank = -1;
  for (char before = '{'; take(before); before = ',') {
    const char* key = read_string();
    if (!key || !take(':')) return false;
    if (strcmp(key, "dtype") == 0) {
      dtype = read_string();
      if (!dtype) return false;
    } else if (strcmp(key, "shape") == 0) {
      if (!read_list(entry.sizes, max_rank, entry.rank)) return false;
    } else if (strcmp(key, "data_offsets") != 0 || !read_list(range, 2, range_count)) {
      return false;
    }
  }
  if (!take('}') || !dtype || entry.rank < 0 || range_count != 2) return false;
  entry.dtype = dtype_named(dtype);
  entry.begin = range[0];
  entry.end = range[1];
  return true;
}

// An object of strings, or null.
bool HeaderReader::skip_metadata() {
  if (!take('{')) {
    if (strncmp(at_, "null", 4) != 0) return false;
    at_ += 4;
    return true;
  }
  for (bool first = true; !take('}'); first = false) {
    if ((!first && !take(',')) || !read_string() || !take(':') || !read_string()) return false;
  }
  return true;
}

bool HeaderReader::next(Entry& entry) {
  if (!started_ && !take('{')) return false;
  while (!take('}')) {
    if (started_ && !take(',')) return false;
    started_ = true;
    entry.name = read_string();
    if (!entry.name || !take(':')) return false;
    if (strcmp(entry.name, "__metadata__") != 0) return read_tensor(entry);
    if (!skip_metadata()) return false;
  }
  complete_ = take('\0') && at_ == end_;
  return false;
}

}  // namespace tensmith::runtime::safetensors
