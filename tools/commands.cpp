#include "tools/commands.h"

#include "compiler/importing.h"
#include "compiler/library_output.h"
#include "ir/error.h"
#include "tools/printing.h"

namespace tensmith::tools {
namespace {

Artifact open_artifact(const std::string& path) {
  try {
    return Artifact::open(path);
  } catch (const Error& error) {
    if (!names_model(path) || !std::filesystem::is_regular_file(path)) throw;
    fail(error.what(), "; a model is compiled first:\n  tensmith compile ", for_a_shell(path),
         " -o ", for_a_shell(std::filesystem::path(path).replace_extension(".so")));
  }
}

}  // namespace

bool names_model(const std::filesystem::path& file) {
  return file.extension() == ".onnx" || file.extension() == ".pt2" || names_text_ir(file);
}

bool names_artifact(const std::filesystem::path& file) {
  return file.extension() == ".so" || names_archive(file) || names_package(file);
}

Artifact ArtifactOptions::open() const {
  const Artifact artifact = open_artifact(library);
  return target.empty() ? artifact : artifact.with_target(target);
}

}  // namespace tensmith::tools
