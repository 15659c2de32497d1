// The subcommands, once their flags are parsed. Each prints its report, or throws an Error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "compiler/compile.h"

namespace tensmith::tools {

// A mistake in the flags that shows only once a file has been read.
struct UsageError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct CompileCommand {
  std::string model;
  std::vector<std::string> entries;  // "NAME=MODEL"
  std::string library;
  CompileOptions options;
  bool json = false;

  void run() const;
};

struct OptCommand {
  std::string input;
  std::string output;  // empty for the standard output
  std::vector<std::string> passes;
  CompileOptions options;

  void run() const;
};

struct OpsCommand {
  bool json = false;
  bool markdown = false;

  void run() const;
};

// These go by the extension alone.
bool names_model(const std::filesystem::path& file);
bool names_artifact(const std::filesystem::path& file);

// A library or a package.
struct ArtifactOptions {
  std::string library;
  std::string target;  // one of a package's, or empty for the best

  Artifact open() const;
};

struct RunCommand : ArtifactOptions {
  std::string entry;                // empty for the first
  std::vector<std::string> inputs;  // "NAME=FILE"
  std::vector<std::string> weights;
  bool are_weights_partial = false;
  std::string folder;
  uint64_t seed = 0;
  bool json = false;

  void run() const;
};

// Of the commands that make up the inputs that have no file.
struct CallOptions : ArtifactOptions {
  std::string entry;                // empty for the first
  std::vector<std::string> inputs;  // "NAME=FILE"
  std::vector<std::string> dims;    // "NAME=N"
  std::vector<std::string> shapes;  // "INPUT=1x3x224x224"
};

struct MeasureOptions : CallOptions {
  double seconds = 1;
  int64_t runs = 0;  // if not 0, it takes the place of `seconds`
  bool json = false;
};

struct BenchCommand : MeasureOptions {
  void run() const;
};

}  // namespace tensmith::tools
