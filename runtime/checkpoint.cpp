#include "runtime/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/device.h"
#include "runtime/dtypes.h"
#include "runtime/instance.h"
#include "runtime/safetensors.h"
#include "runtime/status.h"

namespace tensmith::runtime {
namespace {

const ModelDescriptor& descriptor = tensmith_descriptor;

// A file starts with the length of its header. Every target is little-endian, like the format.
constexpr int64_t length_bytes = sizeof(int64_t);
constexpr int64_t max_header_bytes = 100'000'000;  // the format's own limit

template <class Item>
class Owned {
 public:
  explicit Owned(Item* items) : items_(items) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { free(items_); }

  operator Item*() const { return items_; }

 private:
  Item* items_;
};

// All of an instance's state in host memory: its own block, or a copy of the one on a GPU.
class HostState {
 public:
  explicit HostState(const Instance& instance)
      : instance_(instance),
        copy_(descriptor.device ? zeroed<char>(instance.state_bytes) : nullptr) {}

  char* address(int64_t state) const {
    char* own = instance_.state_addresses[state];
    return descriptor.device ? copy_ + (own - instance_.state) : own;
  }

  TensmithStatus check(TensmithError* error) const {
    return descriptor.device && !copy_ ? out_of_memory(error, instance_.state_bytes) : TENSMITH_OK;
  }
  TensmithStatus download(TensmithError* error) const {
    if (!descriptor.device) return TENSMITH_OK;
    return descriptor.device->read_state(instance_, instance_.state, bytes(), error);
  }
  TensmithStatus upload(TensmithError* error) const {
    if (!descriptor.device) return TENSMITH_OK;
    return descriptor.device->write_state(instance_, bytes(), instance_.state, error);
  }

 private:
  TensmithTensor bytes() const { return {copy_, TENSMITH_U8, 1, &instance_.state_bytes}; }

  const Instance& instance_;
  Owned<char> copy_;
};

TensmithStatus file_error(TensmithError* error, const char* action, const char* path,
                          const char* reason = strerror(errno)) {
  return Failure(error, TENSMITH_FILE_ERROR)
         << "cannot " << action << " '" << path << "': " << reason;
}

// Wide elements go first, which aligns each tensor in a file that may have no gaps.
template <class Visitor>
void for_each_state_in_file_order(Visitor visit) {
  for (int64_t width = 16; width > 0; width /= 2) {
    for (int64_t state = 0; state < descriptor.state_count; ++state) {
      if (element_bytes(descriptor.states[state].info.dtype) == width) visit(state);
    }
  }
}

int64_t write_header(char* text) {
  safetensors::HeaderWriter writer(text);
  int64_t end = 0;
  for_each_state_in_file_order([&](int64_t state) {
    writer.add(descriptor.states[state].info, end, end + state_bytes(state));
    end += state_bytes(state);
  });
  return writer.finish();
}

bool write_all(int file, const void* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = write(file, static_cast<const char*>(data) + done, bytes - done);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}

bool write_contents(int file, const HostState& states) {
  const int64_t length = write_header(nullptr);
  const Owned header(zeroed<char>(length));
  bool written = header && write_all(file, &length, length_bytes) &&
                 write_all(file, header, write_header(header));
  for_each_state_in_file_order([&](int64_t state) {
    written = written && write_all(file, states.address(state), state_bytes(state));
  });
  return written && fsync(file) == 0;
}

// Makes a new file beside `path`, and writes its name to `name`.
int create_beside(const char* path, char* name, size_t capacity) {
  const char* slash = strrchr(path, '/');
  const int folder_length = slash ? static_cast<int>(slash - path) + 1 : 0;
  for (int attempt = 0;; ++attempt) {
    snprintf(name, capacity, "%.*s.tensmith-%d-%d", folder_length, path, getpid(), attempt);
    const int file = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file >= 0 || errno != EEXIST) return file;
  }
}

// Checks the whole file, and reads it aside, before it changes anything.
class Loader {
 public:
  Loader(int file, const char* path, TensmithError* error)
      : file_(file), path_(path), error_(error), ranges_(zeroed<Range>(descriptor.state_count)) {}

  TensmithStatus load(const HostState& states) {
    if (TensmithStatus status = states.check(error_)) return status;
    if (TensmithStatus status = read_header()) return status;
    if (TensmithStatus status = check_ranges()) return status;
    auto* data = static_cast<char*>(allocate(data_bytes_));
    if (!data) return out_of_memory(error_, data_bytes_);
    TensmithStatus status = read(data, data_start_, data_bytes_);
    if (!status) status = check_booleans(data);
    for (int64_t state = 0; !status && state < descriptor.state_count; ++state) {
      memcpy(states.address(state), data + ranges_[state].begin, state_bytes(state));
    }
    release(data, data_bytes_);
    return status ? status : states.upload(error_);
  }

 private:
  struct Range {
    bool found;
    int64_t begin;
    int64_t end;
  };

  Failure refuse() const { return Failure(error_) << "cannot load '" << path_ << "': "; }
  static const char* name_of(int64_t state) { return descriptor.states[state].info.name; }

  TensmithStatus read(void* data, int64_t offset, int64_t bytes) const {
    for (int64_t done = 0; done < bytes;) {
      const ssize_t count =
          pread(file_, static_cast<char*>(data) + done, bytes - done, offset + done);
      if (count < 0 && errno != EINTR) return file_error(error_, "read", path_);
      if (count == 0) return refuse() << "it is too short for a safetensors file";
      if (count > 0) done += count;
    }
    return TENSMITH_OK;
  }

  TensmithStatus read_header() {
    struct stat facts = {};
    if (fstat(file_, &facts) != 0) return file_error(error_, "read", path_);
    if (!S_ISREG(facts.st_mode)) return file_error(error_, "read", path_, "not a regular file");
    int64_t length = 0;
    if (TensmithStatus status = read(&length, 0, length_bytes)) return status;
    if (length < 0 || length > max_header_bytes || length > facts.st_size - length_bytes) {
      return refuse() << "it is not a safetensors file, or is cut short";
    }
    data_start_ = length_bytes + length;
    data_bytes_ = facts.st_size - data_start_;
    const Owned text(zeroed<char>(length));
    if (!text || !ranges_) return out_of_memory(error_, length);
    if (TensmithStatus status = read(text, length_bytes, length)) return status;
    safetensors::HeaderReader reader(text, length);
    for (safetensors::Entry entry{}; reader.next(entry);) {
      if (TensmithStatus status = accept(entry)) return status;
    }
    if (!reader.is_complete()) return refuse() << "it has no valid safetensors header";
    return TENSMITH_OK;
  }

  TensmithStatus accept(const safetensors::Entry& entry) {
    const int64_t state = state_named(entry.name);
    if (state < 0) return refuse() << "the model has no state named '" << entry.name << "'";
    if (ranges_[state].found) return refuse() << "it holds '" << entry.name << "' twice";
    const TensmithTensorInfo& info = descriptor.states[state].info;
    if (entry.dtype != info.dtype || entry.rank != info.rank ||
        (info.rank > 0 && memcmp(entry.sizes, info.sizes, info.rank * sizeof(int64_t)) != 0)) {
      return refuse() << "the model's '" << entry.name << "' is " << info << ", but the file's is "
                      << TensmithTensor{
                             .dtype = entry.dtype, .rank = entry.rank, .sizes = entry.sizes};
    }
    if (entry.end - entry.begin != state_bytes(state)) {
      return refuse() << "the offsets of '" << entry.name << "' do not fit its shape";
    }
    ranges_[state] = {true, entry.begin, entry.end};
    return TENSMITH_OK;
  }

  TensmithStatus check_ranges() const {
    int64_t total = 0;
    for (int64_t state = 0; state < descriptor.state_count; ++state) {
      const Range& range = ranges_[state];
      if (!range.found) return refuse() << "it lacks the state '" << name_of(state) << "'";
      if (range.end > data_bytes_) {
        return refuse() << "it ends before the data of '" << name_of(state) << "' does";
      }
      for (int64_t other = 0; other < state && range.begin < range.end; ++other) {
        const Range& earlier = ranges_[other];
        if (earlier.begin == earlier.end || earlier.end <= range.begin ||
            range.end <= earlier.begin)
          continue;
        return refuse() << "'" << name_of(state) << "' overlaps '" << name_of(other) << "'";
      }
      total += range.end - range.begin;
    }
    if (total != data_bytes_) return refuse() << "it holds bytes that belong to no tensor";
    return TENSMITH_OK;
  }

  TensmithStatus check_booleans(const char* data) const {
    for (int64_t state = 0; state < descriptor.state_count; ++state) {
      if (descriptor.states[state].info.dtype != TENSMITH_BOOL) continue;
      for (int64_t i = ranges_[state].begin; i < ranges_[state].end; ++i) {
        if (data[i] == 0 || data[i] == 1) continue;
        return refuse() << "'" << name_of(state) << "' holds a boolean that is neither 0 nor 1";
      }
    }
    return TENSMITH_OK;
  }

  int file_;
  const char* path_;
  TensmithError* error_;
  Owned<Range> ranges_;  // by state
  int64_t data_start_ = 0;
  int64_t data_bytes_ = 0;
};

}  // namespace

TensmithStatus save_state(const TensmithInstance* handle, const char* path, TensmithError* error) {
  if (!path) return Failure(error) << "the path is null";
  // A link stays a link, and the file that it leads to keeps its permissions.
  const Owned resolved(realpath(path, nullptr));
  const char* target = resolved ? resolved : path;
  struct stat old = {};
  const bool exists = stat(target, &old) == 0;
  if (exists && !S_ISREG(old.st_mode))
    return file_error(error, "write", path, "not a regular file");

  const auto& instance = *static_cast<const Instance*>(handle);
  instance.temporaries.undo.hide_if_paused();
  const HostState states(instance);
  if (TensmithStatus status = states.check(error)) return status;
  if (TensmithStatus status = states.download(error)) return status;

  const size_t capacity = strlen(target) + 64;
  const Owned temporary(zeroed<char>(static_cast<int64_t>(capacity)));
  if (!temporary) return out_of_memory(error, static_cast<int64_t>(capacity));
  const int file = create_beside(target, temporary, capacity);
  if (file < 0) return file_error(error, "write", path);
  if (exists) fchmod(file, old.st_mode & 0777);
  const bool saved = write_contents(file, states) && rename(temporary, target) == 0;
  const TensmithStatus status = saved ? TENSMITH_OK : file_error(error, "write", path);
  close(file);
  if (!saved) unlink(temporary);
  return status;
}

TensmithStatus load_state(TensmithInstance* handle, const char* path, TensmithError* error) {
  if (!path) return Failure(error) << "the path is null";
  // Opening a named pipe would otherwise wait for a writer.
  const int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return file_error(error, "read", path);
  as_instance(handle).temporaries.undo.roll_back();
  const TensmithStatus status = Loader(file, path, error).load(HostState(as_instance(handle)));
  close(file);
  return status;
}

}  // namespace tensmith::runtime
