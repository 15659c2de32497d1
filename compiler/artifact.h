// A compiled model: a shared library, in memory or in a file, and what can be done with it.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tensmith {

class File;

// Cheap to copy, and immutable.
class Artifact {
 public:
  // Checks that the file is a whole library made by tensmith, for any target, without loading it.
  // Replacing or removing the file afterwards does not affect the artifact.
  static Artifact open(const std::filesystem::path& library);
  // The same for a copy of these bytes.
  static Artifact from_bytes(std::string_view library);

  // `sources` are the model's files, if it has any.
  explicit Artifact(File library, std::vector<std::filesystem::path> sources = {});

  // Writes the library, whose name must end in ".so", and beside it the header, with ".h". Both are
  // written whole or not at all, and never over the model that they came from.
  void save(const std::filesystem::path& library) const;

  // A path to the library that lasts as long as the artifact. It is new with each call, so `dlopen`
  // cannot mistake it for a library that it has loaded before. A loaded library outlives the
  // artifact.
  std::string path() const;

  // The same library, held by a mapping, since a process has few descriptors. It has no `path`.
  Artifact without_descriptor() const;

  // Lends the contents of the library's file.
  void with_bytes(const std::function<void(std::string_view)>& use) const;

  // JSON, as docs/artifact.md describes it.
  const std::string& report() const;

  // The C header of a library that is named `stem` + ".so".
  std::string header(std::string_view stem = "model") const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace tensmith
