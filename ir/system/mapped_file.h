// A read-only file in memory. Weights point into it, and keep it mapped.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace tensmith {

class MappedFile {
 public:
  // Refuses a path that is missing, unreadable or not a regular file. The file may be empty.
  static MappedFile open(const std::filesystem::path& path);

  std::span<const std::byte> bytes() const { return {start_.get(), size_}; }
  // A pointer to the byte at `offset`, at most the file's size, that keeps the whole file mapped.
  std::shared_ptr<const std::byte> share(size_t offset) const;

 private:
  std::shared_ptr<const std::byte> start_;
  size_t size_ = 0;
};

}  // namespace tensmith
