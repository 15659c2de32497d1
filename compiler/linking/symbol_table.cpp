#include "compiler/linking/symbol_table.h"

#include <absl/container/flat_hash_map.h>
#include <llvm/Demangle/Demangle.h>

#include <cstdlib>
#include <memory>

#include "compiler/linking/elf_records.h"
#include "ir/error.h"

namespace tensmith {
namespace {

std::string short_name(const std::string& name) {
  if (!name.starts_with("_ZN8tensmith") && !name.starts_with("_ZNK8tensmith")) return name;
  llvm::ItaniumPartialDemangler demangler;
  if (demangler.partialDemangle(name.c_str()) || !demangler.isFunction()) return name;
  const std::unique_ptr<char, void (*)(void*)> base(demangler.getFunctionBaseName(nullptr, nullptr),
                                                    std::free);
  return base ? concat("tensmith::", base.get()) : name;
}

}  // namespace

// The linker's last three sections are the symbols, the sections' names and the symbols' names.
// Nothing refers to a symbol of this table by its number.
void shorten_symbols(std::string& library) {
  auto header = load_record<Elf64_Ehdr>(library, 0);
  std::string table = library.substr(header.e_shoff);
  const auto place_of = [](uint64_t number) { return number * sizeof(Elf64_Shdr); };
  const uint64_t number = header.e_shnum - 3;
  auto symbols = load_record<Elf64_Shdr>(table, place_of(number));
  auto section_names = load_record<Elf64_Shdr>(table, place_of(number + 1));
  auto names = load_record<Elf64_Shdr>(table, place_of(number + 2));
  if (symbols.sh_type != SHT_SYMTAB || symbols.sh_link != number + 2) {
    bug("the linker's symbol table is not where it should be");
  }

  std::string kept;
  std::string kept_names;
  absl::flat_hash_map<std::string, size_t> name_offsets;
  for (uint64_t at = 0; at < symbols.sh_size; at += sizeof(Elf64_Sym)) {
    auto symbol = load_record<Elf64_Sym>(library, symbols.sh_offset + at);
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FILE) {
      --symbols.sh_info;  // the count of the local ones
      continue;
    }
    const std::string name = short_name(&library[names.sh_offset + symbol.st_name]);
    const auto [known, is_new] = name_offsets.emplace(name, kept_names.size());
    if (is_new) kept_names += name + '\0';
    symbol.st_name = known->second;
    kept.resize(kept.size() + sizeof symbol);
    store_record(kept, kept.size() - sizeof symbol, symbol);
  }

  const std::string kept_section_names =
      library.substr(section_names.sh_offset, section_names.sh_size);
  library.resize(symbols.sh_offset);
  const auto append = [&](uint64_t position, Elf64_Shdr& section, const std::string& contents) {
    section.sh_offset = library.size();
    section.sh_size = contents.size();
    store_record(table, place_of(position), section);
    library += contents;
  };
  append(number, symbols, kept);
  append(number + 1, section_names, kept_section_names);
  append(number + 2, names, kept_names);
  library.append(-library.size() % alignof(Elf64_Shdr), '\0');
  header.e_shoff = library.size();
  store_record(library, 0, header);
  library += table;
}

}  // namespace tensmith
