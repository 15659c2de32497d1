#include "frontend/onnx/external_data.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "ir/error.h"

namespace tensmith::onnx {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

fs::path resolve(const captured::Source& source, const std::string& location) {
  const std::string what = concat("the external data file '", location, "'");
  if (!source.folder) {
    fail(what, " cannot be found for a model in memory; compile the model from its path");
  }
  if (location.empty() || location.find('\0') != std::string::npos) {
    fail("its external data has no valid location");
  }
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.is_absolute() || *relative.begin() == "..") {
    fail(what, " lies outside the model's folder");
  }

  std::error_code error;
  const fs::path folder = fs::canonical(source.folder->empty() ? "." : *source.folder, error);
  if (error) fail("cannot open the model's folder: ", error.message());
  fs::path file = fs::canonical(folder / relative, error);
  if (error == std::errc::no_such_file_or_directory) {
    fail(what, " is missing; it belongs in ", folder.string());
  }
  if (error) fail("cannot open ", what, ": ", error.message());

  const fs::path model = fs::canonical(folder / fs::path(source.name).filename(), error);
  const bool beside_model = !error && file.parent_path() == model.parent_path();
  if (!is_inside(file, folder) && !beside_model) {
    fail(what, " is a link to ", file.string(), ", which lies outside the model's folder");
  }
  if (!fs::is_regular_file(file, error)) fail(what, " is not a regular file");
  return file;
}

}  // namespace

std::shared_ptr<const std::byte> ExternalData::find(const std::string& location, uint64_t offset,
                                                    uint64_t length) {
  auto entry = files_.find(location);
  if (entry == files_.end()) {
    const fs::path path = resolve(*source_, location);
    const auto [file, is_new] = resolved_.try_emplace(path.string());
    if (is_new) {
      file->second = MappedFile::open(path);
      mapped_bytes_ += std::ssize(file->second.bytes());
    }
    entry = files_.emplace(location, file->second).first;
  }
  const size_t size = entry->second.bytes().size();
  if (offset > size || length > size - offset) {
    fail("the external data file '", location, "' is truncated: it has ", size, " bytes, and ",
         length, " are needed at offset ", offset);
  }
  return entry->second.share(offset);
}

}  // namespace tensmith::onnx
