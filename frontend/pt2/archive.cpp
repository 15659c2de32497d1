#include "frontend/pt2/archive.h"

#include <zip.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <utility>

#include "ir/error.h"
#include "ir/limits.h"

namespace tensmith::pt2 {

// The source from which libzip reads. libzip does not tell where an entry's bytes begin, but after
// it has read the first of them, this cursor stands just behind it.
struct Archive::Cursor {
  std::span<const std::byte> bytes;
  uint64_t position = 0;
  zip_error_t error{};

  static zip_int64_t serve(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    Cursor& cursor = *static_cast<Cursor*>(self);
    switch (command) {
      case ZIP_SOURCE_READ:
        length = std::min<uint64_t>(length, cursor.bytes.size() - cursor.position);
        std::memcpy(data, cursor.bytes.data() + cursor.position, length);
        cursor.position += length;
        return static_cast<zip_int64_t>(length);
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t position = zip_source_seek_compute_offset(
            cursor.position, cursor.bytes.size(), data, length, &cursor.error);
        if (position < 0) return -1;
        cursor.position = position;
        return 0;
      }
      case ZIP_SOURCE_TELL:
        return static_cast<zip_int64_t>(cursor.position);
      case ZIP_SOURCE_STAT: {
        auto* stat = static_cast<zip_stat_t*>(data);
        zip_stat_init(stat);
        stat->valid = ZIP_STAT_SIZE;
        stat->size = cursor.bytes.size();
        return sizeof(zip_stat_t);
      }
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&cursor.error, data, length);
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      default:
        return 0;
    }
  }
};

namespace {

using File = std::unique_ptr<zip_file_t, int (*)(zip_file_t*)>;

[[noreturn]] void damaged(const std::string& name, const char* reason) {
  fail("its entry '", name, "' is damaged (", reason, ")");
}

File open_entry(zip_t* archive, uint64_t index, const std::string& name) {
  File file(zip_fopen_index(archive, index, 0), zip_fclose);
  if (!file) damaged(name, zip_strerror(archive));
  return file;
}

zip_stat_t stat_entry(zip_t* archive, uint64_t index, const std::string& name) {
  zip_stat_t stat;
  if (zip_stat_index(archive, index, 0, &stat) != 0) damaged(name, zip_strerror(archive));
  return stat;
}

}  // namespace

Archive::Archive(const captured::Source& source)
    : source_(source), cursor_(std::make_unique<Cursor>()), zip_(nullptr, zip_discard) {
  cursor_->bytes = {source.bytes.get(), source.size};
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* input = zip_source_function_create(Cursor::serve, cursor_.get(), &error);
  if (input != nullptr) zip_.reset(zip_open_from_source(input, ZIP_RDONLY, &error));
  zip_error_fini(&error);
  if (!zip_) {
    zip_source_free(input);
    fail("it is a truncated or damaged zip archive");
  }

  const zip_int64_t count = zip_get_num_entries(zip_.get(), 0);
  for (zip_int64_t index = 0; index < count; ++index) {
    const char* name = zip_get_name(zip_.get(), index, ZIP_FL_ENC_RAW);
    const char* slash = name == nullptr ? nullptr : std::strchr(name, '/');
    if (slash != nullptr) indices_.try_emplace(slash + 1, index);
  }
}

Archive::~Archive() = default;

std::vector<std::string> Archive::names() const {
  std::vector<std::string> names;
  names.reserve(indices_.size());
  for (const auto& [name, index] : indices_) names.push_back(name);
  std::ranges::sort(names);
  return names;
}

uint64_t Archive::index_of(const std::string& name) const {
  const auto entry = indices_.find(name);
  if (entry == indices_.end()) fail("its entry '", name, "' is missing");
  return entry->second;
}

Archive::Entry Archive::map(const std::string& name) {
  const uint64_t index = index_of(name);
  const zip_stat_t stat = stat_entry(zip_.get(), index, name);
  if (stat.size == 0) return {source_.bytes, 0};
  if (stat.comp_method != ZIP_CM_STORE) {
    Entry& entry = inflated_[index];
    if (entry.bytes) return entry;
    const auto copy = std::make_shared<const std::string>(
        read(name, limits::expanded_bytes(size()) - inflated_bytes_));
    inflated_bytes_ += std::ssize(*copy);
    return entry = {{copy, reinterpret_cast<const std::byte*>(copy->data())}, copy->size()};
  }

  const File file = open_entry(zip_.get(), index, name);
  std::byte first{};
  if (zip_fread(file.get(), &first, 1) != 1) damaged(name, zip_file_strerror(file.get()));
  const uint64_t begin = cursor_->position - 1;
  if (stat.size != stat.comp_size || stat.size > source_.size - begin) {
    damaged(name, "its size is wrong");
  }
  return {{source_.bytes, source_.bytes.get() + begin}, stat.size};
}

std::string Archive::read(const std::string& name, int64_t most) {
  const uint64_t index = index_of(name);
  const zip_stat_t stat = stat_entry(zip_.get(), index, name);
  if (std::cmp_greater(stat.size, most)) {
    fail("its entry '", name, "' would inflate to ", stat.size, " bytes, and the limit is ", most,
         "; save the model without compression");
  }
  const File file = open_entry(zip_.get(), index, name);
  std::string contents;
  std::array<char, size_t{1} << 16> block;
  while (true) {
    const zip_int64_t count = zip_fread(file.get(), block.data(), block.size());
    if (count > 0) contents.append(block.data(), count);
    if (contents.size() > stat.size) damaged(name, "its size is wrong");
    // libzip verifies the checksum at the end. PyTorch can be told to write none.
    if (count == 0 || (stat.crc == 0 && contents.size() == stat.size)) return contents;
    if (count < 0) damaged(name, zip_file_strerror(file.get()));
  }
}

}  // namespace tensmith::pt2
