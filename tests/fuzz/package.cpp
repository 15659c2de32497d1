// The zip directory and the manifest of a package. No code is loaded.
#include <zlib.h>

#include <string>
#include <vector>

#include "fuzz/archives.h"
#include "fuzz/target.h"
#include "ir/error.h"
#include "runtime/loader/checksum.h"
#include "runtime/loader/contents.h"

namespace tensmith::runtime::loader {

// Reads every byte and gives 0, as the seeds say: hardly a changed input would get past the real
// one.
uint64_t checksum(Bytes bytes) {
  uint64_t sum = 0;
  for (int64_t i = 0; i < bytes.size; ++i) sum += static_cast<uint8_t>(bytes.data[i]);
  return sum >> 63;
}
uint32_t zip_crc(Bytes bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data), bytes.size);
}

}  // namespace tensmith::runtime::loader

namespace tensmith::fuzz {

const Syntax kSyntax = Syntax::text;

void read(std::string_view bytes) {
  namespace loader = runtime::loader;
  const std::string archive = as_archive(bytes);
  const std::vector<char> file(archive.begin(), archive.end());
  loader::Contents contents;
  TensmithError error{};
  if (read_contents({file.data(), std::ssize(file)}, "m.tsm", contents, &error) != TENSMITH_OK) {
    require(std::string_view(error.message).starts_with("'m.tsm' "), "a refusal names no file");
    fail(error.message);
  }
  check_weight_blocks(contents, "m.tsm", &error);
  const loader::PackagedTarget* found = nullptr;
  find_packaged_target(contents, "m.tsm", "aarch64", found, &error);
  for (const loader::PackagedTarget& target : contents.targets) {
    for (int64_t i = 0; i < target.use_count; ++i) {
      const loader::WeightBlock& block = contents.block(target, i);
      require(block.offset >= 0 && block.bytes <= contents.weights.size - block.offset,
              "a block lies outside the weights");
    }
  }
}

}  // namespace tensmith::fuzz
