// Lays out an uncompressed zip archive whose bytes depend on nothing but its files. libzip cannot
// align a file, or leave room for one.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tensmith {

struct ZipFile {
  std::string name;
  int64_t size = 0;
  uint32_t crc = 0;
};

struct ZipLayout {
  struct Record {
    int64_t offset = 0;
    std::string bytes;

    int64_t end() const { return offset + std::ssize(bytes); }
  };

  std::vector<Record> headers;  // each file's contents follow its own
  Record directory;             // ends the archive
};

// The contents of each file start at a multiple of `alignment`.
ZipLayout lay_out_zip(std::span<const ZipFile> files, int64_t alignment);

}  // namespace tensmith
