// The names under which a checkpoint may hold the model's parameters.
#pragma once

#include <stdint.h>

namespace tensmith::runtime {

// A position among the stored tensors, or -1.
int64_t parameter_named(const char* name);

// What the report tells of the PyTorch model that was compiled.
class CheckpointNames {
 public:
  CheckpointNames();

  // As `parameter_named`, but knows the other names of tied weights too.
  int64_t find(const char* name) const;
  // Whether the model has such a tensor, but computes nothing from it.
  bool is_unused(const char* name) const;
  // Whether this is a buffer that checkpoints leave out.
  bool is_unsaved(const char* name) const;

 private:
  // Each points to the first string of a JSON list or object.
  const char* aliases_;
  const char* unsaved_;
  const char* unused_;
};

}  // namespace tensmith::runtime
