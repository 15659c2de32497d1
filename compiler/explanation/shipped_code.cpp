#include "compiler/explanation/shipped_code.h"

#include "compiler/explanation/disassembler.h"
#include "compiler/linking/elf_image.h"
#include "compiler/linking/elf_records.h"
#include "compiler/package/package_reader.h"

namespace tensmith::explanation {

void with_library(const Artifact& artifact, absl::FunctionRef<void(std::string_view)> use) {
  artifact.with_bytes([&](std::string_view bytes) {
    const PackageSummary* package = artifact.package();
    if (package == nullptr) return use(bytes);
    const std::string& chosen = artifact.chosen_target();
    use(packaged_code(bytes, "the package",
                      chosen.empty() ? package->targets.front().name : chosen));
  });
}

std::map<std::string, std::string> read_machine_code(std::string_view library,
                                                     std::set<std::string> names,
                                                     Target::Architecture architecture) {
  const std::optional<Section> symbols = find_section(library, ".symtab");
  const std::optional<Section> strings = find_section(library, ".strtab");
  const std::optional<Section> text = find_section(library, ".text");
  if (!symbols || !strings || !text) return {};
  constexpr size_t kLongestName = 1024;
  std::map<std::string, std::string> listings;
  uint64_t unlisted = text->bytes.size();  // functions do not overlap
  for (uint64_t at = 0; at < symbols->bytes.size(); at += sizeof(Elf64_Sym)) {
    const auto symbol = load_record<Elf64_Sym>(symbols->bytes, at);
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
    if (symbol.st_name >= strings->bytes.size()) fail_as_altered();
    const std::string_view rest = strings->bytes.substr(symbol.st_name, kLongestName);
    const std::string name(rest.substr(0, rest.find('\0')));
    if (names.erase(name) == 0) continue;
    const uint64_t offset = symbol.st_value - text->address;
    if (symbol.st_size > unlisted || offset > text->bytes.size() - symbol.st_size) {
      fail_as_altered();
    }
    unlisted -= symbol.st_size;
    listings[name] =
        disassemble(text->bytes.substr(offset, symbol.st_size), symbol.st_value, architecture);
  }
  return listings;
}

std::map<std::string, std::string> read_ptx(std::string_view library) {
  constexpr std::string_view kStart = ".visible .entry ";
  constexpr std::string_view kEnd = "\n\n}\n";  // that of an inner block follows no empty line
  const std::optional<Section> constants = find_section(library, ".rodata");
  if (!constants) return {};
  std::map<std::string, std::string> listings;
  const std::string_view bytes = constants->bytes;
  for (size_t start = bytes.find(kStart); start != std::string_view::npos;) {
    const size_t next = bytes.find(kStart, start + 1);
    std::string_view function = bytes.substr(start, next - start);
    function = function.substr(0, function.find('\0'));
    if (const size_t end = function.rfind(kEnd); end != std::string_view::npos) {
      function = function.substr(0, end + kEnd.size());
    }
    const std::string_view name = function.substr(0, function.find('(')).substr(kStart.size());
    listings[std::string(name)] = function;
    start = next;
  }
  return listings;
}

}  // namespace tensmith::explanation
