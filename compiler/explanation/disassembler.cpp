#include "compiler/explanation/disassembler.h"

#include <absl/strings/ascii.h>
#include <llvm-c/Target.h>
#include <llvm/MC/MCAsmInfo.h>
#include <llvm/MC/MCContext.h>
#include <llvm/MC/MCDisassembler/MCDisassembler.h>
#include <llvm/MC/MCInst.h>
#include <llvm/MC/MCInstPrinter.h>
#include <llvm/MC/MCInstrInfo.h>
#include <llvm/MC/MCRegisterInfo.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/MCTargetOptions.h>
#include <llvm/MC/TargetRegistry.h>

#include <algorithm>
#include <memory>
#include <mutex>

#include "ir/error.h"

namespace tensmith::explanation {
namespace {

constexpr unsigned kIntelSyntax = 1;

const llvm::Target& find_llvm_target(const llvm::Triple& triple) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86Disassembler();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64Disassembler();
  });
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (target == nullptr) bug("LLVM has no disassembler: ", error);
  return *target;
}

template <class Object>
std::unique_ptr<Object> own(Object* object) {
  if (object == nullptr) bug("LLVM lacks a part of its disassembler");
  return std::unique_ptr<Object>(object);
}

}  // namespace

std::string disassemble(std::string_view code, uint64_t address,
                        Target::Architecture architecture) {
  const bool is_x86 = architecture == Target::Architecture::x86_64;
  const llvm::Triple triple(is_x86 ? "x86_64-linux-gnu" : "aarch64-linux-gnu");
  const llvm::Target& target = find_llvm_target(triple);
  const llvm::MCTargetOptions options;
  const auto registers = own(target.createMCRegInfo(triple));
  const auto syntax = own(target.createMCAsmInfo(*registers, triple, options));
  const auto instructions = own(target.createMCInstrInfo());
  const auto processor = own(target.createMCSubtargetInfo(triple, "", is_x86 ? "" : "+all"));
  llvm::MCContext context(triple, syntax.get(), registers.get(), processor.get());
  const auto decoder = own(target.createMCDisassembler(*processor, context));
  const auto printer = own(target.createMCInstPrinter(triple, is_x86 ? kIntelSyntax : 0, *syntax,
                                                      *instructions, *registers));
  printer->setPrintBranchImmAsAddress(true);

  std::string listing;
  llvm::ArrayRef rest(reinterpret_cast<const uint8_t*>(code.data()), code.size());
  while (!rest.empty()) {
    llvm::MCInst instruction;
    uint64_t size = 0;
    std::string text;
    if (decoder->getInstruction(instruction, size, rest, address, llvm::nulls()) ==
        llvm::MCDisassembler::Success) {
      // A branch of x86 counts from its end.
      llvm::raw_string_ostream stream(text);
      printer->printInst(&instruction, address + (is_x86 ? size : 0), "", *processor, stream);
      std::ranges::replace_if(text, absl::ascii_isspace, ' ');
      absl::StripAsciiWhitespace(&text);
    } else {
      text = "(bad)";
    }
    listing += concat(absl::Hex(address), "\t", text, "\n");
    size = std::clamp<uint64_t>(size, 1, rest.size());
    rest = rest.drop_front(size);
    address += size;
  }
  return listing;
}

}  // namespace tensmith::explanation
