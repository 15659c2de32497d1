// Open files, and outputs that appear whole or not at all. Every failure is an Error that names the
// file and the cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace tensmith {

inline constexpr int64_t kHugePageBytes = 2 << 20;

class File {
 public:
  static File open(const std::filesystem::path& path);  // a regular file, for reading
  static File in_memory(const std::string& name, std::string_view contents = {});

  // Takes over a descriptor. The name is for messages.
  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }
  const std::string& name() const { return name_; }
  int64_t size() const;

  // Valid while the file is open. Not for `dlopen`: see compiler/loaded_library.h.
  std::string path() const;

  // Gives fewer bytes where the file ends.
  std::string read(int64_t offset, int64_t count) const;
  void write(int64_t offset, std::string_view bytes) const;
  // Extends the file with zeros and claims the space, so that a full disk is an error here rather
  // than a signal in a mapping.
  void reserve(int64_t bytes) const;
  // Returns once the contents are on the disk.
  void flush() const;

 private:
  int descriptor_;
  std::string name_;
};

// The whole of a file, mapped for reading. It outlives the descriptor.
class ReadableMapping {
 public:
  explicit ReadableMapping(const File& file);
  ReadableMapping(const ReadableMapping&) = delete;
  ReadableMapping& operator=(const ReadableMapping&) = delete;
  ~ReadableMapping();

  std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }
  // For reading it all. The pages are resident only meanwhile.
  void lend(const std::function<void(std::string_view)>& use) const;

 private:
  std::span<char> bytes_;
};

// The whole of a file, mapped for writing.
class WritableMapping {
 public:
  explicit WritableMapping(const File& file);
  WritableMapping(const WritableMapping&) = delete;
  WritableMapping& operator=(const WritableMapping&) = delete;
  ~WritableMapping();

  std::byte* data() const { return bytes_.data(); }
  // Call this after the last write.
  void finish() const;

 private:
  const File& file_;
  std::span<std::byte> bytes_;
  bool shared_ = true;  // false where the file system cannot map for writing
};

// A new file that will take the place of `path`. Until then the folder does not show it, or, where
// the file system needs a name, shows a hidden one that goes away with this object.
class PendingFile {
 public:
  PendingFile(const std::filesystem::path& path, std::filesystem::perms permissions);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  const File& file() const { return file_; }

  // Puts each file in its place. After a failure, all paths hold what they held before.
  static void commit_together(std::span<PendingFile* const> files);

 private:
  void take_temporary_name();

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  bool is_named_ = false;
  File file_;
};

}  // namespace tensmith
