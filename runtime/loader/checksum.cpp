#include "runtime/loader/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tensmith::runtime::loader {

uint64_t checksum(Bytes bytes) { return XXH3_64bits(bytes.data, bytes.size); }

uint32_t zip_crc(Bytes bytes) {
  constexpr uint32_t polynomial = 0xedb88320;
  uint32_t table[256];
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t rest = byte;
    for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1) ^ ((rest & 1) * polynomial);
    table[byte] = rest;
  }
  uint32_t crc = ~uint32_t{0};
  for (int64_t i = 0; i < bytes.size; ++i) {
    crc = (crc >> 8) ^ table[static_cast<uint8_t>(crc ^ bytes.data[i])];
  }
  return ~crc;
}

}  // namespace tensmith::runtime::loader
