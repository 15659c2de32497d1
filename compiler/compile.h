// The compiler's front door: from a model to an artifact. compile.cpp lists the stages.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "compiler/artifact.h"
#include "compiler/options.h"
#include "ir/graph.h"
#include "ir/target.h"

namespace tensmith {

// The contents of an ONNX or .pt2 file. Such a model cannot have external data.
struct ModelBytes {
  std::shared_ptr<const std::byte> bytes;
  size_t size = 0;
  std::string name = "model";  // for messages
};

// A graph that the Python package has traced: see frontend/pt2/traced.h. If it has parameters, only
// a model that is derived with all of them may be called.
struct TracedText {
  std::string_view text;
};

// The model of one entry point. Parameters and state of one name are shared with the others.
struct EntrySource {
  std::string name = "main";
  std::variant<std::filesystem::path, ModelBytes> model;
};

// Takes a name such as "aten.add.Tensor".
bool supports_aten_operator(const std::string& target);

// The artifact lives in memory, and refers to nothing of its source. With several targets, which a
// graph cannot have, it is a package.
Artifact compile(const std::filesystem::path& model, const CompileOptions& options = {});
Artifact compile(const ModelBytes& model, const CompileOptions& options = {});
Artifact compile(const std::vector<EntrySource>& entries, const CompileOptions& options = {});
Artifact compile(const TracedText& traced, const CompileOptions& options = {});
Artifact compile(const Graph& graph, const CompileOptions& options = {});
// For a target that has no name; that of the options is ignored.
Artifact compile(const Graph& graph, const Target& target, const CompileOptions& options);

// Has the effect of `compile(model, options).save(library)`, but refuses a bad output path before
// it starts, and writes the weights straight to their file.
void compile_to_file(const std::filesystem::path& model, const std::filesystem::path& library,
                     const CompileOptions& options = {});
void compile_to_file(const std::vector<EntrySource>& entries, const std::filesystem::path& library,
                     const CompileOptions& options = {});

// What an ONNX file says of itself, as JSON: see frontend/onnx/import.h. Nothing is compiled.
std::string describe_onnx(const std::filesystem::path& model);
std::string describe_onnx(const ModelBytes& model);

// Runs the named passes of passes/registry.h on a model or a file of text IR, and gives text IR.
// The text of a model leaves out the contents of its weights.
std::string run_passes(const std::filesystem::path& input, const std::vector<std::string>& passes,
                       const CompileOptions& options = {});

}  // namespace tensmith
