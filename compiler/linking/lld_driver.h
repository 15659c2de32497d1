// Runs LLD in this process.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/file.h"

namespace tensmith {

inline constexpr std::string_view kArchiveStart = "!<arch>\n";
std::string archive_member_header(std::string_view name, int64_t bytes);

// One run of the linker. Its inputs are files in memory, and it leaves nothing behind.
class LinkCommand {
 public:
  void add(std::initializer_list<std::string> arguments);
  // Gives a path that an argument can name.
  std::string hold(std::string_view contents);
  void add_objects(std::span<const std::string> objects);

  enum class Output : uint8_t { shared_library, object };
  std::string run(Output kind = Output::shared_library) const;

 private:
  std::vector<std::string> arguments_;
  std::vector<File> files_;
};

}  // namespace tensmith
