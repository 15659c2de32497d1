#include "compiler/artifact.h"

#include <absl/strings/str_join.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>

#include "compiler/c_header.h"
#include "compiler/library_output.h"
#include "compiler/linking/elf_image.h"
#include "compiler/linking/static_archive.h"
#include "compiler/loaded_library.h"
#include "compiler/package/package_reader.h"
#include "compiler/package/package_writer.h"
#include "ir/error.h"
#include "ir/suggestion.h"
#include "runtime/memory.h"

namespace tensmith {
namespace {

// One large write needs no zeroed pages first, and leaves huge pages in the page cache.
void fill(const File& file, std::string_view bytes) {
  if (!bytes.empty()) file.reserve(std::ssize(bytes));
  file.write(0, bytes);
}

template <class... Keys>
std::array<std::string, sizeof...(Keys)> fields_of(const std::string& report,
                                                   const std::string& owner, Keys... keys) {
  try {
    const nlohmann::json parsed = nlohmann::json::parse(report);
    return {parsed.at(keys).template get<std::string>()...};
  } catch (const nlohmann::json::exception& error) {
    fail("the report of '", owner, "' is damaged: ", error.what());
  }
}

}  // namespace

struct Artifact::Contents {
  std::string name;
  std::vector<std::filesystem::path> sources;
  std::shared_ptr<const ModelObjects> objects;
  bool is_archive = false;
  // One of each two is there.
  std::string report;
  std::optional<PackageSummary> package;
  std::optional<File> file;
  std::shared_ptr<const ReadableMapping> mapping;

  void refuse_archive() const {
    if (is_archive)
      fail("'", name, "' is a static archive, which can only be linked into a program");
  }

  std::shared_ptr<const ReadableMapping> map() const {
    return file ? std::make_shared<const ReadableMapping>(*file) : mapping;
  }
};

Artifact Artifact::open(const std::filesystem::path& library) {
  return Artifact(File::open(library));
}

Artifact Artifact::from_bytes(std::string_view library) {
  File file = File::in_memory("the library");
  fill(file, library);
  return Artifact(std::move(file));
}

Artifact::Artifact(File library, std::vector<std::filesystem::path> sources,
                   std::shared_ptr<const ModelObjects> objects) {
  std::error_code empty;
  for (std::filesystem::path& source : sources) source = std::filesystem::absolute(source, empty);
  Contents contents{.name = library.name(),
                    .sources = std::move(sources),
                    .objects = std::move(objects),
                    .is_archive = find_archived_object(library) != 0};
  if (is_package(library)) {
    contents.package = summarize_package(ReadableMapping(library).bytes(), library.name());
  } else {
    contents.report = read_report(library);
  }
  contents.file.emplace(std::move(library));
  contents_ = std::make_shared<const Contents>(std::move(contents));
}

const PackageSummary* Artifact::package() const {
  return contents_->package ? &*contents_->package : nullptr;
}

std::string Artifact::target_name() const {
  if (package() == nullptr) return fields_of(report(), contents_->name, "target")[0];
  return target_.empty() ? package()->targets.front().name : target_;
}

Artifact Artifact::with_target(const std::string& target) const {
  std::vector<std::string> names;
  if (package() == nullptr) {
    names.push_back(target_name());
  } else {
    for (const PackageSummary::Target& each : package()->targets) names.push_back(each.name);
  }
  if (std::ranges::count(names, target) == 0) {
    fail("'", contents_->name, "' has no target '", target, "'", did_you_mean(target, names),
         "; it has ", absl::StrJoin(names, ", "));
  }
  Artifact chosen = *this;
  chosen.target_ = target;
  return chosen;
}

void Artifact::check_weights() const {
  if (package() == nullptr) {
    fail("'", contents_->name, "' is a library, and only a package has checksums of its weights");
  }
  check_package_weights(contents_->map()->bytes(), contents_->name);
}

Artifact::Loaded Artifact::load() const {
  contents_->refuse_archive();
  if (!contents_->file) bug("an artifact without a descriptor cannot be loaded");
  if (package() != nullptr) return load_package(*contents_->file, target_);
  // `dlopen` would call a library of another architecture missing.
  utsname machine{};
  uname(&machine);
  auto [target, architecture] = fields_of(report(), contents_->name, "target", "architecture");
  if (architecture != machine.machine) {
    fail("'", contents_->name, "' was compiled for ", target, " and cannot run on this ",
         machine.machine, " machine");
  }
  const auto library = std::make_shared<const LoadedLibrary>(*contents_->file);
  return {{library, library->function<decltype(tensmith_model)>("tensmith_model")()},
          std::move(target)};
}

File Artifact::copy_library() const {
  if (package() != nullptr) {
    return unpack_library(contents_->map()->bytes(), contents_->name, target_name());
  }
  File copy = File::in_memory(contents_->name);
  with_bytes([&](std::string_view bytes) { fill(copy, bytes); });
  return copy;
}

// The blocks lie in their order, each aligned.
Artifact Artifact::with_weights(const TensmithModel* derived, const TensmithModel* compiled) const {
  File library = copy_library();
  const ReadableMapping mapping(library);
  auto offset = static_cast<int64_t>(find_weights(mapping.bytes()));
  for (int64_t block = 0;; ++block) {
    const void* own = nullptr;
    const void* original = nullptr;
    const int64_t bytes = tensmith_weights(derived, block, &own);
    if (bytes < 0) return Artifact(std::move(library), contents_->sources, contents_->objects);
    tensmith_weights(compiled, block, &original);
    if (bytes > 0 && own != original) {
      if (offset + bytes > std::ssize(mapping.bytes()) ||
          std::memcmp(mapping.bytes().data() + offset, original, bytes) != 0) {
        bug("a model's weights are not where its library should have them");
      }
      library.write(offset, {static_cast<const char*>(own), static_cast<size_t>(bytes)});
    }
    offset += runtime::round_up(bytes, runtime::block_alignment);
  }
}

Artifact Artifact::without_descriptor() const {
  Artifact mapped = *this;
  mapped.contents_ = std::make_shared<const Contents>(Contents{.name = contents_->name,
                                                               .sources = contents_->sources,
                                                               .objects = contents_->objects,
                                                               .report = contents_->report,
                                                               .package = contents_->package,
                                                               .mapping = contents_->map()});
  return mapped;
}

void Artifact::with_bytes(const std::function<void(std::string_view)>& use) const {
  contents_->map()->lend(use);
}

void Artifact::write_archive(const File& archive) const {
  if (!contents_->objects) {
    fail("cannot write '", archive.name(),
         "': a static archive cannot be made from a finished library or package; compile the model "
         "again");
  }
  with_bytes([&](std::string_view library) {
    write_static_archive(*contents_->objects, weights_of(library),
                         fields_of(report(), contents_->name, "function")[0], archive);
  });
}

void Artifact::save(const std::filesystem::path& output) const {
  contents_->refuse_archive();
  if (names_package(output)) {
    PackageOutput written(output, contents_->sources);
    with_bytes([&](std::string_view bytes) {
      if (package() != nullptr) return fill(written.package(), bytes);
      write_package(std::array{LibraryImage{bytes, report()}}, written.package());
    });
    return written.commit();
  }
  LibraryOutput written(output, contents_->sources);
  if (package() != nullptr && package()->targets.size() > 1) {
    fail("cannot write '", output.string(),
         "': a library has one target; for several, write a package, whose name ends in .tsm");
  }
  if (names_archive(output)) {
    write_archive(written.library());
    return written.commit();
  }
  (package() != nullptr ? Artifact(copy_library()) : *this).with_bytes([&](std::string_view bytes) {
    fill(written.library(), bytes);
  });
  written.commit();
}

const std::string& Artifact::report() const {
  if (package() == nullptr) return contents_->report;
  return std::ranges::find(package()->targets, target_name(), &PackageSummary::Target::name)
      ->report;
}

std::string Artifact::header(std::string_view stem) const { return make_c_header(report(), stem); }

}  // namespace tensmith
