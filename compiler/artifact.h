// A compiled model: a shared library or a package of them, in memory or in a file, and what can be
// done with it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct TensmithModel;

namespace tensmith {

class File;
struct ModelObjects;

struct PackageSummary {
  struct Target {
    std::string name;
    std::string report;
    int64_t code_bytes = 0;
    int64_t weight_bytes = 0;
  };

  std::vector<Target> targets;  // the best first
  int64_t bytes = 0;
  int64_t weight_bytes = 0;  // of all targets, with each block counted once
};

// Cheap to copy, and immutable.
class Artifact {
 public:
  struct Loaded {
    std::shared_ptr<const TensmithModel> model;  // keeps its code loaded
    std::string target;
  };

  // Checks that tensmith made the file, for any target, and that it is whole, without loading it.
  // Replacing or removing the file afterwards does not affect the artifact.
  static Artifact open(const std::filesystem::path& library);
  // The same for a copy of these bytes.
  static Artifact from_bytes(std::string_view library);

  // `sources` are the model's files, if it has any. A static archive needs the `objects`.
  explicit Artifact(File library, std::vector<std::filesystem::path> sources = {},
                    std::shared_ptr<const ModelObjects> objects = {});

  // Null for a library.
  const PackageSummary* package() const;
  // Has `report` and `load` take this target of a package. A library must be for it.
  Artifact with_target(const std::string& target) const;
  const std::string& chosen_target() const { return target_; }  // empty without `with_target`
  // Of a package; a library has no checksums.
  void check_weights() const;

  // Runs the artifact's code, which then outlives it. Without `with_target`, a package gives the
  // best target that runs.
  Loaded load() const;
  // The library of the present target, with the weights of a model that was derived from its own.
  Artifact with_weights(const TensmithModel* derived, const TensmithModel* compiled) const;

  // Writes a package, if the name ends in ".tsm", or for ".so" or ".a" the library and beside it
  // the header, with ".h". All is written whole or not at all, and never over the model that it
  // came from.
  void save(const std::filesystem::path& output) const;

  // The same library, held by a mapping, since a process has few descriptors. It cannot be loaded.
  Artifact without_descriptor() const;

  // Lends the contents of the library's file.
  void with_bytes(const std::function<void(std::string_view)>& use) const;

  // JSON, as docs/artifact.md describes it. That of a package is its best target's by default.
  const std::string& report() const;

  // The C header of a library that is named `stem` + ".so".
  std::string header(std::string_view stem = "model") const;

 private:
  struct Contents;

  std::string target_name() const;
  File copy_library() const;
  void write_archive(const File& archive) const;

  std::shared_ptr<const Contents> contents_;
  std::string target_;
};

}  // namespace tensmith
