// LLD refers to every target that LLVM was built with, and to the Polly plug-in, for link-time
// optimization, which tensmith never asks for. These empty definitions keep them out of the
// library.
#include <llvm/Plugins/PassPlugin.h>

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): the names are LLVM's.
llvm::PassPluginLibraryInfo getPollyPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "Polly", "", [](llvm::PassBuilder&) {}};
}

// LLVM's own definitions would lose to these, so X86 and AArch64 are renamed out of the way.
#define X86 UnusedX86
#define AArch64 UnusedAArch64
#define TENSMITH_DEFINE_EMPTY(target, part) \
  extern "C" void LLVMInitialize##target##part() {}

#define LLVM_TARGET(target)                 \
  TENSMITH_DEFINE_EMPTY(target, TargetInfo) \
  TENSMITH_DEFINE_EMPTY(target, Target)     \
  TENSMITH_DEFINE_EMPTY(target, TargetMC)
#include <llvm/Config/Targets.def>

#define LLVM_ASM_PRINTER(target) TENSMITH_DEFINE_EMPTY(target, AsmPrinter)
#include <llvm/Config/AsmPrinters.def>

#define LLVM_ASM_PARSER(target) TENSMITH_DEFINE_EMPTY(target, AsmParser)
#include <llvm/Config/AsmParsers.def>
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
