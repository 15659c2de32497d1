// The header of a safetensors file: a JSON object that gives each tensor's dtype, its shape, and
// the range of its bytes in the data after the header.
#pragma once

#include "runtime/json.h"
#include "runtime/tensmith_model.h"

namespace tensmith::runtime::safetensors {

inline constexpr int32_t max_rank = 64;

struct Entry {
  const char* name;
  int32_t dtype;  // 0 for one that the ABI lacks
  int32_t rank;
  int64_t sizes[max_rank];
  int64_t begin;
  int64_t end;
};

class HeaderWriter {
 public:
  // Without `text`, only the length is counted.
  explicit HeaderWriter(char* text) : text_(text) { put('{'); }

  void add(const TensmithTensorInfo& info, int64_t begin, int64_t end);
  int64_t finish();  // gives the length, a multiple of 8

 private:
  void put(char character);
  void put(const char* text);
  void put_list(const int64_t* numbers, int64_t count);

  char* text_;
  int64_t length_ = 0;
};

class HeaderReader {
 public:
  // The text ends in a zero byte. Names are decoded in place, and entries point into it.
  HeaderReader(char* text, int64_t length) : json_(text, length) {}

  bool next(Entry& entry);  // false at the end, or if the header is malformed
  bool is_complete() const { return complete_; }

 private:
  bool read_list(int64_t* numbers, int32_t capacity, int32_t& count);
  bool read_tensor(Entry& entry);
  bool skip_metadata();

  JsonReader json_;
  bool started_ = false;
  bool complete_ = false;
};

}  // namespace tensmith::runtime::safetensors
