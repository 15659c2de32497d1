#include "runtime/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

namespace tensmith::runtime {
namespace {

constexpr int64_t largest_page = 64 << 10;  // AArch64 kernels may use it as their base page
constexpr int64_t address_space = int64_t{1} << 56;

// malloc would hand out memory that small pages already back.
void* map_huge(int64_t bytes) {
  int64_t length = round_up(bytes, largest_page);
  void* mapping =
      mmap(nullptr, length + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  auto address = reinterpret_cast<int64_t>(mapping);
  int64_t lead = round_up(address, huge_page) - address;
  char* data = static_cast<char*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(data + length, huge_page - lead);
  madvise(data, length, MADV_HUGEPAGE);
  return data;
}

}  // namespace

void* allocate(int64_t bytes) {
  if (bytes < 0 || bytes > address_space) return nullptr;
  if (bytes >= huge_page) return map_huge(bytes);
  void* data = nullptr;
  return posix_memalign(&data, block_alignment, bytes > 0 ? bytes : 1) == 0 ? data : nullptr;
}

void release(void* data, int64_t bytes) {
  if (bytes < huge_page) {
    free(data);
  } else if (data) {
    munmap(data, round_up(bytes, largest_page));
  }
}

void zero(void* data, int64_t bytes) {
  if (bytes >= huge_page) {
    // Locked pages cannot be dropped, and some emulators only pretend to.
    auto* witness = static_cast<volatile char*>(data);
    *witness = 1;
    if (madvise(data, round_up(bytes, largest_page), MADV_DONTNEED) == 0 && *witness == 0) return;
  }
  __builtin_memset(data, 0, bytes);
}

char* Block::grow(int64_t bytes) {
  if (bytes > address_space) return nullptr;
  int64_t wanted = next_capacity(bytes);
  if (wanted >= huge_page / 4) wanted = round_up(wanted, huge_page);
  clear();
  data = static_cast<char*>(allocate(wanted));
  // The room to grow is not worth a failure.
  if (!data && wanted > bytes) data = static_cast<char*>(allocate(wanted = bytes));
  if (data) capacity = wanted;
  return data;
}

void Block::clear() {
  release(data, capacity);
  *this = {};
}

}  // namespace tensmith::runtime
