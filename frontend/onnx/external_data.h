// The files beside a model that hold its weights.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <memory>
#include <string>

#include "frontend/captured.h"
#include "ir/system/mapped_file.h"

namespace tensmith::onnx {

// Maps each file once. A file must lie in the model's folder or below it, after symbolic links are
// followed, or else beside the file that the model itself links to, as in a download cache.
class ExternalData {
 public:
  explicit ExternalData(const captured::Source& source) : source_(&source) {}

  std::shared_ptr<const std::byte> find(const std::string& location, uint64_t offset,
                                        uint64_t length);
  int64_t mapped_bytes() const { return mapped_bytes_; }

 private:
  const captured::Source* source_;
  absl::flat_hash_map<std::string, MappedFile> files_;  // by location
  absl::flat_hash_map<std::string, MappedFile> resolved_;
  int64_t mapped_bytes_ = 0;
};

}  // namespace tensmith::onnx
