// MLIR's part of the pipeline: from the emitters' dialects to LLVM IR.
#pragma once

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/MLIRContext.h>

#include <memory>

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace tensmith::cpu {

// A context for one thread, with the dialects that the emitters use.
std::unique_ptr<mlir::MLIRContext> make_context();

// Verifies the module, and lowers it in place.
std::unique_ptr<llvm::Module> lower_to_llvm(mlir::ModuleOp module, llvm::LLVMContext& context);

}  // namespace tensmith::cpu
