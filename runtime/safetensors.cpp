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

bool HeaderReader::read_list(int64_t* numbers, int32_t capacity, int32_t& count) {
  count = 0;
  return json_.read_array([&] {
    if (count == capacity) return false;
    return json_.read_count(numbers[count++]);
  });
}

bool HeaderReader::read_tensor(Entry& entry) {
  const char* dtype = nullptr;
  int64_t range[2] = {};
  int32_t range_count = 0;
  entry.rank = -1;
  const bool is_read = json_.read_object([&](const char* key) {
    if (strcmp(key, "shape") == 0) return read_list(entry.sizes, max_rank, entry.rank);
    if (strcmp(key, "data_offsets") == 0) return read_list(range, 2, range_count);
    dtype = strcmp(key, "dtype") == 0 ? json_.read_string() : nullptr;
    return dtype != nullptr;
  });
  if (!is_read || !dtype || entry.rank < 0 || range_count != 2) return false;
  entry.dtype = dtype_named(dtype);
  entry.begin = range[0];
  entry.end = range[1];
  return true;
}

// An object of strings, or null.
bool HeaderReader::skip_metadata() {
  return json_.take_word("null") ||
         json_.read_object([&](const char* /*key*/) { return json_.read_string() != nullptr; });
}

bool HeaderReader::next(Entry& entry) {
  if (!started_ && !json_.take('{')) return false;
  while (!json_.take('}')) {
    if (started_ && !json_.take(',')) return false;
    started_ = true;
    entry.name = json_.read_string();
    if (!entry.name || !json_.take(':')) return false;
    if (strcmp(entry.name, "__metadata__") != 0) return read_tensor(entry);
    if (!skip_metadata()) return false;
  }
  complete_ = json_.is_at_end();
  return false;
}

}  // namespace tensmith::runtime::safetensors
