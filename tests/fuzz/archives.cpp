#include "fuzz/archives.h"

#include <zlib.h>

#include <algorithm>
#include <cstdint>

namespace tensmith::fuzz {
namespace {

constexpr size_t kAlignment = 64;  // that of a package's weights

void put(std::string& out, uint64_t value, int bytes) {
  for (int i = 0; i < bytes; ++i, value >>= 8) out += static_cast<char>(value);
}

}  // namespace

std::string as_archive(std::string_view bytes) {
  constexpr std::string_view kMark = "\n@@";
  if (!bytes.starts_with(kMark)) return std::string(bytes);
  const auto take_until = [&](std::string_view end) {
    const std::string_view taken = bytes.substr(0, bytes.find(end));
    bytes.remove_prefix(std::min(bytes.size(), taken.size() + end.size()));
    return taken;
  };
  take_until(kMark);
  std::string archive;
  std::string directory;
  int count = 0;
  for (; !bytes.empty(); ++count) {
    const std::string_view name = take_until("\n");
    const std::string_view contents = take_until(kMark);
    std::string header;   // what the entry and the directory both say
    put(header, 20, 10);  // the version; no flags, compression or time
    put(header, crc32_z(0, reinterpret_cast<const Bytef*>(contents.data()), contents.size()), 4);
    put(header, contents.size(), 4);
    put(header, contents.size(), 4);
    put(header, name.size(), 2);
    put(directory.append("PK\1\2\24\3").append(header), 0, 12);
    put(directory, archive.size(), 4);
    directory.append(name);
    archive.append("PK\3\4").append(header);
    const size_t padding = -(archive.size() + 2 + name.size()) % kAlignment;
    put(archive, padding, 2);
    archive.append(name).append(padding, '\0').append(contents);
  }
  const size_t start = archive.size();
  put(archive.append(directory).append("PK\5\6"), 0, 4);
  put(archive, count, 2);
  put(archive, count, 2);
  put(archive, directory.size(), 4);
  put(archive, start, 4);
  put(archive, 0, 2);
  return archive;
}

}  // namespace tensmith::fuzz
