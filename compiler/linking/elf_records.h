// Reads and writes the headers and table rows of an ELF file that the compiler has made.
#pragma once

#include <elf.h>

#include <cstring>
#include <string>
#include <string_view>

#include "ir/error.h"

namespace tensmith {

// The library may come from a user's file.
[[noreturn]] inline void fail_as_altered() {
  fail("the library is not laid out as tensmith left it; compile the model again");
}

template <class Record>
Record load_record(std::string_view bytes, uint64_t offset) {
  if (offset > bytes.size() || sizeof(Record) > bytes.size() - offset) fail_as_altered();
  Record record;
  std::memcpy(&record, bytes.data() + offset, sizeof record);
  return record;
}

template <class Record>
void store_record(std::string& bytes, uint64_t offset, const Record& record) {
  std::memcpy(bytes.data() + offset, &record, sizeof record);
}

}  // namespace tensmith
