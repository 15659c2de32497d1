#include "runtime/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/device.h"
#include "runtime/dtypes.h"
#include "runtime/files.h"
#include "runtime/instance.h"
#include "runtime/tensor_file.h"

namespace tensmith::runtime {
namespace {

const ModelDescriptor& descriptor = tensmith_descriptor;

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

bool write_contents(int file, const HostState& states) {
  const int64_t length = write_header(nullptr);
  const Owned header(zeroed<char>(length));
  bool written = header && write_all(file, &length, header_length_bytes) &&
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

TensmithStatus take_state(void* /*self*/, TensorFile& file, const safetensors::Entry& entry) {
  const int64_t state = state_named(entry.name);
  if (state < 0) return file.refuse() << "the model has no state named '" << entry.name << "'";
  return file.take(entry, state, descriptor.states[state].info);
}

TensmithStatus require_all_state(const TensorFile& file) {
  for (int64_t state = 0; state < descriptor.state_count; ++state) {
    bool is_found = false;
    for (const TensorFile::Tensor& tensor : file.taken()) is_found |= tensor.position == state;
    if (is_found) continue;
    return file.refuse() << "it lacks the state '" << descriptor.states[state].info.name << "'";
  }
  return TENSMITH_OK;
}

// Reads the whole file aside before it changes anything.
TensmithStatus read_states(const TensorFile& file, const HostState& states, TensmithError* error) {
  if (TensmithStatus status = states.check(error)) return status;
  int64_t bytes = 0;
  for (const TensorFile::Tensor& tensor : file.taken()) bytes += state_bytes(tensor.position);
  auto* data = static_cast<char*>(allocate(bytes));
  if (!data) return out_of_memory(error, bytes);
  TensmithStatus status = TENSMITH_OK;
  for (const TensorFile::Tensor& tensor : file.taken()) {
    if (!status) status = file.read(tensor, 0, state_bytes(tensor.position), data + tensor.begin);
  }
  if (!status) status = file.check_unchanged();
  for (const TensorFile::Tensor& tensor : file.taken()) {
    if (status) break;
    memcpy(states.address(tensor.position), data + tensor.begin, state_bytes(tensor.position));
  }
  release(data, bytes);
  return status ? status : states.upload(error);
}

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
  Instance& instance = as_instance(handle);
  instance.temporaries.undo.roll_back();
  TensorFile file{};
  TensmithStatus status = file.open(path, take_state, nullptr, error);
  if (!status) status = require_all_state(file);
  if (!status) status = read_states(file, HostState(instance), error);
  file.close();
  return status;
}

}  // namespace tensmith::runtime
