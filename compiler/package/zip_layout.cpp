#include "compiler/package/zip_layout.h"

#include <algorithm>

#include "runtime/loader/zip.h"

namespace tensmith {
namespace {

namespace zip = runtime::loader::zip;

constexpr int kPlainVersion = 20;
constexpr int kWideVersion = 45;
constexpr int kMadeOnUnix = 3 << 8;
constexpr int kFirstOfJanuary1980 = 0x21;
constexpr int64_t kReadableFile = int64_t{0100644} << 16;
constexpr int kPaddingId = 0xd935;  // the extra field with which Android aligns its archives

std::string bytes_of(int64_t number, size_t count) {
  std::string bytes(count, '\0');
  for (size_t i = 0; i < count; ++i) bytes[i] = static_cast<char>(number >> (8 * i));
  return bytes;
}

std::string u16(int64_t number) { return bytes_of(number, 2); }
std::string u32(int64_t number) { return bytes_of(std::min<int64_t>(number, zip::wide), 4); }
std::string u64(int64_t number) { return bytes_of(number, 8); }

std::string extra_field(int id, const std::string& data) {
  return u16(id) + u16(std::ssize(data)) + data;
}

// The extra field for those of the numbers that 32 bits cannot hold.
std::string wide_fields(std::initializer_list<int64_t> numbers) {
  std::string data;
  for (const int64_t number : numbers) {
    if (number >= zip::wide) data += u64(number);
  }
  return data.empty() ? "" : extra_field(zip::wide_fields_id, data);
}

// What a local header and a directory entry share.
std::string describe(const ZipFile& file, int version, const std::string& extra) {
  const std::string flags_method_and_time(6, '\0');
  return u16(version) + flags_method_and_time + u16(kFirstOfJanuary1980) + u32(file.crc) +
         u32(file.size) + u32(file.size) + u16(std::ssize(file.name)) + u16(std::ssize(extra));
}

std::string local_header(const ZipFile& file, int version, int64_t offset, int64_t alignment) {
  std::string extra = wide_fields({file.size, file.size});
  const int64_t end = offset + zip::local_header_bytes + std::ssize(file.name) + std::ssize(extra) +
                      std::ssize(extra_field(kPaddingId, u16(alignment)));
  const std::string zeros((alignment - (end % alignment)) % alignment, '\0');
  extra += extra_field(kPaddingId, u16(alignment) + zeros);
  return u32(zip::local_header) + describe(file, version, extra) + file.name + extra;
}

std::string end_records(int64_t count, int64_t start, int64_t bytes) {
  const std::string no_disk(4, '\0');
  std::string records;
  if (start >= zip::wide) {
    constexpr int64_t kUncountedBytes = 12;
    records = u32(zip::end64) + u64(zip::end64_bytes - kUncountedBytes) +
              u16(kMadeOnUnix | kWideVersion) + u16(kWideVersion) + no_disk + no_disk + u64(count) +
              u64(count) + u64(bytes) + u64(start);
    records += u32(zip::locator64) + no_disk + u64(start + bytes) + u32(1);
  }
  return records + u32(zip::end) + no_disk + u16(count) + u16(count) + u32(bytes) + u32(start) +
         u16(0);
}

}  // namespace

ZipLayout lay_out_zip(std::span<const ZipFile> files, int64_t alignment) {
  ZipLayout layout;
  std::string entries;
  int64_t offset = 0;
  for (const ZipFile& file : files) {
    const std::string extra = wide_fields({file.size, file.size, offset});
    const int version = extra.empty() ? kPlainVersion : kWideVersion;
    layout.headers.push_back({offset, local_header(file, version, offset, alignment)});
    const std::string comment_disk_and_kind(6, '\0');
    entries += u32(zip::directory_entry) + u16(kMadeOnUnix | kWideVersion);
    entries += describe(file, version, extra) + comment_disk_and_kind;
    entries += u32(kReadableFile) + u32(offset) + file.name + extra;
    offset = layout.headers.back().end() + file.size;
  }
  layout.directory = {offset,
                      entries + end_records(std::ssize(files), offset, std::ssize(entries))};
  return layout;
}

}  // namespace tensmith
