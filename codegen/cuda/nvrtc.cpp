#include "codegen/cuda/nvrtc.h"

#include <absl/cleanup/cleanup.h>
#include <dlfcn.h>

#include <charconv>
#include <cstdlib>
#include <optional>
#include <sstream>

#include "ir/error.h"

namespace tensmith::cuda {
namespace {

// The library stays loaded, so that opening it again costs nothing.
void* open_library() {
  constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;
  if (const char* path = std::getenv("TENSMITH_NVRTC"); path != nullptr && *path != '\0') {
    if (void* library = dlopen(path, kFlags)) return library;
    fail("cannot load NVRTC from TENSMITH_NVRTC: ", dlerror());
  }
  for (const char* name :
       {"libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so"}) {
    if (void* library = dlopen(name, kFlags)) return library;
  }
  fail(
      "a CUDA target needs NVRTC 12 or later: install the CUDA toolkit or the Python package "
      "tensmith[cuda], or set TENSMITH_NVRTC to a libnvrtc.so");
}

// The number just before `unit` in a line of the log.
std::optional<int64_t> number_of(std::string_view line, std::string_view unit) {
  const size_t end = line.find(unit);
  if (end == std::string_view::npos) return std::nullopt;
  const size_t start = line.rfind(' ', end - 1) + 1;
  int64_t number = 0;
  std::from_chars(line.data() + start, line.data() + end, number);
  return number;
}

// From what the assembler logs. The spills of a subroutine count for the function that precedes it.
std::vector<DeviceFunction> functions_in(const std::string& log) {
  constexpr std::string_view kEntry = "Compiling entry function '";
  std::vector<DeviceFunction> functions;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (size_t start = line.find(kEntry); start != std::string::npos) {
      start += kEntry.size();
      functions.push_back({.name = line.substr(start, line.find('\'', start) - start)});
    } else if (!functions.empty()) {
      DeviceFunction& last = functions.back();
      last.registers = number_of(line, " registers").value_or(last.registers);
      last.spill_bytes += number_of(line, " bytes spill stores").value_or(0);
    }
  }
  return functions;
}

// The part of nvrtc.h that is needed here. Each function returns 0 on success.
class Nvrtc {
  void* library_ = open_library();

  template <class... Parameters>
  auto find(const char* name) {
    void* function = dlsym(library_, name);
    if (function == nullptr) fail("the library loaded as NVRTC has no function ", name);
    return reinterpret_cast<int (*)(Parameters...)>(function);
  }

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) {
    if (int status = find<Arguments...>(name)(arguments...); status != 0) {
      bug(name, " failed with status ", status);
    }
  }

  // `part` is "CUBIN", "PTX" or "ProgramLog".
  std::string read(void* program, const char* part) {
    size_t size = 0;
    call(concat("nvrtcGet", part, "Size").c_str(), program, &size);
    std::string bytes(size, '\0');
    call(concat("nvrtcGet", part).c_str(), program, bytes.data());
    return bytes;
  }

  std::string read_text(void* program, const char* part) {
    std::string text = read(program, part);
    if (text.ends_with('\0')) text.pop_back();
    return text;
  }

  std::pair<int, int> version() {
    std::pair<int, int> number;
    call("nvrtcVersion", &number.first, &number.second);
    return number;
  }

 public:
  DeviceCode compile(const std::string& source, const std::string& processor) {
    constexpr int kCompilationError = 6;
    auto* destroy = find<void**>("nvrtcDestroyProgram");
    void* program = nullptr;
    call("nvrtcCreateProgram", &program, source.c_str(), "kernels.cu", 0, nullptr, nullptr);
    absl::Cleanup release = [&] { destroy(&program); };

    std::string architecture = "--gpu-architecture=" + processor;
    // Only the additions that a kernel marks may fuse with a product, as on the CPU.
    std::vector options{architecture.c_str(), "--std=c++17", "--fmad=false", "--ptxas-options=-v"};
    // The cache is the driver's. It would start CUDA in this process, and a hit has no log.
    if (version() >= std::pair(12, 9)) options.push_back("--no-cache");
    int status = find<void*, int, const char**>("nvrtcCompileProgram")(
        program, static_cast<int>(options.size()), options.data());
    std::string log = read_text(program, "ProgramLog");
    if (status == 0) return {read(program, "CUBIN"), read_text(program, "PTX"), functions_in(log)};
    if (status == kCompilationError) bug("NVRTC rejected the generated code:\n", log);
    fail("this NVRTC cannot compile for ", processor, ": ", log);
  }
};

}  // namespace

DeviceCode compile_source(const std::string& source, const Target& target) {
  if (target.architecture != Target::Architecture::cuda) bug(target.name, " is no CUDA target");
  return Nvrtc().compile(source, target.cpu);
}

}  // namespace tensmith::cuda
