// The files that a command writes. They appear together and whole, or not at all.
#pragma once

#include <deque>
#include <filesystem>
#include <vector>

#include "compiler/file.h"

namespace tensmith::tools {

class OutputFiles {
 public:
  // Gives the file that will take the place of `path`, for the caller to fill.
  const File& add(const std::filesystem::path& path) {
    using std::filesystem::perms;
    constexpr perms kExecutable = perms::owner_exec | perms::group_exec | perms::others_exec;
    return files_.emplace_back(path, perms::all & ~kExecutable).file();
  }

  void commit() {
    std::vector<PendingFile*> files;
    files.reserve(files_.size());
    for (PendingFile& file : files_) files.push_back(&file);
    PendingFile::commit_together(files);
  }

 private:
  std::deque<PendingFile> files_;
};

}  // namespace tensmith::tools
