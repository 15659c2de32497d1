#include "ir/system/mapped_file.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "ir/error.h"

namespace tensmith {
namespace {

[[noreturn]] void refuse(const std::filesystem::path& path, std::string_view reason) {
  fail("cannot read '", path.string(), "': ", reason);
}

std::string system_reason() {
  return errno == ENOENT ? "no such file" : std::generic_category().message(errno);
}

}  // namespace

MappedFile MappedFile::open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) refuse(path, system_reason());
  absl::Cleanup closer = [descriptor] { close(descriptor); };

  struct stat status{};
  if (fstat(descriptor, &status) != 0) refuse(path, system_reason());
  if (S_ISDIR(status.st_mode)) refuse(path, "it is a folder, not a file");
  if (!S_ISREG(status.st_mode)) refuse(path, "it is not a regular file");

  MappedFile file;
  file.size_ = static_cast<size_t>(status.st_size);
  if (file.size_ == 0) return file;
  void* start = mmap(nullptr, file.size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) refuse(path, system_reason());
  file.start_ = {static_cast<const std::byte*>(start),
                 [start, size = file.size_](const std::byte*) { munmap(start, size); }};
  return file;
}

std::shared_ptr<const std::byte> MappedFile::share(size_t offset) const {
  if (offset > size_) bug("offset ", offset, " lies beyond a file of ", size_, " bytes");
  return {start_, start_.get() + offset};
}

}  // namespace tensmith
