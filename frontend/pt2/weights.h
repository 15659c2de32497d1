// The stored tensors of a .pt2 file: views into raw storages, which several of them may share.
#pragma once

#include <string>
#include <vector>

#include "frontend/captured.h"
#include "frontend/pt2/archive.h"

namespace tensmith::pt2 {

// Strides and the offset count elements.
struct StorageView {
  std::string entry;  // of the archive
  DType dtype = DType::f32;
  Ints sizes, strides;
  int64_t offset = 0;

  bool operator==(const StorageView&) const = default;
};

struct Weight {
  std::string value_name;  // in the graph
  std::string name;        // in the state_dict, or among the constants
  bool is_replaceable = false;
  bool is_trainable = false;
  StorageView view;
};

struct Weights {
  std::vector<captured::Stored> stored;
  // Tied weights are stored once, under the first name. This maps the others' value names to it.
  absl::flat_hash_map<std::string, std::string> tied;
};

// A row-major weight is a reference into the archive. Any other is gathered into row-major order,
// so that a parameter is always replaced by a tensor of its own shape.
Weights load_weights(Archive& archive, const std::vector<Weight>& weights);

}  // namespace tensmith::pt2
