#include "compiler/file.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>
#include <utility>
#include <vector>

#include "ir/error.h"

namespace tensmith {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view verb, const std::string& name, int code = errno) {
  fail("cannot ", verb, " '", name, "': ", std::generic_category().message(code));
}

// Follows links, so that a link to the output stays one.
fs::path place_of_output(const fs::path& path) {
  std::error_code error;
  const fs::path place = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) fail_to("write", path.string(), error.value());
  if (!fs::is_directory(place.parent_path(), error)) {
    fail("cannot write '", path.string(), "': the folder '", place.parent_path().string(),
         "' does not exist");
  }
  if (fs::exists(place, error) && !fs::is_regular_file(place, error)) {
    fail("cannot write '", path.string(), "': it exists and is not a regular file");
  }
  return place;
}

fs::path hidden_name_beside(const fs::path& path) {
  std::random_device random;
  return path.parent_path() / concat(".tensmith-", absl::Hex(random()), absl::Hex(random()));
}

// A file in memory gets huge pages only on this request, which Linux has since 6.1. They are cheap
// to make while the file is still empty. After a failure, the rest of it has small pages.
void ask_for_huge_pages(int descriptor, int64_t bytes) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older headers lack
  struct statfs system{};
  if (bytes < kHugePageBytes || fstatfs(descriptor, &system) != 0 || system.f_type != TMPFS_MAGIC ||
      ftruncate(descriptor, bytes) != 0) {
    return;
  }
  size_t room = 2 * kHugePageBytes;
  void* const area = mmap(nullptr, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (area == MAP_FAILED) return;
  const absl::Cleanup unmap = [&] { munmap(area, 2 * kHugePageBytes); };
  void* page = area;
  std::align(kHugePageBytes, kHugePageBytes, page, room);
  for (int64_t offset = 0; offset + kHugePageBytes <= bytes; offset += kHugePageBytes) {
    if (posix_fallocate(descriptor, offset, 1) != 0 ||
        mmap(page, kHugePageBytes, PROT_READ, MAP_SHARED | MAP_FIXED, descriptor, offset) != page ||
        madvise(page, kHugePageBytes, kCollapse) != 0) {
      return;
    }
  }
}

}  // namespace

File File::open(const fs::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_to("read", path.string());
  File file(descriptor, path.string());
  struct stat status{};
  if (fstat(descriptor, &status) != 0) fail_to("read", file.name_);
  if (!S_ISREG(status.st_mode)) fail("cannot read '", file.name_, "': it is not a regular file");
  return file;
}

File File::in_memory(const std::string& name, std::string_view contents) {
  const int descriptor = memfd_create("tensmith", MFD_CLOEXEC);
  if (descriptor < 0) fail_to("create", name);
  File file(descriptor, name);
  file.write(0, contents);
  return file;
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

int64_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_to("read", name_);
  return status.st_size;
}

std::string File::path() const {
  std::error_code error;
  if (!fs::exists("/proc/self/fd", error)) fail("tensmith needs /proc to be mounted");
  return concat("/proc/self/fd/", descriptor_);
}

std::string File::read(int64_t offset, int64_t count) const {
  const int64_t available = offset < 0 ? 0 : size() - offset;
  std::string bytes(std::max<int64_t>(std::min(count, available), 0), '\0');
  for (int64_t done = 0; done < std::ssize(bytes);) {
    const ssize_t got = pread(descriptor_, bytes.data() + done, bytes.size() - done, offset + done);
    if (got < 0 && errno != EINTR) fail_to("read", name_);
    if (got == 0) bytes.resize(done);
    if (got > 0) done += got;
  }
  return bytes;
}

void File::write(int64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t put = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) fail_to("write", name_);
    bytes.remove_prefix(put);
    offset += put;
  }
}

void File::reserve(int64_t bytes) const {
  ask_for_huge_pages(descriptor_, bytes);
  int code = EINTR;
  while (code == EINTR) code = posix_fallocate(descriptor_, 0, bytes);
  if (code != 0) fail_to("write", name_, code);
}

void File::flush() const {
  // EINVAL is from a file system that cannot.
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail_to("write", name_);
}

ReadableMapping::ReadableMapping(const File& file) {
  const auto size = static_cast<size_t>(file.size());
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) fail_to("read", file.name());
  bytes_ = {static_cast<char*>(address), size};
}

ReadableMapping::~ReadableMapping() { munmap(bytes_.data(), bytes_.size()); }

void ReadableMapping::lend(const std::function<void(std::string_view)>& use) const {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack
  madvise(bytes_.data(), bytes_.size(), kPopulateRead);  // faster than a fault for each page
  const absl::Cleanup forget = [&] { madvise(bytes_.data(), bytes_.size(), MADV_DONTNEED); };
  use({bytes_.data(), bytes_.size()});
}

WritableMapping::WritableMapping(const File& file) : file_(file) {
  const auto size = static_cast<size_t>(file.size());
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) {
    shared_ = false;
    address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }
  if (address == MAP_FAILED) fail_to("map", file.name());
  // Fewer faults now, and the page cache then holds huge pages for whoever loads the file.
  madvise(address, size, MADV_HUGEPAGE);
  bytes_ = {static_cast<std::byte*>(address), size};
}

WritableMapping::~WritableMapping() { munmap(bytes_.data(), bytes_.size()); }

void WritableMapping::finish() const {
  if (!shared_) file_.write(0, {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()});
}

PendingFile::PendingFile(const fs::path& path, fs::perms permissions)
    : path_(place_of_output(path)), temporary_(hidden_name_beside(path_)), file_([&] {
        const auto mode = static_cast<mode_t>(permissions);
        int descriptor = open(path_.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
        if (descriptor < 0) {
          descriptor = open(temporary_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
          is_named_ = true;
        }
        if (descriptor < 0) fail_to("write", path.string());
        return File(descriptor, path.string());
      }()) {}

PendingFile::~PendingFile() {
  if (is_named_) unlink(temporary_.c_str());
}

void PendingFile::take_temporary_name() {
  if (is_named_) return;
  const std::string source = file_.path();
  if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    fail_to("write", file_.name());
  }
  is_named_ = true;
}

void PendingFile::commit_together(std::span<PendingFile* const> files) {
  for (PendingFile* file : files) file->take_temporary_name();
  std::error_code error;
  std::error_code ignored;
  std::vector<fs::path> backups;  // empty where the path held nothing, or nothing follows
  size_t placed = 0;
  for (; placed < files.size(); ++placed) {
    const PendingFile& file = *files[placed];
    fs::path& backup = backups.emplace_back();
    if (placed + 1 < files.size() && fs::exists(file.path_, ignored)) {
      backup = hidden_name_beside(file.path_);
      fs::create_hard_link(file.path_, backup, error);
      if (error) fs::copy_file(file.path_, backup, error);
    }
    if (!error) fs::rename(file.temporary_, file.path_, error);
    if (error) break;
  }
  for (size_t i = 0; error && i < placed; ++i) {
    if (backups[i].empty()) {
      fs::remove(files[i]->path_, ignored);
    } else {
      fs::rename(backups[i], files[i]->path_, ignored);
    }
  }
  for (const fs::path& backup : backups) fs::remove(backup, ignored);
  if (error) fail_to("write", files[placed]->file_.name(), error.value());
}

}  // namespace tensmith
