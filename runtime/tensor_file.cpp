#include "runtime/tensor_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/files.h"
#include "runtime/memory.h"
#include "runtime/tensor.h"

namespace tensmith::runtime {
namespace {

constexpr int64_t max_header_bytes = 100'000'000;  // the format's own limit

}  // namespace

TensmithStatus TensorFile::open(const char* path, Visitor visit, void* self, TensmithError* error) {
  if (!path) return Failure(error) << "the path is null";
  path_ = path;
  error_ = error;
  // Opening a named pipe would otherwise wait for a writer.
  file_ = ::open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  is_open_ = file_ >= 0;
  struct stat facts = {};
  if (!is_open_ || fstat(file_, &facts) != 0) return file_error(error, "read", path);
  if (!S_ISREG(facts.st_mode)) return file_error(error, "read", path, "not a regular file");
  bytes_ = facts.st_size;
  written_at_[0] = facts.st_mtim.tv_sec;
  written_at_[1] = facts.st_mtim.tv_nsec;
  return read_header(visit, self);
}

void TensorFile::close() {
  if (is_open_) ::close(file_);
  free(header_);
  taken_.release();
  *this = {};
}

TensmithStatus TensorFile::read_header(Visitor visit, void* self) {
  int64_t length = 0;
  if (TensmithStatus status = read_bytes(0, header_length_bytes, &length)) return status;
  if (length < 0 || length > max_header_bytes || length > bytes_ - header_length_bytes) {
    return refuse() << "it is not a safetensors file, or is cut short";
  }
  data_start_ = header_length_bytes + length;
  header_ = zeroed<char>(length);
  if (!header_) return out_of_memory(error_, length);
  if (TensmithStatus status = read_bytes(header_length_bytes, length, header_)) return status;

  const int64_t data_bytes = bytes_ - data_start_;
  int64_t unclaimed = data_bytes;
  safetensors::HeaderReader reader(header_, length);
  for (safetensors::Entry entry{}; reader.next(entry);) {
    if (TensmithStatus status = visit(self, *this, entry)) return status;
    if (entry.end > data_bytes || entry.end < entry.begin) {
      return refuse() << "it ends before the data of '" << entry.name << "' does";
    }
    unclaimed -= entry.end - entry.begin;
    if (unclaimed < 0) return refuse() << "'" << entry.name << "' overlaps another tensor";
  }
  if (!reader.is_complete()) return refuse() << "it has no valid safetensors header";
  if (unclaimed > 0) return refuse() << "it holds bytes that belong to no tensor";
  return TENSMITH_OK;
}

TensmithStatus TensorFile::take(const safetensors::Entry& entry, int64_t position,
                                const TensmithTensorInfo& info, bool is_converted) {
  if ((entry.dtype != info.dtype && !is_converted) || entry.rank != info.rank ||
      (info.rank > 0 && memcmp(entry.sizes, info.sizes, info.rank * sizeof(int64_t)) != 0)) {
    return refuse() << "the model's '" << info.name << "' is " << info << ", but the file's is "
                    << TensmithTensor{
                           .dtype = entry.dtype, .rank = entry.rank, .sizes = entry.sizes};
  }
  if (entry.end - entry.begin != dense_bytes(entry.dtype, entry.rank, entry.sizes)) {
    return refuse() << "the offsets of '" << entry.name << "' do not fit its shape";
  }
  for (const Tensor& other : taken_) {
    if (other.position == position && strcmp(other.name, entry.name) == 0) {
      return refuse() << "it holds '" << entry.name << "' twice";
    }
    if (entry.begin < entry.end && other.begin < other.end && other.begin < entry.end &&
        entry.begin < other.end) {
      return refuse() << "'" << entry.name << "' overlaps '" << other.name << "'";
    }
  }
  Tensor* tensor = taken_.extend(1);
  if (!tensor) return out_of_memory(error_, sizeof(Tensor));
  *tensor = {entry.name, position, entry.dtype, entry.begin, entry.end};
  return TENSMITH_OK;
}

TensmithStatus TensorFile::read_bytes(int64_t offset, int64_t bytes, void* to) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = pread(file_, static_cast<char*>(to) + done, bytes - done, offset + done);
    if (count < 0 && errno != EINTR) return file_error(error_, "read", path_);
    if (count == 0) return refuse() << "it is too short for a safetensors file";
    if (count > 0) done += count;
  }
  return TENSMITH_OK;
}

TensmithStatus TensorFile::read(const Tensor& tensor, int64_t offset, int64_t bytes,
                                void* to) const {
  if (TensmithStatus status = read_bytes(data_start_ + tensor.begin + offset, bytes, to)) {
    return status;
  }
  for (int64_t i = 0; tensor.dtype == TENSMITH_BOOL && i < bytes; ++i) {
    if (static_cast<const uint8_t*>(to)[i] <= 1) continue;
    return refuse() << "'" << tensor.name << "' holds a boolean that is neither 0 nor 1";
  }
  return TENSMITH_OK;
}

TensmithStatus TensorFile::check_unchanged() const {
  struct stat facts = {};
  if (fstat(file_, &facts) != 0) return file_error(error_, "read", path_);
  if (facts.st_size == bytes_ && facts.st_mtim.tv_sec == written_at_[0] &&
      facts.st_mtim.tv_nsec == written_at_[1]) {
    return TENSMITH_OK;
  }
  return file_error(error_, "read", path_, "it was written to meanwhile");
}

}  // namespace tensmith::runtime
