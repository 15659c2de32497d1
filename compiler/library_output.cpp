#include "compiler/library_output.h"

#include <array>

#include "codegen/cpu/host.h"
#include "compiler/c_header.h"
#include "compiler/linking/elf_image.h"
#include "compiler/linking/static_archive.h"
#include "ir/error.h"

namespace tensmith {
namespace {

namespace fs = std::filesystem;

constexpr auto kNotExecutable =
    fs::perms::all & ~(fs::perms::owner_exec | fs::perms::group_exec | fs::perms::others_exec);

std::string stem_of(const fs::path& library) {
  if (library.extension() != ".so" && !names_archive(library)) {
    fail("cannot write '", library.string(),
         "': the name must end in .so, in .a for a static archive, or in .tsm for a package");
  }
  return library.stem().string();
}

fs::path other_than(std::span<const fs::path> sources, const fs::path& output) {
  for (const fs::path& source : sources) {
    std::error_code missing;
    if (fs::equivalent(source, output, missing)) {
      fail("cannot write '", output.string(), "': it is the model itself");
    }
  }
  return output;
}

}  // namespace

LibraryOutput::LibraryOutput(const fs::path& library, std::span<const fs::path> sources)
    : stem_(stem_of(other_than(sources, library))),
      library_(library, names_archive(library) ? kNotExecutable : fs::perms::all),
      header_(other_than(sources, fs::path(library).replace_extension(".h")), kNotExecutable) {}

void LibraryOutput::commit() {
  header_.file().write(0, make_c_header(read_report(library()), stem_));
  PendingFile::commit_together(std::array{&header_, &library_});
}

bool names_archive(const fs::path& output) { return output.extension() == ".a"; }
bool names_package(const fs::path& output) { return output.extension() == ".tsm"; }

PackageOutput::PackageOutput(const fs::path& package, std::span<const fs::path> sources)
    : package_(other_than(sources, package), kNotExecutable) {}

void PackageOutput::commit() {
  package().flush();
  PendingFile::commit_together(std::array{&package_});
}

std::string read_report(const File& library) {
  const std::optional<std::string> section =
      read_section(library, cpu::kReportSection, find_archived_object(library));
  if (!section) fail("'", library.name(), "' is not a library compiled by tensmith");
  return section->substr(0, section->find('\0'));
}

}  // namespace tensmith
