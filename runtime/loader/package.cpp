#include "runtime/loader/package.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/loader/contents.h"
#include "runtime/status.h"
#include "runtime/weights.h"

struct TensmithPackage {
  tensmith::runtime::loader::Bytes file;
  void* library;
  tensmith::runtime::PlacedBlock* blocks;
  const TensmithModel* model;
  char* target;
};

namespace tensmith::runtime::loader {
namespace {

constexpr int64_t huge_page_bytes = 2 << 20;

#ifdef __x86_64__
constexpr const char* own_architecture = "x86_64";
#else
constexpr const char* own_architecture = "aarch64";
#endif

TensmithStatus system_failure(const char* action, const char* name, TensmithError* error) {
  const int code = errno;
  return Failure(error, code == ENOMEM ? TENSMITH_OUT_OF_MEMORY : TENSMITH_FILE_ERROR)
         << "cannot " << action << " '" << name << "': " << strerror(code);
}

// At the start of a huge page, so that Linux can map the weights with those.
void* map_aligned(int descriptor, int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t length = (bytes + page - 1) / page * page;
  void* room = mmap(nullptr, length + huge_page_bytes, PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) return room;
  const uintptr_t before = -reinterpret_cast<uintptr_t>(room) % huge_page_bytes;
  char* start = static_cast<char*>(room) + before;
  if (mmap(start, length, PROT_READ, MAP_PRIVATE | MAP_FIXED, descriptor, 0) == MAP_FAILED) {
    munmap(room, length + huge_page_bytes);
    return MAP_FAILED;
  }
  if (before > 0) munmap(room, before);
  munmap(start + length, huge_page_bytes - before);
  return start;
}

TensmithStatus map_file(int descriptor, const char* name, Bytes& file, TensmithError* error) {
  struct stat status = {};
  if (fstat(descriptor, &status) != 0) return system_failure("read", name, error);
  if (!S_ISREG(status.st_mode)) {
    return Failure(error, TENSMITH_FILE_ERROR)
           << "cannot read '" << name << "': it is not a regular file";
  }
  if (status.st_size == 0) return TENSMITH_OK;
  void* address = status.st_size >= huge_page_bytes
                      ? map_aligned(descriptor, status.st_size)
                      : mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return system_failure("map", name, error);
  file = {static_cast<const char*>(address), status.st_size};
  return TENSMITH_OK;
}

bool write_all(int descriptor, Bytes bytes) {
  while (bytes.size > 0) {
    const ssize_t put = write(descriptor, bytes.data, bytes.size);
    if (put < 0 && errno != EINTR) return false;
    if (put > 0) bytes = {bytes.data + put, bytes.size - put};
  }
  return true;
}

// `dlopen` remembers libraries by their paths, and the numbers of descriptors come back. So the
// path spells the file's inode in "/" and "./". It avoids /proc/self, which a debugger that follows
// the path would take for itself.
TensmithStatus open_from_memory(int descriptor, Bytes code, const char* name, void*& library,
                                TensmithError* error) {
  struct stat status = {};
  if (descriptor < 0 || !write_all(descriptor, code) || fstat(descriptor, &status) != 0) {
    return system_failure("load the code of", name, error);
  }
  char process[24] = {};
  if (readlink("/proc/self", process, sizeof process - 1) < 0) {
    return system_failure("use /proc, which must be mounted, to load", name, error);
  }
  char path[192];
  char* end = path + snprintf(path, sizeof path, "/proc/%s/./fd/", process);
  for (uint64_t digits = status.st_ino; digits != 0; digits /= 2) {
    if (digits % 2 != 0) *end++ = '.';
    *end++ = '/';
  }
  snprintf(end, path + sizeof path - end, "%d", descriptor);
  library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library) return TENSMITH_OK;
  return Failure(error, TENSMITH_FILE_ERROR)
         << "cannot load the code of '" << name << "': " << dlerror();
}

void unload(TensmithPackage& package) {
  if (package.library) dlclose(package.library);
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

  const int descriptor = memfd_create("tensmith", MFD_CLOEXEC);
  const TensmithStatus status =
      open_from_memory(descriptor, target.library, name, package.library, error);
  if (descriptor >= 0) close(descriptor);
  if (status) return status;
  const auto attach = reinterpret_cast<decltype(&tensmith_attach_weights)>(
      dlsym(package.library, "tensmith_attach_weights"));
  const auto model =
      reinterpret_cast<decltype(&tensmith_model)>(dlsym(package.library, "tensmith_model"));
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
  if (descriptor < 0) return loader::system_failure("read", path, error);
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
