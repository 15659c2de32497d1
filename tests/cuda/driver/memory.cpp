// Device memory, pinned host memory, and the copies between them.
#include <cstring>

#include "cuda/driver/streams.h"

namespace tensmith::stand_in {
namespace {

constexpr size_t kPinnedAlignment = 256;

uint64_t number(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

size_t free_bytes() {
  int64_t left = setting("memory_bytes");
  for (const auto& [address, block] : driver().allocations) {
    if (block.device == current_device() && !block.pinned) left -= block.bytes;
  }
  return std::max<int64_t>(left, 0);
}

// Null unless all the bytes lie in one allocation.
std::byte* bytes_at(uint64_t address, size_t bytes) {
  const auto* entry = allocation_at(address);
  if (entry == nullptr || bytes > entry->first + entry->second.bytes - address) return nullptr;
  return entry->second.pinned ? reinterpret_cast<std::byte*>(address)
                              : driver().memory.find(address, bytes);
}

void require_range(uint64_t address, size_t bytes) {
  require(bytes_at(address, bytes) != nullptr, INVALID_VALUE, "the ", bytes, " bytes at 0x",
          std::hex, address, " do not lie in one allocation");
}

// For work that runs some time after its range was checked.
std::byte* still_there(uint64_t address, size_t bytes) {
  if (std::byte* data = bytes_at(address, bytes)) return data;
  throw Violation(Violation::Kind::illegal_address, "a copy or a fill uses memory that was freed");
}

bool is_pageable(const void* host, size_t bytes) {
  constexpr int kHostAddressBits = 57;
  require(host != nullptr && number(host) >> kHostAddressBits == 0, INVALID_VALUE,
          "the pointer is not to host memory");
  if (allocation_at(number(host)) == nullptr) return true;
  require_range(number(host), bytes);
  return false;
}

void copy(uint64_t to, uint64_t from, size_t bytes, Handle stream) {
  require_range(to, bytes);
  require_range(from, bytes);
  require(to + bytes <= from || from + bytes <= to, INVALID_VALUE, "the ranges overlap");
  enqueue(stream, [=] { std::memcpy(still_there(to, bytes), still_there(from, bytes), bytes); });
}

// Pageable memory is read before the call returns, and pinned memory when the stream gets there.
void upload(uint64_t to, const void* from, size_t bytes, Handle stream) {
  if (bytes == 0) return;
  count("bytes_up", bytes);
  if (!is_pageable(from, bytes)) return copy(to, number(from), bytes, stream);
  require_range(to, bytes);
  require_no_capture(*stream_of(stream));
  enqueue(stream, [to, staged = std::string(static_cast<const char*>(from), bytes)] {
    std::memcpy(still_there(to, staged.size()), staged.data(), staged.size());
  });
}

// A copy to pageable memory is complete when the call returns.
void download(void* to, uint64_t from, size_t bytes, Handle stream) {
  if (bytes == 0) return;
  count("bytes_down", bytes);
  if (!is_pageable(to, bytes)) return copy(number(to), from, bytes, stream);
  require_range(from, bytes);
  require_no_capture(*stream_of(stream));
  enqueue(stream, [=] { std::memcpy(to, still_there(from, bytes), bytes); });
  synchronize_stream(stream);
}

void release(uint64_t address, bool pinned) {
  const auto found = driver().allocations.find(address);
  require(found != driver().allocations.end() && found->second.pinned == pinned, INVALID_VALUE,
          "the address is not the start of a live allocation of this kind");
  require_safe_for_captures();
  finish_device(found->second.device);
  count("synchronizations");
  driver().memory.release(found->second.address);
  driver().allocations.erase(found);
  require_no_fault(current_device());
}

template <class T>
void put(void* destination, T value) {
  given(static_cast<T*>(destination)) = value;
}

// Memory that the driver does not know has the attributes' null values.
void read_attribute(void* value, int attribute, uint64_t address) {
  constexpr int kNoDevice = -2;
  const auto* entry = allocation_at(address);
  const Allocation block = entry ? entry->second : Allocation{.device = kNoDevice};
  switch (attribute) {
    case 1:
      return put<Handle>(value, entry ? context_handle(block.device) : 0);  // CONTEXT
    case 2:
      return put<unsigned>(value, entry ? 2 - block.pinned : 0);  // MEMORY_TYPE
    case 8:
      return put<unsigned>(value, 0);  // IS_MANAGED
    case 9:
      return put<int>(value, block.device);  // DEVICE_ORDINAL
    case 11:
      return put<uint64_t>(value, entry ? entry->first : 0);  // RANGE_START_ADDR
    case 12:
      return put<size_t>(value, block.bytes);  // RANGE_SIZE
    default:
      throw Refusal{INVALID_VALUE, text("the stand-in lacks attribute ", attribute)};
  }
}

}  // namespace

const std::pair<const uint64_t, Allocation>* allocation_at(uint64_t address) {
  auto found = driver().allocations.upper_bound(address);
  if (found == driver().allocations.begin()) return nullptr;
  --found;
  return address - found->first < found->second.bytes ? &*found : nullptr;
}

extern "C" {

Result cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  return serve(__func__, Needs::context, [&] {
    require(bytes > 0 && address != nullptr, INVALID_VALUE, "no bytes, or a null pointer");
    require_safe_for_captures();
    require(bytes <= free_bytes(), OUT_OF_MEMORY);
    *address = driver().memory.allocate(bytes);
    driver().allocations[*address] = {*address, bytes, current_device()};
    count("allocations");
  });
}

Result cuMemFree_v2(uint64_t address) {
  return serve(__func__, Needs::context, [&] { release(address, false); });
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  return serve(__func__, Needs::context, [&] {
    given(free) = free_bytes();
    given(total) = setting("memory_bytes");
  });
}

// The machine holds and poisons it, but its kernels cannot follow the host's address.
Result cuMemAllocHost_v2(void** pointer, size_t bytes) {
  return serve(__func__, Needs::context, [&] {
    require(bytes > 0 && pointer != nullptr, INVALID_VALUE, "no bytes, or a null pointer");
    require_safe_for_captures();
    size_t room = bytes + kPinnedAlignment;
    const uint64_t address = driver().memory.allocate(room);
    *pointer = driver().memory.find(address, room);
    std::align(kPinnedAlignment, bytes, *pointer, room);
    driver().allocations[number(*pointer)] = {address, bytes, current_device(), true};
    count("pinned_allocations");
  });
}

Result cuMemFreeHost(void* pointer) {
  return serve(__func__, Needs::context, [&] { release(number(pointer), true); });
}

Result cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t bytes, Handle stream) {
  return serve(__func__, Needs::context, [&] { upload(to, from, bytes, stream); });
}

Result cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, Handle stream) {
  return serve(__func__, Needs::context, [&] { download(to, from, bytes, stream); });
}

Result cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, Handle stream) {
  return serve(__func__, Needs::context, [&] {
    if (bytes > 0) copy(to, from, bytes, stream);
    count("bytes_across", bytes);
  });
}

Result cuMemsetD8Async(uint64_t to, unsigned char value, size_t bytes, Handle stream) {
  return serve(__func__, Needs::context, [&] {
    if (bytes == 0) return;
    require_range(to, bytes);
    enqueue(stream, [=] { std::memset(still_there(to, bytes), value, bytes); });
  });
}

Result cuPointerGetAttributes(unsigned size, const int* attributes, void** values,
                              uint64_t address) {
  return serve(__func__, Needs::initialization, [&] {
    for (unsigned i = 0; i < size; ++i) read_attribute(values[i], attributes[i], address);
  });
}

}  // extern "C"
}  // namespace tensmith::stand_in
