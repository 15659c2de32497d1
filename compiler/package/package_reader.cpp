#include "compiler/package/package_reader.h"

#include "compiler/library_output.h"
#include "compiler/linking/elf_image.h"
#include "ir/error.h"
#include "runtime/loader/contents.h"
#include "runtime/loader/package.h"

namespace tensmith {
namespace {

namespace loader = runtime::loader;

template <class Function, class... Arguments>
void must(Function function, Arguments&&... arguments) {
  TensmithError error;
  if (function(std::forward<Arguments>(arguments)..., &error) != TENSMITH_OK) fail(error.message);
}

struct ReadContents : loader::Contents {
  ReadContents(std::string_view package, const std::string& name) {
    must(loader::read_contents, loader::Bytes{std::data(package), std::ssize(package)},
         name.c_str(), *this);
  }

  const loader::PackagedTarget& find(const std::string& name, const std::string& target) const {
    const loader::PackagedTarget* found = nullptr;
    must(loader::find_packaged_target, *this, name.c_str(), target.c_str(), found);
    return *found;
  }

  int64_t weight_bytes(const loader::PackagedTarget& target) const {
    int64_t bytes = 0;
    for (int64_t i = 0; i < target.use_count; ++i) bytes += block(target, i).bytes;
    return bytes;
  }
};

std::string_view view_of(loader::Bytes bytes) {
  return {bytes.data, static_cast<size_t>(bytes.size)};
}

}  // namespace

bool is_package(const File& file) {
  const std::string start = file.read(0, sizeof loader::zip::local_header);
  return loader::ZipReader({start.data(), std::ssize(start)}).starts_as_zip();
}

PackageSummary summarize_package(std::string_view package, const std::string& name) {
  const ReadContents contents(package, name);
  PackageSummary summary{.bytes = std::ssize(package)};
  for (const loader::WeightBlock& block : contents.blocks) summary.weight_bytes += block.bytes;
  for (const loader::PackagedTarget& target : contents.targets) {
    summary.targets.push_back(
        {.name = target.name,
         .report = read_report(File::in_memory(name, view_of(target.library))),
         .code_bytes = target.library.size,
         .weight_bytes = contents.weight_bytes(target)});
  }
  return summary;
}

void check_package_weights(std::string_view package, const std::string& name) {
  must(loader::check_weight_blocks, ReadContents(package, name), name.c_str());
}

std::string_view packaged_code(std::string_view package, const std::string& name,
                               const std::string& target) {
  const ReadContents contents(package, name);
  return view_of(contents.find(name, target).library);
}

File unpack_library(std::string_view package, const std::string& name, const std::string& target) {
  const ReadContents contents(package, name);
  const loader::PackagedTarget* chosen = &contents.find(name, target);
  must(loader::check_weight_blocks, contents, name.c_str());
  const LibraryParts parts =
      make_room_again(view_of(chosen->library), contents.weight_bytes(*chosen));
  File library = File::in_memory(name);
  library.reserve(parts.size());
  library.write(0, parts.head);
  int64_t offset = std::ssize(parts.head);
  library.write(offset + parts.weight_bytes, parts.tail);
  for (int64_t i = 0; i < chosen->use_count; ++i) {
    const loader::WeightBlock& block = contents.block(*chosen, i);
    library.write(offset, view_of({contents.weights.data + block.offset, block.bytes}));
    offset += block.bytes;
  }
  return library;
}

Artifact::Loaded load_package(const File& package, const std::string& target) {
  const TensmithPackageOptions options{.size = sizeof options,
                                       .target = target.empty() ? nullptr : target.c_str()};
  TensmithPackage* opened = nullptr;
  must(loader::open_package, package.descriptor(), package.name().c_str(), options, opened);
  const std::shared_ptr<TensmithPackage> owner(opened, tensmith_package_close);
  return {{owner, tensmith_package_model(opened)}, tensmith_package_target(opened)};
}

}  // namespace tensmith
