#include "python/build_identity.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <link.h>

#include <algorithm>
#include <span>

#include "codegen/cuda/nvrtc.h"
#include "ir/error.h"
#include "ir/target.h"

namespace tensmith::python {
namespace {

std::string_view find_build_id(const char* notes, size_t size, size_t alignment) {
  const auto aligned = [&](size_t bytes) { return (bytes + alignment - 1) & ~(alignment - 1); };
  for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= size;) {
    const auto& note = *reinterpret_cast<const ElfW(Nhdr)*>(notes + at);
    const size_t contents = aligned(at + sizeof note + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID) return {notes + contents, note.n_descsz};
    at = aligned(contents + note.n_descsz);
  }
  return {};
}

// Read from memory, since the file may have been replaced by another version.
std::string build_id_around(const void* address) {
  struct Search {
    uintptr_t address;
    std::string_view id;
  } search{reinterpret_cast<uintptr_t>(address), {}};
  const auto visit = [](dl_phdr_info* library, size_t, void* context) {
    auto& [wanted, id] = *static_cast<Search*>(context);
    const std::span segments(library->dlpi_phdr, library->dlpi_phnum);
    const uintptr_t place = wanted - library->dlpi_addr;
    if (std::ranges::none_of(segments, [&](const ElfW(Phdr) & segment) {
          return segment.p_type == PT_LOAD && place - segment.p_vaddr < segment.p_memsz;
        })) {
      return 0;
    }
    for (const auto& segment : segments) {
      if (segment.p_type != PT_NOTE || !id.empty()) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
      id = find_build_id(reinterpret_cast<const char*>(library->dlpi_addr + segment.p_vaddr),
                         segment.p_memsz, std::max<size_t>(segment.p_align, 4));
    }
    return 1;
  };
  dl_iterate_phdr(visit, &search);
  if (search.id.empty()) bug("tensmith was linked without a build ID");
  return absl::BytesToHexString({search.id.data(), search.id.size()});
}

}  // namespace

std::string build_id() {
  return concat(build_id_around(reinterpret_cast<const void*>(&find_target)), "-",
                build_id_around(reinterpret_cast<const void*>(&find_build_id)));
}

std::string describe_native_target() {
  // This stops compiling when a target gains a field.
  const auto [name, architecture, triple, cpu, tune, features, vector_bytes, vector_registers,
              has_fma, has_masked_memory, byte_dot, has_bf16_dot, has_matrix_unit, cache_line_bytes,
              l1_bytes, l2_bytes, mixed_type, allows_short_terms, multiprocessors, shared_bytes,
              allows_tf32] = find_target("native");
  return absl::StrJoin(
      std::tuple(name, static_cast<int>(architecture), triple, cpu, tune,
                 absl::StrJoin(features, ","), vector_bytes, vector_registers, has_fma,
                 has_masked_memory, static_cast<int>(byte_dot), has_bf16_dot, has_matrix_unit,
                 cache_line_bytes, l1_bytes, l2_bytes),
      " ");
}

std::string nvrtc_version() { return cuda::compile_source("", find_target("cuda:sm_80")).ptx; }

}  // namespace tensmith::python
