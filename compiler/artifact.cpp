#include "compiler/artifact.h"

#include <optional>

#include "compiler/c_header.h"
#include "compiler/library_output.h"
#include "ir/error.h"

namespace tensmith {

struct Artifact::Contents {
  std::string report;
  std::vector<std::filesystem::path> sources;
  // One of the two is there.
  std::optional<File> file;
  std::shared_ptr<const ReadableMapping> mapping;

  std::shared_ptr<const ReadableMapping> map() const {
    return file ? std::make_shared<const ReadableMapping>(*file) : mapping;
  }
};

Artifact Artifact::open(const std::filesystem::path& library) {
  return Artifact(File::open(library));
}

Artifact Artifact::from_bytes(std::string_view library) {
  File file = File::in_memory("the library");
  if (!library.empty()) file.reserve(std::ssize(library));
  file.write(0, library);
  return Artifact(std::move(file));
}

Artifact::Artifact(File library, std::vector<std::filesystem::path> sources) {
  std::error_code empty;
  for (std::filesystem::path& source : sources) source = std::filesystem::absolute(source, empty);
  contents_ = std::make_shared<const Contents>(
      Contents{read_report(library), std::move(sources), std::move(library)});
}

Artifact Artifact::without_descriptor() const {
  Artifact mapped = *this;
  mapped.contents_ = std::make_shared<const Contents>(
      Contents{contents_->report, contents_->sources, std::nullopt, contents_->map()});
  return mapped;
}

void Artifact::with_bytes(const std::function<void(std::string_view)>& use) const {
  contents_->map()->lend(use);
}

void Artifact::save(const std::filesystem::path& library) const {
  LibraryOutput output(library, contents_->sources);
  // One large write needs no zeroed pages first, and leaves huge pages in the page cache.
  with_bytes([&](std::string_view bytes) {
    output.library().reserve(std::ssize(bytes));
    output.library().write(0, bytes);
  });
  output.commit();
}

std::string Artifact::path() const {
  const std::optional<File>& file = contents_->file;
  if (!file) bug("an artifact without a descriptor has no path");
  return file->unique_path();
}

const std::string& Artifact::report() const { return contents_->report; }

std::string Artifact::header(std::string_view stem) const { return make_c_header(report(), stem); }

}  // namespace tensmith
