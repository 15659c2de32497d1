#include "compiler/explanation/section.h"

#include <zlib.h>

#include <utility>

#include "compiler/linking/elf_image.h"
#include "compiler/linking/elf_records.h"
#include "ir/error.h"
#include "ir/limits.h"

namespace tensmith::explanation {
namespace {

constexpr std::string_view kSection = ".tensmith.explanation";
// Changes when a field changes its meaning or goes; a new field needs no new version.
constexpr uint64_t kVersion = 1;

struct Header {
  uint64_t version = kVersion;
  uint64_t bytes = 0;  // once decompressed
};

[[noreturn]] void fail_as_damaged() { fail("its section ", kSection, " is damaged"); }

}  // namespace

std::string compress(std::string_view bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  if (compress2(reinterpret_cast<Bytef*>(packed.data()), &size,
                reinterpret_cast<const Bytef*>(bytes.data()), bytes.size(), Z_BEST_SPEED) != Z_OK) {
    throw std::bad_alloc();
  }
  packed.resize(size);
  return packed;
}

void add_to_library(std::string& library, std::string_view explanation) {
  std::string header(sizeof(Header), '\0');
  store_record(header, 0, Header{.bytes = explanation.size()});
  append_section(library, kSection, header + compress(explanation));
}

std::optional<std::string> read_from_library(std::string_view library) {
  const std::optional<Section> section = find_section(library, kSection);
  if (!section) return std::nullopt;
  if (section->bytes.size() < sizeof(Header)) fail_as_damaged();
  const auto header = load_record<Header>(section->bytes, 0);
  if (header.version != kVersion) {
    fail("its section ", kSection, " has version ", header.version, ", and this tensmith reads ",
         kVersion);
  }
  const std::string_view packed = section->bytes.substr(sizeof header);
  if (std::cmp_greater(header.bytes, limits::expanded_bytes(std::ssize(packed)))) fail_as_damaged();
  std::string explanation(header.bytes, '\0');
  uLongf size = header.bytes;
  if (uncompress(reinterpret_cast<Bytef*>(explanation.data()), &size,
                 reinterpret_cast<const Bytef*>(packed.data()), packed.size()) != Z_OK ||
      size != header.bytes) {
    fail_as_damaged();
  }
  return explanation;
}

}  // namespace tensmith::explanation
