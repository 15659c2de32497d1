// Finds the files of an uncompressed zip archive that lies in memory.
#pragma once

#include <stdint.h>

namespace tensmith::runtime::loader {

struct Bytes {
  const char* data;
  int64_t size;
};

// The signatures of the records, and the length of each without its name and extra fields.
namespace zip {
inline constexpr uint32_t local_header = 0x04034b50, local_header_bytes = 30;
inline constexpr uint32_t directory_entry = 0x02014b50, directory_entry_bytes = 46;
inline constexpr uint32_t end64 = 0x06064b50, end64_bytes = 56;
inline constexpr uint32_t locator64 = 0x07064b50, locator64_bytes = 20;
inline constexpr uint32_t end = 0x06054b50, end_bytes = 22;
// A field with this value has its real one in a zip64 record, or in the extra field of that id.
inline constexpr uint32_t wide = 0xffffffff;
inline constexpr uint16_t wide_fields_id = 1;
}  // namespace zip

class ZipReader {
 public:
  struct File {
    Bytes contents;
    uint32_t crc;
  };
  enum class Outcome : uint8_t { found, missing, compressed, damaged };

  explicit ZipReader(Bytes archive) : archive_(archive) {}

  bool starts_as_zip() const;
  // Call this first. It finds nothing in a truncated archive.
  Outcome find_directory();
  Outcome find(const char* name, File& file) const;

 private:
  bool holds(uint64_t at, uint64_t count) const;
  bool has_record(uint64_t at, uint32_t signature, uint32_t bytes) const;
  uint64_t number(uint64_t at, int bytes) const;
  bool widen(uint64_t extra, uint64_t extra_end, uint64_t (&fields)[3]) const;
  Outcome read_file(uint64_t entry, File& file) const;

  Bytes archive_;
  uint64_t directory_ = 0;
  uint64_t directory_end_ = 0;
};

}  // namespace tensmith::runtime::loader
