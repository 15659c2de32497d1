// Reads a safetensors file, of state or of weights, and checks it against the model's tensors.
#pragma once

#include "runtime/list.h"
#include "runtime/safetensors.h"
#include "runtime/status.h"

namespace tensmith::runtime {

// A file starts with the length of its header. Every target is little-endian, like the format.
inline constexpr int64_t header_length_bytes = sizeof(int64_t);

// All zeros is closed.
class TensorFile {
 public:
  // A tensor that the model takes.
  struct Tensor {
    const char* name;
    int64_t position;  // of the state or stored tensor that it is for
    int32_t dtype;
    int64_t begin;
    int64_t end;
  };
  using Visitor = TensmithStatus (*)(void* self, TensorFile& file, const safetensors::Entry& entry);

  // Shows each entry of the header to `visit`, which may `take` it, and then checks that the file
  // is whole. `close` follows even a failure.
  TensmithStatus open(const char* path, Visitor visit, void* self, TensmithError* error);
  void close();

  // The entry must have the sizes of `info`, and its dtype unless it `is_converted`.
  TensmithStatus take(const safetensors::Entry& entry, int64_t position,
                      const TensmithTensorInfo& info, bool is_converted = false);
  const List<Tensor>& taken() const { return taken_; }

  TensmithStatus read(const Tensor& tensor, int64_t offset, int64_t bytes, void* to) const;
  // Fails if the file has been written to since it was opened.
  TensmithStatus check_unchanged() const;

  const char* path() const { return path_; }
  Failure refuse() const { return Failure(error_) << "cannot load '" << path_ << "': "; }

 private:
  TensmithStatus read_bytes(int64_t offset, int64_t bytes, void* to) const;
  TensmithStatus read_header(Visitor visit, void* self);

  const char* path_;
  TensmithError* error_;
  bool is_open_;
  int file_;
  int64_t bytes_;
  int64_t written_at_[2];  // in seconds and nanoseconds
  char* header_;
  int64_t data_start_;
  List<Tensor> taken_;
};

}  // namespace tensmith::runtime
