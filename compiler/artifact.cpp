#include "compiler/artifact.h"

#include "compiler/c_header.h"
#include "compiler/library_output.h"

namespace tensmith {

struct Artifact::Contents {
  std::string report;
  std::filesystem::path source;
  File library;
};

Artifact Artifact::open(const std::filesystem::path& library) {
  return Artifact(File::open(library));
}

Artifact::Artifact(File library, const std::filesystem::path& source) {
  std::error_code empty;
  contents_ = std::make_shared<const Contents>(
      Contents{read_report(library), std::filesystem::absolute(source, empty), std::move(library)});
}

void Artifact::save(const std::filesystem::path& library) const {
  LibraryOutput output(library, contents_->source);
  output.library().copy_from(contents_->library);
  output.commit();
}

std::string Artifact::path() const { return contents_->library.unique_path(); }

const std::string& Artifact::report() const { return contents_->report; }

std::string Artifact::header(std::string_view stem) const { return make_c_header(report(), stem); }

}  // namespace tensmith
