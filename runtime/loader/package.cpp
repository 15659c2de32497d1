#include "runtime/loader/package.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/files.h"
#include "runtime/loader/contents.h"
#include "runtime/loader/library.h"
#include "runtime/memory.h"
#include "runtime/status.h"
#include "runtime/weights.h"

struct TensmithPackage {
  tensmith::runtime::loader::Bytes file;
  tensmith::runtime::loader::Library library;
  tensmith::runtime::PlacedBlock* blocks;
  const TensmithModel* model;
  char* target;
};

namespace tensmith::runtime::loader {
namespace {

#ifdef __x86_64__
constexpr const char* own_architecture = "x86_64";
#else
constexpr const char* own_architecture = "aarch64";
#endif

// At the start of a huge page, so that Linux can map the weights with those.
void* map_aligned(int descriptor, int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t length = round_up(bytes, page);
  void* room = mmap(nullptr, length + huge_page, PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) return room;
  const uintptr_t before = -reinterpret_cast<uintptr_t>(room) % huge_page;
  char* start = static_cast<char*>(room) + before;
  if (mmap(start, length, PROT_READ, MAP_PRIVATE | MAP_FIXED, descriptor, 0) == MAP_FAILED) {
    munmap(room, length + huge_page);
    return MAP_FAILED;
  }
  if (before > 0) munmap(room, before);
  munmap(start + length, huge_page - before);
  return start;
}

TensmithStatus map_file(int descriptor, const char* name, Bytes& file, TensmithError* error) {
  struct stat status = {};
  if (fstat(descriptor, &status) != 0) return file_error(error, "read", name);
  if (!S_ISREG(status.st_mode)) {
    return Failure(error, TENSMITH_FILE_ERROR)
           << "cannot read '" << name << "': it is not a regular file";
  }
  if (status.st_size == 0) return TENSMITH_OK;
  void* address = status.st_size >= huge_page
                      ? map_aligned(descriptor, status.st_size)
                      : mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return file_error(error, "map", name);
  file = {static_cast<const char*>(address), status.st_size};
  return TENSMITH_OK;
}

TensmithStatus open_from_memory(Bytes code, const char* name, Library& library,
                                TensmithError* error) {
  const int descriptor = memfd_create("tensmith", MFD_CLOEXEC);
  const TensmithStatus status = descriptor >= 0 && write_all(descriptor, code.data, code.size)
                                    ? library.open(descriptor, name, error)
                                    : file_error(error, "load the code of", name);
  if (descriptor >= 0) close(descriptor);
  return status;
}

void unload(TensmithPackage& package) {
  package.library.close();
  free(package.blocks);
  free(package.target);
  package = {.file = package.file};
}

// The library's runtime is baseline code, and says whether this processor runs the rest. So a
// loader needs no knowledge of the processors that come after it.
TensmithStatus load(TensmithPackage& package, const Contents& contents,
                    const PackagedTarget& target, const char* name, TensmithError* error) {
  if (strcmp(target.architecture, own_architecture) != 0) {
    return Failure(error, TENSMITH_UNSUPPORTED_MACHINE)
           << "this machine is " << own_architecture << ", not " << target.architecture;
  }
  package.target = strdup(target.name);
  const int64_t table_bytes = (target.use_count + 1) * static_cast<int64_t>(sizeof(PlacedBlock));
  package.blocks = static_cast<PlacedBlock*>(malloc(table_bytes));
  if (!package.target || !package.blocks) return out_of_memory(error, table_bytes);
  for (int64_t i = 0, offset = 0; i < target.use_count; ++i) {
    const WeightBlock& block = contents.block(target, i);
    package.blocks[i] = {offset, contents.weights.data + block.offset};
    offset += block.bytes;
  }

  if (TensmithStatus status = open_from_memory(target.library, name, package.library, error)) {
    return status;
  }
  auto* attach = package.library.find<decltype(tensmith_attach_weights)>("tensmith_attach_weights");
  auto* model = package.library.find<decltype(tensmith_model)>("tensmith_model");
  if (!attach || !model) {
    return Failure(error, TENSMITH_FILE_ERROR)
           << "the library for " << target.name << " in '" << name << "' is not tensmith's";
  }
  package.model = model();
  return attach(package.blocks, target.use_count, error);
}

// Only an instance shows that the driver and the GPU take the code.
TensmithStatus try_device(const TensmithModel* model, TensmithError* error) {
  TensmithInstance* instance = nullptr;
  const TensmithStatus status = tensmith_instance_create(model, &instance, error);
  tensmith_instance_destroy(instance);
  return status;
}

bool is_lack_of_machine(TensmithStatus status) {
  return status == TENSMITH_UNSUPPORTED_MACHINE || status == TENSMITH_NO_DRIVER ||
         status == TENSMITH_NO_DEVICE || status == TENSMITH_DEVICE_ERROR;
}

TensmithStatus load_best(TensmithPackage& package, const Contents& contents, const char* name,
                         TensmithError* error) {
  TensmithError lacks;
  Failure list(&lacks);
  for (const PackagedTarget& target : contents.targets) {
    TensmithError reason = {};
    TensmithStatus status = load(package, contents, target, name, &reason);
    if (!status && strcmp(target.device, "cpu") != 0) status = try_device(package.model, &reason);
    if (!status) return TENSMITH_OK;
    unload(package);
    if (!is_lack_of_machine(status)) return Failure(error, status) << reason.message;
    if (char* remedy = strchr(reason.message, ';')) *remedy = '\0';
    list << "\n  " << target.name << ": " << reason.message;
  }
  return Failure(error, TENSMITH_UNSUPPORTED_MACHINE)
         << "no target of '" << name << "' runs on this machine; compile it for one that does"
         << lacks.message;
}

TensmithStatus fill(TensmithPackage& package, int descriptor, const char* name,
                    const TensmithPackageOptions& options, TensmithError* error) {
  Contents contents;
  TensmithStatus status = map_file(descriptor, name, package.file, error);
  if (!status) status = read_contents(package.file, name, contents, error);
  if (!status && options.check_weights) status = check_weight_blocks(contents, name, error);
  if (status) return status;
  if (!options.target) return load_best(package, contents, name, error);
  const PackagedTarget* target = nullptr;
  status = find_packaged_target(contents, name, options.target, target, error);
  return status ? status : load(package, contents, *target, name, error);
}

// The fields that the caller's header lacks are 0. Those that this one lacks must be.
TensmithStatus read_options(const TensmithPackageOptions& given, TensmithPackageOptions& options,
                            TensmithError* error) {
  if (given.size < sizeof given.size) {
    return Failure(error) << "set the `size` of the options to their sizeof";
  }
  memcpy(&options, &given, given.size < sizeof options ? given.size : sizeof options);
  for (size_t i = sizeof options; i < given.size; ++i) {
    if (reinterpret_cast<const char*>(&given)[i] == 0) continue;
    return Failure(error) << "an option is newer than this loader; update the loader";
  }
  return TENSMITH_OK;
}

}  // namespace

TensmithStatus open_package(int descriptor, const char* name, const TensmithPackageOptions& options,
                            TensmithPackage*& package, TensmithError* error) {
  package = static_cast<TensmithPackage*>(calloc(1, sizeof(TensmithPackage)));
  if (!package) return out_of_memory(error, sizeof(TensmithPackage));
  const TensmithStatus status = fill(*package, descriptor, name, options, error);
  if (status) {
    tensmith_package_close(package);
    package = nullptr;
  }
  return status;
}

}  // namespace tensmith::runtime::loader

[[gnu::visibility("default")]] TensmithStatus tensmith_package_open(
    const char* path, const TensmithPackageOptions* options, TensmithPackage** package,
    TensmithError* error) {
  using namespace tensmith::runtime;
  if (!package) return Failure(error) << "the pointer for the package is null";
  *package = nullptr;
  if (!path) return Failure(error) << "the path of the package is null";
  TensmithPackageOptions chosen = {};
  if (options) {
    if (TensmithStatus status = loader::read_options(*options, chosen, error)) return status;
  }
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return file_error(error, "read", path);
  const TensmithStatus status = loader::open_package(descriptor, path, chosen, *package, error);
  close(descriptor);
  return status;
}

[[gnu::visibility("default")]] const TensmithModel* tensmith_package_model(
    const TensmithPackage* package) {
  return package ? package->model : nullptr;
}

[[gnu::visibility("default")]] const char* tensmith_package_target(const TensmithPackage* package) {
  return package ? package->target : nullptr;
}

[[gnu::visibility("default")]] void tensmith_package_close(TensmithPackage* package) {
  if (!package) return;
  tensmith::runtime::loader::unload(*package);
  if (package->file.data) munmap(const_cast<char*>(package->file.data), package->file.size);
  free(package);
}
