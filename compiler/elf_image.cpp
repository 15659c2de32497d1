#include "compiler/elf_image.h"

#include <elf.h>

#include <cstring>
#include <vector>

#include "ir/error.h"

namespace tensmith {
namespace {

constexpr int64_t kWeightPadding = 64;

template <class Record>
Record load(const std::string& bytes, uint64_t offset) {
  if (offset + sizeof(Record) > bytes.size()) bug("an ELF header lies outside its file");
  Record record;
  std::memcpy(&record, bytes.data() + offset, sizeof record);
  return record;
}

template <class Record>
void store(std::string& bytes, uint64_t offset, const Record& record) {
  std::memcpy(bytes.data() + offset, &record, sizeof record);
}

std::string read_whole(const File& file, uint64_t offset, uint64_t count) {
  std::string bytes = file.read(static_cast<int64_t>(offset), static_cast<int64_t>(count));
  if (bytes.size() != count) fail("'", file.name(), "' is truncated");
  return bytes;
}

}  // namespace

LibraryParts make_room_for_weights(std::string library, int64_t bytes) {
  auto header = load<Elf64_Ehdr>(library, 0);
  uint64_t segment_at = 0;
  for (uint64_t i = 0; i < header.e_phnum; ++i) {
    const uint64_t at = header.e_phoff + (i * sizeof(Elf64_Phdr));
    if (load<Elf64_Phdr>(library, at).p_type == PT_LOAD) segment_at = at;
  }
  auto segment = load<Elf64_Phdr>(library, segment_at);
  if (segment.p_flags != PF_R) bug("the weights are not the library's last segment");

  // Growing by a multiple of the padding keeps what follows aligned.
  const uint64_t start = segment.p_offset;
  const uint64_t end = start + segment.p_filesz;
  const auto growth = static_cast<uint64_t>((bytes / kWeightPadding) + 1) * kWeightPadding;
  segment.p_filesz += growth;
  segment.p_memsz += growth;
  store(library, segment_at, segment);
  for (uint64_t i = 0; i < header.e_shnum; ++i) {
    const uint64_t at = header.e_shoff + (i * sizeof(Elf64_Shdr));
    auto section = load<Elf64_Shdr>(library, at);
    if ((section.sh_flags & SHF_ALLOC) == 0) {
      if (section.sh_offset >= end) section.sh_offset += growth;
    } else if (section.sh_addr == segment.p_vaddr) {
      section.sh_size += growth;
    }
    store(library, at, section);
  }
  header.e_shoff += growth;
  store(library, 0, header);
  return {.head = library.substr(0, start),
          .weight_bytes = static_cast<int64_t>(segment.p_filesz),
          .tail = library.substr(end)};
}

std::optional<std::string> read_section(const File& file, std::string_view name) {
  if (file.size() == 0) fail("'", file.name(), "' is empty");
  const std::string identity = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB};
  if (file.read(0, std::ssize(identity)) != identity) {
    fail("'", file.name(), "' is not a library compiled by tensmith");
  }
  const auto header = load<Elf64_Ehdr>(read_whole(file, 0, sizeof(Elf64_Ehdr)), 0);
  if (header.e_shstrndx >= header.e_shnum) return std::nullopt;
  // The table comes last, so reading it also shows that the file is whole.
  const std::string table = read_whole(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  const auto section = [&](uint64_t i) { return load<Elf64_Shdr>(table, i * sizeof(Elf64_Shdr)); };
  const auto contents = [&](uint64_t i) {
    return read_whole(file, section(i).sh_offset, section(i).sh_size);
  };
  const std::string names = contents(header.e_shstrndx);
  for (uint64_t i = 0; i < header.e_shnum; ++i) {
    const uint32_t at = section(i).sh_name;
    if (at < names.size() && name == &names[at]) return contents(i);
  }
  return std::nullopt;
}

}  // namespace tensmith
