// The files that a compilation leaves: a shared or static library and its header, or a package.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "compiler/file.h"

namespace tensmith {

class LibraryOutput {
 public:
  // Refuses paths that cannot be written, or that are among the model's `sources`.
  LibraryOutput(const std::filesystem::path& library,
                std::span<const std::filesystem::path> sources);

  // To be filled by the caller.
  const File& library() const { return library_.file(); }

  // Adds the header, and puts both files in place.
  void commit();

 private:
  std::string stem_;
  PendingFile library_;
  PendingFile header_;
};

bool names_archive(const std::filesystem::path& output);
bool names_package(const std::filesystem::path& output);

class PackageOutput {
 public:
  PackageOutput(const std::filesystem::path& package,
                std::span<const std::filesystem::path> sources);

  const File& package() const { return package_.file(); }
  // Unlike a library, a package is flushed first, so that it is whole after a power cut too.
  void commit();

 private:
  PendingFile package_;
};

// An Error unless the file is a whole library made by tensmith.
std::string read_report(const File& library);

}  // namespace tensmith
