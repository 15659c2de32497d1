#include "compiler/linking/lld_driver.h"

#include <absl/strings/str_format.h>
#include <lld/Common/Driver.h>
#include <llvm/Support/CrashRecoveryContext.h>

#include <array>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "ir/error.h"

LLD_HAS_DRIVER(elf)

namespace tensmith {

// The build puts this in place of llvm::sys::RemoveFileOnSignal. For LLD's output, that would take
// over SIGINT, SIGTERM and SIGUSR1 from the host, and leak on every link.
bool leave_signals_alone(llvm::StringRef file, std::string* error) asm(TENSMITH_WRAPPED_SYMBOL);
bool leave_signals_alone(llvm::StringRef /*file*/, std::string* /*error*/) { return false; }

namespace {

// LLD insists on a real folder for its output.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    for (const char* parent :
         std::array<const char*, 3>{std::getenv("TMPDIR"), "/tmp", "/dev/shm"}) {
      if (parent == nullptr) continue;
      std::string pattern = concat(parent, "/tensmith-XXXXXX");
      if (mkdtemp(pattern.data()) == nullptr) continue;
      path_ = pattern;
      return;
    }
    fail("cannot make a temporary folder for the linker; set TMPDIR to a folder that is writable");
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace

std::string archive_member_header(std::string_view name, int64_t bytes) {
  return absl::StrFormat("%-16s%-12d%-6d%-6d%-8d%-10d`\n", name, 0, 0, 0, 644, bytes);
}

void LinkCommand::add(std::initializer_list<std::string> arguments) {
  arguments_.insert(arguments_.end(), arguments);
}

std::string LinkCommand::hold(std::string_view contents) {
  return files_.emplace_back(File::in_memory("an input of the linker", contents)).path();
}

// One archive takes one descriptor, however many objects there are.
void LinkCommand::add_objects(std::span<const std::string> objects) {
  std::string archive(kArchiveStart);
  for (size_t i = 0; i < objects.size(); ++i) {
    archive += archive_member_header(concat(i, ".o/"), std::ssize(objects[i]));
    archive += objects[i];
    if (archive.size() % 2 != 0) archive += '\n';
  }
  add({"--whole-archive", hold(archive), "--no-whole-archive"});
}

std::string LinkCommand::run(Output kind) const {
  const TemporaryFolder folder;
  const std::string output = folder.path() / "model.so";
  std::vector<const char*> arguments = {"ld.lld",
                                        kind == Output::object ? "--relocatable" : "-shared",
                                        "--threads=1", "-o", output.c_str()};
  for (const std::string& argument : arguments_) arguments.push_back(argument.c_str());
  std::string errors;
  llvm::raw_string_ostream error_stream(errors);

  static std::mutex mutex;  // LLD keeps its state in globals
  static bool can_run = true;
  const std::scoped_lock lock(mutex);
  if (!can_run) bug("the linker has crashed before in this process");
  // Without crash recovery a fatal error would end the process. It installs signal handlers, which
  // the host must not be left with.
  llvm::CrashRecoveryContext::Enable();
  lld::Result result{};
  const auto link = [&] {
    result = lld::lldMain(arguments, error_stream, error_stream, {{lld::Gnu, &lld::elf::link}});
  };
  try {
    std::thread(link).join();  // LLD frees its sections, about 100 KB, only when their thread ends
  } catch (const std::system_error&) {
    link();
  }
  llvm::CrashRecoveryContext::Disable();
  can_run = result.canRunAgain;
  if (result.retCode != 0 && errors.find(folder.path().string()) != std::string::npos) {
    fail("the linker cannot write its temporary file: ", errors);
  }
  if (result.retCode != 0) bug("linking failed: ", errors);
  const File library = File::open(output);
  return library.read(0, library.size());
}

}  // namespace tensmith
