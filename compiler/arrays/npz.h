// What numpy.savez and numpy.savez_compressed write: a zip archive of .npy files.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/arrays/array.h"

struct zip;

namespace tensmith {

inline bool is_npz(std::string_view contents) { return contents.starts_with("PK"); }

class NpzFile {
 public:
  // The contents outlive this. The name is for messages.
  NpzFile(std::string_view contents, std::string name);

  const std::vector<std::string>& names() const { return names_; }
  std::string describe_names() const;  // for messages
  // The array with an input's name, or else the one that numpy.savez got at its position.
  std::optional<std::string> find(const std::string& input, size_t position) const;
  // Refuses more arrays by position than a model has inputs.
  void require_at_most(size_t input_count) const;
  Array read(const std::string& array, int64_t expected) const;  // as `parse_npy` does

 private:
  std::string name_;
  std::unique_ptr<zip, void (*)(zip*)> zip_;
  std::vector<std::string> names_;
};

}  // namespace tensmith
