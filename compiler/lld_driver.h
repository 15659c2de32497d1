// Runs LLD in this process.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/file.h"

namespace tensmith {

// One run of the linker. Its inputs are files in memory, and it leaves nothing behind.
class LinkCommand {
 public:
  void add(std::initializer_list<std::string> arguments);
  // Gives a path that an argument can name.
  std::string hold(std::string_view contents);
  void add_objects(std::span<const std::string> objects);

  // Gives the shared library.
  std::string run() const;

 private:
  std::vector<std::string> arguments_;
  std::vector<File> files_;
};

}  // namespace tensmith
