// The two checksums of a package.
#pragma once

#include "runtime/loader/zip.h"

namespace tensmith::runtime::loader {

// XXH3 of 64 bits, which the manifest gives for everything else.
uint64_t checksum(Bytes bytes);

// The zip format's own, which guards the manifest. It is too slow for weights.
uint32_t zip_crc(Bytes bytes);

}  // namespace tensmith::runtime::loader
