#include "compiler/linking/elf_image.h"

#include <cstring>
#include <vector>

#include "compiler/linking/elf_records.h"
#include "ir/error.h"
#include "runtime/weights.h"

namespace tensmith {
namespace {

constexpr int64_t kWeightPadding = 64;

std::string read_whole(const File& file, uint64_t offset, uint64_t count) {
  std::string bytes = file.read(static_cast<int64_t>(offset), static_cast<int64_t>(count));
  if (bytes.size() != count) fail("'", file.name(), "' is truncated");
  return bytes;
}

// `read` gives `count` bytes from an offset on, or throws.
std::optional<Elf64_Shdr> find_section_header(std::string_view name, const auto& read) {
  const auto header = load_record<Elf64_Ehdr>(read(0, sizeof(Elf64_Ehdr)), 0);
  if (header.e_shstrndx >= header.e_shnum) return std::nullopt;
  // The table comes last, so reading it also shows that the file is whole.
  const auto table = read(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  const auto section = [&](uint64_t i) {
    return load_record<Elf64_Shdr>(table, i * sizeof(Elf64_Shdr));
  };
  const Elf64_Shdr names_header = section(header.e_shstrndx);
  const std::string names(read(names_header.sh_offset, names_header.sh_size));
  for (uint64_t i = 0; i < header.e_shnum; ++i) {
    const uint32_t at = section(i).sh_name;
    if (at < names.size() && name == &names[at]) return section(i);
  }
  return std::nullopt;
}

// Where the header of the last segment lies.
uint64_t find_weights_header(std::string_view library) {
  const auto header = load_record<Elf64_Ehdr>(library, 0);
  uint64_t found = 0;
  for (uint64_t i = 0; i < header.e_phnum; ++i) {
    const uint64_t at = header.e_phoff + (i * sizeof(Elf64_Phdr));
    if (load_record<Elf64_Phdr>(library, at).p_type == PT_LOAD) found = at;
  }
  const auto segment = load_record<Elf64_Phdr>(library, found);
  if (segment.p_flags != PF_R || found + sizeof segment > segment.p_offset ||
      segment.p_offset > library.size() || segment.p_filesz > library.size() - segment.p_offset) {
    fail_as_altered();
  }
  return found;
}

// Changing the size by a multiple of the padding keeps what follows aligned.
LibraryParts resize_weights(std::string_view library, int64_t growth) {
  auto header = load_record<Elf64_Ehdr>(library, 0);
  const uint64_t segment_at = find_weights_header(library);
  auto segment = load_record<Elf64_Phdr>(library, segment_at);
  const uint64_t end = segment.p_offset + segment.p_filesz;
  LibraryParts parts{.head = std::string(library.substr(0, segment.p_offset)),
                     .weight_bytes = static_cast<int64_t>(segment.p_filesz) + growth,
                     .tail = std::string(library.substr(end))};
  segment.p_filesz += growth;
  segment.p_memsz += growth;
  store_record(parts.head, segment_at, segment);
  for (uint64_t i = 0; i < header.e_shnum; ++i) {
    const uint64_t at = header.e_shoff - end + (i * sizeof(Elf64_Shdr));
    auto section = load_record<Elf64_Shdr>(parts.tail, at);
    if ((section.sh_flags & SHF_ALLOC) == 0) {
      if (section.sh_offset >= end) section.sh_offset += growth;
    } else if (section.sh_addr == segment.p_vaddr) {
      section.sh_size += growth;
    }
    store_record(parts.tail, at, section);
  }
  header.e_shoff += growth;
  store_record(parts.head, 0, header);
  return parts;
}

}  // namespace

LibraryParts make_room_for_weights(std::string_view library, int64_t bytes) {
  return resize_weights(library, ((bytes / kWeightPadding) + 1) * kWeightPadding);
}

size_t find_weights(std::string_view library) {
  return load_record<Elf64_Phdr>(library, find_weights_header(library)).p_offset;
}

std::string_view weights_of(std::string_view library) {
  const auto segment = load_record<Elf64_Phdr>(library, find_weights_header(library));
  return library.substr(segment.p_offset, segment.p_filesz);
}

SplitLibrary take_out_weights(std::string_view library, int64_t bytes) {
  const std::string_view weights = library.substr(find_weights(library));
  if (weights.starts_with(runtime::weights_mark)) {
    fail("this library was taken out of a .tsm package and has no weights");
  }
  if (bytes < 0) fail_as_altered();
  const LibraryParts parts = resize_weights(library, -bytes);
  static_assert(sizeof runtime::weights_mark <= kWeightPadding);
  if (parts.weight_bytes < kWeightPadding) fail_as_altered();
  std::string mark = runtime::weights_mark;
  mark.resize(parts.weight_bytes);
  return {parts.head + mark + parts.tail, weights.substr(0, bytes)};
}

LibraryParts make_room_again(std::string_view code, int64_t bytes) {
  return resize_weights(code, bytes);
}

// The sections' names and headers are written anew, after the contents.
void append_section(std::string& library, std::string_view name, std::string_view contents) {
  auto header = load_record<Elf64_Ehdr>(library, 0);
  std::string table = library.substr(header.e_shoff);
  if (table.size() != header.e_shnum * sizeof(Elf64_Shdr)) bug("the section table is not last");
  library.resize(header.e_shoff);

  const uint64_t names_at = header.e_shstrndx * sizeof(Elf64_Shdr);
  auto names = load_record<Elf64_Shdr>(table, names_at);
  const std::string all_names = concat(library.substr(names.sh_offset, names.sh_size), name) + '\0';
  table.resize(table.size() + sizeof(Elf64_Shdr));
  store_record(table, header.e_shnum * sizeof(Elf64_Shdr),
               Elf64_Shdr{.sh_name = static_cast<Elf64_Word>(names.sh_size),
                          .sh_type = SHT_PROGBITS,
                          .sh_offset = library.size(),
                          .sh_size = contents.size(),
                          .sh_addralign = 1});
  library += contents;
  names.sh_offset = library.size();
  names.sh_size = all_names.size();
  store_record(table, names_at, names);
  library += all_names;

  library.append(-library.size() % alignof(Elf64_Shdr), '\0');
  header.e_shoff = library.size();
  ++header.e_shnum;
  store_record(library, 0, header);
  library += table;
}

std::optional<Section> find_section(std::string_view library, std::string_view name) {
  const auto read = [&](uint64_t offset, uint64_t count) {
    if (offset > library.size() || count > library.size() - offset) fail_as_altered();
    return library.substr(offset, count);
  };
  const std::optional<Elf64_Shdr> found = find_section_header(name, read);
  if (!found) return std::nullopt;
  return Section{found->sh_addr, read(found->sh_offset, found->sh_size)};
}

std::optional<std::string> read_section(const File& file, std::string_view name, int64_t start) {
  if (file.size() == 0) fail("'", file.name(), "' is empty");
  const std::string identity = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB};
  if (file.read(start, std::ssize(identity)) != identity) {
    fail("'", file.name(), "' is not a library compiled by tensmith");
  }
  const auto read = [&](uint64_t offset, uint64_t count) {
    return read_whole(file, start + offset, count);
  };
  const std::optional<Elf64_Shdr> found = find_section_header(name, read);
  if (!found) return std::nullopt;
  return read(found->sh_offset, found->sh_size);
}

}  // namespace tensmith
