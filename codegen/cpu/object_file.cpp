#include "codegen/cpu/object_file.h"

#include <absl/strings/str_join.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/DiagnosticHandler.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/ProfDataUtils.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <array>
#include <csetjmp>
#include <mutex>

#include "ir/error.h"

namespace tensmith::cpu {
namespace {

// Emitters vectorize and unroll by themselves, so LLVM only tidies up and hoists.
constexpr const char* kPasses =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),dce)";

// LLVM ends the process when its handler of fatal errors returns, and its frames cannot pass an
// exception on. So the handler jumps out, and what those frames own is leaked.
struct Escape {
  std::jmp_buf point;
  std::string* errors;
};
thread_local Escape* current_escape = nullptr;

void on_fatal_error(void* /*user_data*/, const char* reason, bool /*crash_report*/) {
  if (current_escape == nullptr) {
    llvm::errs() << "LLVM error: " << reason << "\n";
    return;
  }
  *current_escape->errors += reason;
  std::longjmp(current_escape->point, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
}

void catch_fatal_errors(llvm::function_ref<void()> work, std::string& errors) {
  Escape escape{.errors = &errors};
  current_escape = &escape;
  if (setjmp(escape.point) == 0) work();  // NOLINT(modernize-avoid-setjmp-longjmp)
  current_escape = nullptr;
}

// The default handler exits on an error.
class ErrorCollector : public llvm::DiagnosticHandler {
 public:
  explicit ErrorCollector(std::string& errors) : errors_(errors) {}

  bool handleDiagnostics(const llvm::DiagnosticInfo& diagnostic) override {
    if (diagnostic.getSeverity() == llvm::DS_Error) {
      llvm::raw_string_ostream stream(errors_);
      llvm::DiagnosticPrinterRawOStream printer(stream);
      diagnostic.print(printer);
      stream << "\n";
    }
    return true;
  }

 private:
  std::string& errors_;
};

void initialize_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    llvm::install_fatal_error_handler(on_fatal_error);
  });
}

std::string feature_string(const llvm::Module& module, const Target& target) {
  std::vector<std::string> features = features_used(module, target);
  if (llvm::is_contained(features, "amx-tile")) {
    features.insert(features.end(), {"amx-int8", "amx-bf16"});
  }
  // LLVM otherwise splits vpdpwssd in two for a shorter chain, but a tile has chains enough.
  if (!features.empty() && target.architecture == Target::Architecture::x86_64) {
    features.emplace_back("fast-dpwssd");
  }
  return features.empty() ? "" : "+" + absl::StrJoin(features, ",+");
}

void set_attributes(llvm::Module& module, const Target& target, ObjectWriter::Effort effort) {
  // Nothing throws, but debuggers and profilers walk the stack. AArch64's scheduler moves no
  // instruction past a table's entry, so there the tables would reorder a kernel's first ones.
  const bool has_unwind_tables =
      target.architecture != Target::Architecture::aarch64 || effort == ObjectWriter::Effort::quick;
  const std::string features = feature_string(module, target);
  const std::string vector_bits = std::to_string(8 * target.vector_bytes);
  for (llvm::Function& function : module) {
    if (function.isIntrinsic()) continue;
    function.setDoesNotThrow();
    if (function.isDeclaration()) continue;
    if (has_unwind_tables) function.setUWTableKind(llvm::UWTableKind::Async);
    function.addFnAttr("target-cpu", target.cpu);
    if (!target.tune.empty()) function.addFnAttr("tune-cpu", target.tune);
    if (!features.empty()) function.addFnAttr("target-features", features);
    function.addFnAttr("prefer-vector-width", vector_bits);
    function.addFnAttr("min-legal-vector-width", vector_bits);
  }
}

// The register allocator otherwise takes every loop to be equally long, and spills a product's sums
// for the sake of the short, deeper loops of its epilogue.
void weigh_loops(const llvm::LoopInfo& loops, llvm::ScalarEvolution& evolution) {
  constexpr unsigned kLongLoop = 1024;
  for (const llvm::Loop* loop : loops.getLoopsInPreorder()) {
    llvm::BasicBlock* latch = loop->getLoopLatch();
    if (latch == nullptr || latch->getTerminator()->getNumSuccessors() != 2) continue;
    const unsigned trips = evolution.getSmallConstantMaxTripCount(loop);
    if (trips < 2) continue;
    std::array<uint32_t, 2> weights = {std::min(trips, kLongLoop) - 1, 1};
    if (latch->getTerminator()->getSuccessor(0) != loop->getHeader())
      std::swap(weights[0], weights[1]);
    llvm::setBranchWeights(*latch->getTerminator(), weights, /*IsExpected=*/false);
  }
}

// With AVX-512, LLVM 22 merges a truncation into such a store, and then writes the wide element.
void unmask_stores_of_one_lane(llvm::Module& module) {
  for (llvm::Function& intrinsic : module) {
    if (intrinsic.getIntrinsicID() != llvm::Intrinsic::masked_store) continue;
    for (llvm::User* user : llvm::make_early_inc_range(intrinsic.users())) {
      auto* store = llvm::cast<llvm::CallInst>(user);
      const llvm::APInt lanes = llvm::possiblyDemandedEltsInMask(store->getArgOperand(2));
      if (!llvm::isa<llvm::Constant>(store->getArgOperand(2)) || !lanes.isPowerOf2()) continue;
      llvm::IRBuilder<> b(store);
      const unsigned lane = lanes.logBase2();
      llvm::Value* element = b.CreateExtractElement(store->getArgOperand(0), lane);
      b.CreateAlignedStore(element,
                           b.CreateConstGEP1_64(element->getType(), store->getArgOperand(1), lane),
                           llvm::Align(1));
      store->eraseFromParent();
    }
  }
}

void optimize(llvm::Module& module, llvm::TargetMachine& machine, std::string& errors) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  if (llvm::Error error = builder.parsePassPipeline(passes, kPasses)) {
    errors += llvm::toString(std::move(error));
    return;
  }
  passes.run(module, modules);
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    weigh_loops(functions.getResult<llvm::LoopAnalysis>(function),
                functions.getResult<llvm::ScalarEvolutionAnalysis>(function));
  }
}

}  // namespace

std::vector<std::string> features_used(const llvm::Module& module, const Target& target) {
  constexpr std::pair<const char*, const char*> kIntrinsics[] = {
      {"avxvnni", "llvm.x86.avx512.vpdp"},    {"avx512vnni", "llvm.x86.avx512.vpdp"},
      {"avx512bf16", "llvm.x86.avx512bf16."}, {"amx-tile", "llvm.x86.tdp"},
      {"dotprod", "llvm.aarch64.neon.sdot"},  {"bf16", "llvm.aarch64.neon.bfdot"}};
  std::vector<std::string> features;
  for (const auto& [feature, prefix] : kIntrinsics) {
    const auto matches = [&](const llvm::Function& f) { return f.getName().starts_with(prefix); };
    if (llvm::is_contained(target.features, feature) && llvm::any_of(module, matches)) {
      features.emplace_back(feature);
    }
  }
  return features;
}

ObjectWriter::ObjectWriter(const Target& target, Effort effort) : target_(target), effort_(effort) {
  initialize_llvm();
  const llvm::Triple triple(target.triple);
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, error);
  if (backend == nullptr) bug("LLVM has no back end for ", target.name, ": ", error);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Standard;  // only where llvm.fmuladd allows it
  options.FunctionSections = true;
  options.DataSections = true;
  machine_.reset(backend->createTargetMachine(
      triple, target.cpu, /*Features=*/"", options, llvm::Reloc::PIC_, llvm::CodeModel::Small,
      effort == Effort::full ? llvm::CodeGenOptLevel::Default : llvm::CodeGenOptLevel::None));
  if (machine_ == nullptr) bug("LLVM cannot generate code for ", target.name);
}

ObjectWriter::~ObjectWriter() = default;

void ObjectWriter::adopt(llvm::Module& module) const {
  module.setTargetTriple(machine_->getTargetTriple());
  module.setDataLayout(machine_->createDataLayout());
  module.setPICLevel(llvm::PICLevel::BigPIC);
}

std::string ObjectWriter::write(llvm::Module& module, Format format) const {
  std::string errors;
  llvm::raw_string_ostream error_stream(errors);
  if (llvm::verifyModule(module, &error_stream)) bug("invalid LLVM IR: ", errors);
  set_attributes(module, target_, effort_);

  llvm::SmallString<0> output;
  llvm::LLVMContext& context = module.getContext();
  auto previous_handler = context.getDiagnosticHandler();
  context.setDiagnosticHandler(std::make_unique<ErrorCollector>(errors));
  catch_fatal_errors(
      [&] {
        if (effort_ == Effort::full) optimize(module, *machine_, errors);
        unmask_stores_of_one_lane(module);
        llvm::raw_svector_ostream stream(output);
        llvm::legacy::PassManager passes;
        const auto kind = format == Format::object ? llvm::CodeGenFileType::ObjectFile
                                                   : llvm::CodeGenFileType::AssemblyFile;
        if (machine_->addPassesToEmitFile(passes, stream, nullptr, kind)) {
          errors += "the back end cannot write this kind of file";
        }
        if (errors.empty()) passes.run(module);
      },
      errors);
  context.setDiagnosticHandler(std::move(previous_handler));
  if (!errors.empty()) bug("LLVM failed for ", target_.name, ": ", errors);
  return std::string(output.str());
}

}  // namespace tensmith::cpu
