// The memory of the stand-in GPU. The host cannot follow its addresses, no two allocations are
// neighbours, and an address is never given out twice.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tensmith::stand_in {

class AddressSpace {
 public:
  // Aligned to 256 bytes and no more. Every byte starts as 0xff, which makes NaNs.
  uint64_t allocate(size_t bytes);
  // False unless the address is the start of a live allocation.
  bool release(uint64_t address);

  // Null unless all the bytes lie in one live allocation.
  std::byte* find(uint64_t address, size_t bytes) {
    const uint64_t slot = (address - kFirstAddress) >> kSlotBits;
    const uint64_t offset = (address & ((uint64_t{1} << kSlotBits) - 1)) - kStart;
    if (slot >= slots_.size()) return nullptr;
    std::vector<std::byte>& block = slots_[slot];
    return offset < block.size() && bytes <= block.size() - offset ? block.data() + offset
                                                                   : nullptr;
  }

  size_t bytes_in_use() const { return bytes_in_use_; }

 private:
  static constexpr uint64_t kFirstAddress = uint64_t{1} << 60;  // beyond every host's
  static constexpr int kSlotBits = 36;
  static constexpr uint64_t kStart = (uint64_t{1} << 32) + 256;  // of an allocation in its slot

  std::vector<std::vector<std::byte>> slots_;
  size_t bytes_in_use_ = 0;
};

inline uint64_t AddressSpace::allocate(size_t bytes) {
  slots_.emplace_back(bytes, std::byte{0xff});
  bytes_in_use_ += bytes;
  return kFirstAddress + ((slots_.size() - 1) << kSlotBits) + kStart;
}

inline bool AddressSpace::release(uint64_t address) {
  if (find(address, 1) == nullptr || find(address - 1, 1) != nullptr) return false;
  std::vector<std::byte>& block = slots_[(address - kFirstAddress) >> kSlotBits];
  bytes_in_use_ -= block.size();
  block = std::vector<std::byte>();
  return true;
}

}  // namespace tensmith::stand_in
