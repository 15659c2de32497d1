// The zip container of a .pt2 file. Entries are named without the one top folder.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <string>
#include <vector>

#include "frontend/captured.h"

struct zip;

namespace tensmith::pt2 {

class Archive {
 public:
  struct Entry {
    std::shared_ptr<const std::byte> bytes;
    size_t size = 0;
  };

  explicit Archive(const captured::Source& source);
  ~Archive();

  bool contains(const std::string& name) const { return indices_.contains(name); }
  std::vector<std::string> names() const;  // sorted

  // A reference into the source, unless the entry is compressed. The bytes are not looked at.
  Entry map(const std::string& name);
  // A copy, whose checksum is verified. Refuses an entry of more than `most` bytes.
  std::string read(const std::string& name, int64_t most);
  int64_t size() const { return static_cast<int64_t>(source_.size); }

 private:
  struct Cursor;

  uint64_t index_of(const std::string& name) const;

  captured::Source source_;
  std::unique_ptr<Cursor> cursor_;
  std::unique_ptr<zip, void (*)(zip*)> zip_;
  absl::flat_hash_map<std::string, uint64_t> indices_;
  absl::flat_hash_map<uint64_t, Entry> inflated_;
  int64_t inflated_bytes_ = 0;
};

}  // namespace tensmith::pt2
