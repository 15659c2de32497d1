#include "codegen/cpu/kernels.h"

#include <llvm/Transforms/Utils/Cloning.h>

#include "codegen/cpu/loops/kernel.h"
#include "codegen/cpu/lowering.h"
#include "codegen/cpu/object_file.h"
#include "codegen/cpu/products/kernel.h"
#include "codegen/cpu/rows/kernel.h"
#include "ir/system/parallel.h"
#include "ir/target.h"

namespace tensmith::cpu {
namespace {

template <class Printable>
std::string text_of(Printable&& printable) {
  std::string text;
  llvm::raw_string_ostream(text) << printable;
  return text;
}

KernelInterface emit_kernel(mlir::ModuleOp module, const Kernel& kernel, const Target& target,
                            const std::string& symbol) {
  if (kernel.stages.size() > 1 || !kernel.outer.empty())
    return emit_row_kernel(module, kernel, target, symbol);
  Frame frame(module, kernel, target, symbol);
  if (kernel.routine) return frame.run_routine(*kernel.routine);
  const Stage& stage = kernel.stages[0];
  return stage.kind == Stage::Kind::product ? emit_product_kernel(frame, stage)
                                            : emit_loop_kernel(frame, stage);
}

// The kernels of one call.
class Batch {
 public:
  Batch(std::span<const Kernel> kernels, std::span<const std::string> symbols, const Target& target,
        const KernelOptions& options)
      : kernels_(kernels), symbols_(symbols), target_(target), options_(options) {
    result_.interfaces.resize(kernels.size());
    result_.objects.resize(kernels.size());
  }

  void work(Tasks& tasks) {
    const std::unique_ptr<mlir::MLIRContext> context = make_context();
    const ObjectWriter writer(target_, ObjectWriter::Effort::full);
    while (const std::optional<size_t> number = tasks.next()) compile(*number, *context, writer);
  }

  CompiledKernels take_result() { return std::move(result_); }

 private:
  void compile(size_t number, mlir::MLIRContext& context, const ObjectWriter& writer) {
    const Kernel& kernel = kernels_[number];
    const auto dump = [&](const char* extension, absl::FunctionRef<std::string()> text) {
      if (options_.dump) options_.dump(symbols_[number] + extension, text());
    };
    const mlir::OwningOpRef<mlir::ModuleOp> module =
        mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
    result_.interfaces[number] = emit_kernel(*module, kernel, target_, symbols_[number]);
    dump(".mlir", [&] { return text_of(*module); });

    llvm::LLVMContext llvm_context;
    const std::unique_ptr<llvm::Module> lowered = lower_to_llvm(*module, llvm_context);
    writer.adopt(*lowered);
    result_.interfaces[number].features = features_used(*lowered, target_);
    dump(".ll", [&] { return text_of(*lowered); });
    dump(".s", [&] {
      return writer.write(*llvm::CloneModule(*lowered), ObjectWriter::Format::assembly);
    });
    result_.objects[number] = writer.write(*lowered);
  }

  std::span<const Kernel> kernels_;
  std::span<const std::string> symbols_;
  const Target& target_;
  const KernelOptions& options_;
  CompiledKernels result_;
};

}  // namespace

Target least_target(const Target& target, std::span<const KernelInterface> kernels) {
  std::vector<std::string> features;
  for (const KernelInterface& kernel : kernels) llvm::append_range(features, kernel.features);
  return with_only_features(target, features);
}

CompiledKernels compile_kernels(std::span<const Kernel> kernels,
                                std::span<const std::string> symbols, const Target& target,
                                const KernelOptions& options) {
  Batch batch(kernels, symbols, target, options);
  share_among_threads(kernels.size(), options.dump ? 1 : usable_cores(), options.progress,
                      [&](Tasks& tasks) { batch.work(tasks); });
  return batch.take_result();
}

}  // namespace tensmith::cpu
