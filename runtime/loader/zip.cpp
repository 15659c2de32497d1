#include "runtime/loader/zip.h"

#include <string.h>

namespace tensmith::runtime::loader {

bool ZipReader::holds(uint64_t at, uint64_t count) const {
  const auto size = static_cast<uint64_t>(archive_.size);
  return at <= size && count <= size - at;
}

bool ZipReader::has_record(uint64_t at, uint32_t signature, uint32_t bytes) const {
  return holds(at, bytes) && number(at, 4) == signature;
}

// Both architectures are little-endian, as the format is.
uint64_t ZipReader::number(uint64_t at, int bytes) const {
  uint64_t value = 0;
  memcpy(&value, archive_.data + at, bytes);
  return value;
}

bool ZipReader::starts_as_zip() const { return has_record(0, zip::local_header, 4); }

ZipReader::Outcome ZipReader::find_directory() {
  constexpr uint64_t longest_comment = 0xffff;
  uint64_t end = static_cast<uint64_t>(archive_.size) - zip::end_bytes;
  for (uint64_t comment = 0;; ++comment, --end) {
    if (comment > longest_comment || !holds(end, zip::end_bytes)) return Outcome::missing;
    if (number(end, 4) == zip::end && number(end + 20, 2) == comment) break;
  }
  uint64_t bytes = number(end + 12, 4);
  directory_ = number(end + 16, 4);
  if (const uint64_t locator = end - zip::locator64_bytes;
      has_record(locator, zip::locator64, zip::locator64_bytes)) {
    const uint64_t end64 = number(locator + 8, 8);
    if (!has_record(end64, zip::end64, zip::end64_bytes)) return Outcome::damaged;
    bytes = number(end64 + 40, 8);
    directory_ = number(end64 + 48, 8);
  }
  if (!holds(directory_, bytes)) return Outcome::damaged;
  directory_end_ = directory_ + bytes;
  return Outcome::found;
}

// The fields are the size, the compressed size and the place of the local header.
bool ZipReader::widen(uint64_t extra, uint64_t extra_end, uint64_t (&fields)[3]) const {
  while (extra + 4 <= extra_end && number(extra, 2) != zip::wide_fields_id) {
    extra += 4 + number(extra + 2, 2);
  }
  extra += 4;
  for (uint64_t& field : fields) {
    if (field != zip::wide) continue;
    if (extra + 8 > extra_end) return false;
    field = number(extra, 8);
    extra += 8;
  }
  return true;
}

ZipReader::Outcome ZipReader::read_file(uint64_t entry, File& file) const {
  if (number(entry + 10, 2) != 0) return Outcome::compressed;
  const uint64_t name = entry + zip::directory_entry_bytes;
  const uint64_t name_bytes = number(entry + 28, 2);
  const uint64_t extra = name + name_bytes;
  uint64_t fields[] = {number(entry + 24, 4), number(entry + 20, 4), number(entry + 42, 4)};
  if (!widen(extra, extra + number(entry + 30, 2), fields)) return Outcome::damaged;
  const auto [size, stored_size, header] = fields;
  if (size != stored_size || !has_record(header, zip::local_header, zip::local_header_bytes) ||
      number(header + 26, 2) != name_bytes) {
    return Outcome::damaged;
  }
  const uint64_t own_name = header + zip::local_header_bytes;
  const uint64_t start = own_name + name_bytes + number(header + 28, 2);
  // That another record follows shows that the contents have not slipped.
  if (!holds(start, size) || !holds(start + size, 2) ||
      memcmp(archive_.data + start + size, "PK", 2) != 0 ||
      memcmp(archive_.data + own_name, archive_.data + name, name_bytes) != 0) {
    return Outcome::damaged;
  }
  file = {{archive_.data + start, static_cast<int64_t>(size)},
          static_cast<uint32_t>(number(entry + 16, 4))};
  return Outcome::found;
}

ZipReader::Outcome ZipReader::find(const char* name, File& file) const {
  const size_t length = strlen(name);
  for (uint64_t entry = directory_; entry < directory_end_;) {
    if (!has_record(entry, zip::directory_entry, zip::directory_entry_bytes)) {
      return Outcome::damaged;
    }
    const uint64_t own_name = entry + zip::directory_entry_bytes;
    const uint64_t name_bytes = number(entry + 28, 2);
    const uint64_t next = own_name + name_bytes + number(entry + 30, 2) + number(entry + 32, 2);
    if (next > directory_end_) return Outcome::damaged;
    if (name_bytes == length && memcmp(archive_.data + own_name, name, length) == 0) {
      return read_file(entry, file);
    }
    entry = next;
  }
  return Outcome::missing;
}

}  // namespace tensmith::runtime::loader
