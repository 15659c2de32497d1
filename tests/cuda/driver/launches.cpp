#include "cuda/driver/launches.h"

#include <elf.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace tensmith::stand_in {
namespace {

constexpr size_t kSharedBytesWithoutAsking = 48 << 10;

struct Function : Object {
  static constexpr const char* kName = "function";
  Entry entry;
  int architecture = 0;
  size_t most_dynamic_bytes = 0;

  // Code must also fit the card that it was compiled for.
  size_t shared_limit() const {
    return std::min(most_shared_bytes(architecture), most_shared_bytes(setting("capability")));
  }
};

struct LoadedModule : Object {
  static constexpr const char* kName = "module";
  std::map<std::string, Handle> functions;
  std::vector<uint64_t> allocations;

  ~LoadedModule() override {
    for (const uint64_t address : allocations) driver().memory.release(address);
  }
};

// The machine cannot run one, so a sound cubin gets the answer that one for another card would.
[[noreturn]] void refuse_cubin(const void* image) {
  constexpr int kFirstAbiWithShiftedFlags = 8;
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  const int shift = header.e_ident[EI_ABIVERSION] >= kFirstAbiWithShiftedFlags ? 8 : 0;
  const int architecture = (header.e_flags >> shift) & 0xff;
  require(header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_machine == EM_CUDA &&
              header.e_type == ET_EXEC && header.e_shnum > 0 && architecture >= 50,
          INVALID_IMAGE, "the ELF file is no cubin");
  driver().counters.at("cubin_architecture") = architecture;
  throw Refusal{NO_BINARY_FOR_GPU};
}

// PTX 8.0 came with CUDA 12.0, and 9.0 with 13.0.
int driver_version_for(const char* ptx) {
  const char* directive = std::strstr(ptx, "\n.version ");
  require(directive != nullptr, INVALID_IMAGE, "the image is neither a cubin nor PTX");
  char* dot = nullptr;
  const long major = std::strtol(directive + std::strlen("\n.version "), &dot, 10);
  return (major + 4) * 1000 + std::strtol(dot + 1, nullptr, 10) * 10;
}

Module parse(const char* ptx) {
  require(driver_version_for(ptx) <= setting("driver_version"), UNSUPPORTED_PTX_VERSION);
  try {
    return load_module(driver().edit_ptx ? driver().edit_ptx(ptx) : ptx, driver().memory);
  } catch (const Violation& violation) {
    throw Refusal{INVALID_PTX, violation.what()};
  }
}

void require_loadable(const Entry& entry) {
  constexpr int kFirstDriverWithLargeParameters = 12010;
  const size_t limit = setting("driver_version") >= kFirstDriverWithLargeParameters ? 32764 : 4096;
  size_t bytes = 0;
  for (const size_t size : entry.parameter_bytes) bytes += size;
  require(bytes <= limit, INVALID_PTX, entry.name, " has ", bytes, " bytes of parameters");
  require(entry.static_shared_bytes <= kSharedBytesWithoutAsking, INVALID_PTX, entry.name,
          " has too much static shared memory");
}

Handle load(const void* image) {
  const char* bytes = &given(static_cast<const char*>(image));
  if (std::strncmp(bytes, ELFMAG, SELFMAG) == 0) refuse_cubin(image);
  const Module code = parse(bytes);
  auto module = std::make_shared<LoadedModule>();
  module->allocations = code.allocations;
  require(code.architecture <= setting("capability"), INVALID_PTX);
  std::ranges::for_each(code.entries, require_loadable);
  for (const Entry& entry : code.entries) {
    auto function = std::make_shared<Function>();
    function->implicit = true;
    function->entry = entry;
    function->architecture = code.architecture;
    function->most_dynamic_bytes = kSharedBytesWithoutAsking - entry.static_shared_bytes;
    module->functions[entry.name] = add_object(function);
  }
  count("module_loads");
  return add_object(module);
}

LaunchShape checked_shape(const LaunchRequest& request, const Function& function) {
  const LaunchShape shape{request.grid[0], request.block[0], request.shared_bytes};
  const std::string& name = function.entry.name;
  require(request.grid[1] == 1 && request.grid[2] == 1 && request.block[1] == 1 &&
              request.block[2] == 1,
          INVALID_VALUE, name, ": the stand-in takes one-dimensional grids and blocks");
  require(shape.blocks > 0 && shape.blocks <= INT32_MAX, INVALID_VALUE, name, ": a grid of ",
          shape.blocks, " blocks");
  const uint32_t most_threads = std::min(function.entry.most_threads, 1024U);
  require(shape.threads > 0 && shape.threads <= most_threads, INVALID_VALUE, name, ": a block of ",
          shape.threads, " threads, where the limit is ", most_threads);
  require(shape.dynamic_shared_bytes <= function.most_dynamic_bytes, INVALID_VALUE, name, ": ",
          shape.dynamic_shared_bytes, " bytes of dynamic shared memory, where the limit is ",
          function.most_dynamic_bytes);
  return shape;
}

// A parameter of 8 bytes may be a pointer, to another device's memory.
std::string copy_parameter(const void* value, size_t bytes, const Function& function) {
  std::string copy(&given(static_cast<const char*>(value)), bytes);
  uint64_t address = 0;
  if (bytes != sizeof address) return copy;
  std::memcpy(&address, value, bytes);
  const auto* entry = allocation_at(address);
  require(entry == nullptr || entry->second.device == function.device, ILLEGAL_ADDRESS,
          function.entry.name, " is given memory of another device");
  return copy;
}

void publish(const Entry& entry, const LaunchShape& shape, const Counts& counts) {
  std::string line = text(entry.name, " blocks=", shape.blocks, " threads=", shape.threads,
                          " shared=", entry.static_shared_bytes + shape.dynamic_shared_bytes);
  for (const auto& [name, value] : {std::pair{"instructions", counts.instructions},
                                    {"tensor_instructions", counts.tensor_instructions},
                                    {"global_requests", counts.global_requests},
                                    {"global_bytes", counts.global_bytes},
                                    {"global_sectors", counts.global_sectors},
                                    {"shared_requests", counts.shared_requests},
                                    {"bank_conflicts", counts.bank_conflicts},
                                    {"local_accesses", counts.local_accesses}}) {
    count(name, value);
    line += text(' ', name, '=', value);
  }
  std::fprintf(stderr, "%s\n", line.c_str());
}

}  // namespace

Action launch_action(const LaunchRequest& request) {
  const auto function = local_object<Function>(request.function);
  const LaunchShape shape = checked_shape(request, *function);
  require(request.extra == nullptr, INVALID_VALUE, "the stand-in takes no `extra`");
  std::vector<std::string> values;
  for (const size_t bytes : function->entry.parameter_bytes) {
    values.push_back(copy_parameter((&given(request.parameters))[values.size()], bytes, *function));
  }
  return [handle = request.function, function, shape, values = std::move(values)] {
    if (!driver().objects.contains(handle)) {
      throw Violation(Violation::Kind::trap,
                      function->entry.name + " runs after its module was unloaded");
    }
    std::vector<const void*> parameters;
    parameters.reserve(values.size());
    for (const std::string& value : values) parameters.push_back(value.data());
    Counts counts;
    const bool counting = setting("counts") != 0;
    count("kernels_run");
    run(function->entry, shape, parameters, driver().memory, driver().random(),
        counting ? &counts : nullptr);
    if (counting) publish(function->entry, shape, counts);
  };
}

extern "C" {

Result cuModuleLoadData(Handle* module, const void* image) {
  return serve(__func__, Needs::context, [&] { given(module) = load(image); });
}

Result cuModuleUnload(Handle module) {
  return serve(__func__, Needs::context, [&] {
    for (const auto& [name, function] : local_object<LoadedModule>(module)->functions) {
      destroy<Function>(function);
    }
    destroy<LoadedModule>(module);
  });
}

Result cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  return serve(__func__, Needs::context, [&] {
    const auto& functions = local_object<LoadedModule>(module)->functions;
    require(functions.contains(&given(name)), NOT_FOUND, "the module has no function ", name);
    given(function) = functions.at(name);
  });
}

Result cuFuncSetAttribute(Handle handle, int attribute, int value) {
  constexpr int kMaxDynamicSharedBytes = 8, kPreferredCarveout = 9;
  return serve(__func__, Needs::context, [&] {
    const auto function = local_object<Function>(handle);
    if (attribute == kPreferredCarveout) {
      return require(value >= -1 && value <= 100, INVALID_VALUE, "no percentage");
    }
    require(attribute == kMaxDynamicSharedBytes, INVALID_VALUE, "the stand-in lacks attribute ",
            attribute);
    require(value >= 0 && value + function->entry.static_shared_bytes <= function->shared_limit(),
            INVALID_VALUE, function->entry.name, ": ", value,
            " bytes of dynamic shared memory, where the card has ", function->shared_limit());
    function->most_dynamic_bytes = value;
  });
}

Result cuLaunchKernel(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Handle stream, void** parameters, void** extra) {
  return serve(__func__, Needs::context, [&] {
    enqueue(stream, launch_action({function,
                                   {grid_x, grid_y, grid_z},
                                   {block_x, block_y, block_z},
                                   shared_bytes,
                                   parameters,
                                   extra}));
    count("launches");
  });
}

}  // extern "C"
}  // namespace tensmith::stand_in
