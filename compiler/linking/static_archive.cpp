#include "compiler/linking/static_archive.h"

#include "codegen/cpu/host.h"
#include "compiler/linking/elf_records.h"
#include "compiler/linking/embedded.h"
#include "compiler/linking/lld_driver.h"
#include "compiler/model_function.h"
#include "ir/error.h"

namespace tensmith {
namespace {

constexpr int64_t kLargestMember = 9'999'999'999;  // a member's header has ten digits for it
// Linkers put such a section of x86-64 where it keeps no code from reaching its data.
constexpr std::string_view kLargeSection = ".lrodata.tensmith";
constexpr uint64_t kLargeSectionFlag = 0x10000000;

// A relocatable object, whose sections can be replaced by new ones at its end.
class ObjectEditor {
 public:
  explicit ObjectEditor(std::string object)
      : object_(std::move(object)), header_(load_record<Elf64_Ehdr>(object_, 0)) {
    // With very many sections, the first one's header has these numbers.
    count_ = header_.e_shnum != 0 ? header_.e_shnum : section(0).sh_size;
    names_ = header_.e_shstrndx != SHN_XINDEX ? header_.e_shstrndx : section(0).sh_link;
  }

  // Makes every definition local but the model's function, which gets this name.
  void export_only(const std::string& function) {
    const uint64_t number = find_section(".symtab");
    Elf64_Shdr table = section(number);
    const std::string names = contents(table.sh_link);
    std::vector<uint32_t> order;  // the locals must come first
    std::vector<uint32_t> globals;
    for (uint32_t i = 0; i < table.sh_size / sizeof(Elf64_Sym); ++i) {
      const uint64_t at = table.sh_offset + (i * sizeof(Elf64_Sym));
      auto symbol = load_record<Elf64_Sym>(object_, at);
      const bool is_function = &names[symbol.st_name] == kModelFunction;
      const bool is_global = i >= table.sh_info && (is_function || symbol.st_shndx == SHN_UNDEF);
      if (!is_global) symbol.st_info = ELF64_ST_INFO(STB_LOCAL, ELF64_ST_TYPE(symbol.st_info));
      if (is_global && is_function) symbol.st_name = names.size();
      store_record(object_, at, symbol);
      (is_global ? globals : order).push_back(i);
    }
    table.sh_info = order.size();
    store_record(object_, place_of(number), table);
    order.insert(order.end(), globals.begin(), globals.end());
    reorder_symbols(order);
    replace(table.sh_link, names + function + '\0');
  }

  // Gives the object up to its weights, which must follow.
  std::string ending_in_weights(int64_t bytes) {
    const uint64_t number = find_section(cpu::kWeightsSection);
    Elf64_Shdr weights = section(number);
    weights.sh_flags = SHF_ALLOC;
    if (header_.e_machine == EM_X86_64) {
      weights.sh_flags |= kLargeSectionFlag;
      weights.sh_name = section(names_).sh_size;
      replace(names_, concat(contents(names_), kLargeSection) + '\0');
    }
    object_.resize(round_up(std::ssize(object_), sizeof(uint64_t)).constant());
    weights.sh_offset = object_.size();
    weights.sh_size = bytes;
    weights.sh_entsize = 0;
    store_record(object_, place_of(number), weights);
    return object_;
  }

 private:
  uint64_t place_of(uint64_t number) const {
    return header_.e_shoff + (number * sizeof(Elf64_Shdr));
  }
  Elf64_Shdr section(uint64_t number) const {
    return load_record<Elf64_Shdr>(object_, place_of(number));
  }
  std::string contents(uint64_t number) const {
    return object_.substr(section(number).sh_offset, section(number).sh_size);
  }

  uint64_t find_section(std::string_view name) const {
    const std::string names = contents(names_);
    for (uint64_t number = 0; number < count_; ++number) {
      if (name == &names[section(number).sh_name]) return number;
    }
    bug("the linked object has no section ", name);
  }

  // `order` has the old numbers of all symbols.
  void reorder_symbols(const std::vector<uint32_t>& order) {
    std::vector<uint64_t> new_numbers(order.size());
    for (size_t i = 0; i < order.size(); ++i) new_numbers[order[i]] = i;
    for (uint64_t number = 0; number < count_; ++number) {
      const Elf64_Shdr table = section(number);
      if (table.sh_type == SHT_SYMTAB || table.sh_type == SHT_SYMTAB_SHNDX) {
        const std::string old = contents(number);
        const size_t bytes = old.size() / order.size();
        for (size_t i = 0; i < order.size(); ++i) {
          old.copy(&object_[table.sh_offset + (i * bytes)], bytes, order[i] * bytes);
        }
      } else if (table.sh_type == SHT_RELA) {
        for (uint64_t at = 0; at < table.sh_size; at += sizeof(Elf64_Rela)) {
          auto relocation = load_record<Elf64_Rela>(object_, table.sh_offset + at);
          relocation.r_info = ELF64_R_INFO(new_numbers[ELF64_R_SYM(relocation.r_info)],
                                           ELF64_R_TYPE(relocation.r_info));
          store_record(object_, table.sh_offset + at, relocation);
        }
      }
    }
  }

  void replace(uint64_t number, const std::string& bytes) {
    Elf64_Shdr moved = section(number);
    moved.sh_offset = object_.size();
    moved.sh_size = bytes.size();
    store_record(object_, place_of(number), moved);
    object_ += bytes;
  }

  std::string object_;
  Elf64_Ehdr header_;
  uint64_t count_ = 0;
  uint64_t names_ = 0;  // the section with the sections' names
};

// Section groups are dissolved, or the final link would merge the runtimes of several models.
// Unused sections are left for that link: to collect them here would lose the unwind tables.
std::string link_object(const ModelObjects& code) {
  LinkCommand command;
  command.add({"--force-group-allocation", concat("--undefined=", kModelFunction)});
  command.add_objects(code.objects);
  for (const std::string_view archive : embedded_runtime(code.host, code.objects)) {
    command.add({command.hold(archive)});
  }
  return command.run(LinkCommand::Output::object);
}

// The archive's first member: the count of symbols and their member's place, both big-endian, and
// then their names.
std::string index_of(const std::string& function) {
  std::string index = concat(std::string(8, '\0'), function) + '\0';
  index.resize(round_up(std::ssize(index), 2).constant());
  const std::string header = archive_member_header("/", std::ssize(index));
  const size_t place = kArchiveStart.size() + header.size() + index.size();
  index[3] = 1;
  for (int byte = 0; byte < 4; ++byte) index[7 - byte] = static_cast<char>(place >> (8 * byte));
  return header + index;
}

}  // namespace

void write_static_archive(const ModelObjects& code, std::string_view weights,
                          const std::string& function, const File& archive) {
  ObjectEditor editor(link_object(code));
  editor.export_only(function);
  const std::string object = editor.ending_in_weights(std::ssize(weights));
  const int64_t bytes = round_up(std::ssize(object) + std::ssize(weights), 2).constant();
  if (bytes > kLargestMember) {
    fail("cannot write '", archive.name(),
         "': a static archive holds less than 10 GB; write a .so");
  }
  const std::string head =
      concat(kArchiveStart, index_of(function), archive_member_header("model.o/", bytes));
  archive.reserve(std::ssize(head) + bytes);
  archive.write(0, head + object);
  archive.write(std::ssize(head) + std::ssize(object), weights);
}

int64_t find_archived_object(const File& file) {
  if (file.read(0, std::ssize(kArchiveStart)) != kArchiveStart) return 0;
  const int64_t header = std::ssize(archive_member_header("", 0));
  int64_t member = 0;
  for (const unsigned char byte : file.read(std::ssize(kArchiveStart) + header + 4, 4)) {
    member = member << 8 | byte;
  }
  return member + header;
}

}  // namespace tensmith
