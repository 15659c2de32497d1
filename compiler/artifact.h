// A compiled model: a shared library and its C header, not yet saved or loaded.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

namespace tensmith {

// Cheap to copy, and immutable.
class Artifact {
 public:
  struct Contents;
  explicit Artifact(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

  // Writes the library, and beside it the header, with the extension ".h". Both are written whole
  // or not at all, and never over the model that they came from.
  void save(const std::filesystem::path& library) const;

  // A path to the library that lasts as long as the artifact. No other artifact of this process
  // ever has the same one, so `dlopen` cannot mistake it for a library that it has loaded before.
  // A loaded library outlives the artifact.
  const std::string& path() const;

 private:
  std::shared_ptr<const Contents> contents_;
};

}  // namespace tensmith
