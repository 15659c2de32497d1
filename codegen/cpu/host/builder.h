// Writes one `runtime::HostFunction`: its calls of the runtime, its sizes and its addresses.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <string>
#include <vector>

#include "codegen/cpu/host/constants.h"
#include "codegen/cpu/host/sizes.h"
#include "ir/kernel_work.h"
#include "ir/program.h"
#include "runtime/generated_code.h"

namespace tensmith::cpu {

using Operands = std::vector<llvm::Value*>;

class HostBuilder {
 public:
  HostBuilder(const std::string& symbol, const Function& function, const Program& program,
              HostConstants& constants);
  llvm::Function* finish();

  const Function& function() const { return function_; }
  const Kernel& kernel_of(const Launch& launch) const { return program_.kernels[launch.kernel]; }
  HostConstants& constants() const { return constants_; }
  llvm::IRBuilder<>& ir() { return ir_; }
  HostSizes& sizes() { return sizes_; }

  llvm::BasicBlock* new_block();
  llvm::Value* kernel_code(const std::string& symbol);

  // Each passes the frame first. The last two return from the function if the runtime has failed.
  llvm::Value* call_runtime(const std::string& name, llvm::Type* result, Operands operands);
  void call_or_return(const std::string& name, Operands operands);
  llvm::Value* get_memory(const std::string& name, Operands operands);

  void fail_if(llvm::Value* condition, TensmithStatus status, const std::string& message,
               const Operands& numbers = {});

  // Every call that takes an array takes the same one, on the stack.
  llvm::Value* array(const Operands& values, size_t first = 0);

  llvm::Value* size(const Expr& expr);
  // For a size in terms of the kernel's symbols.
  llvm::Value* size(const Expr& expr, const Launch& launch);
  llvm::Value* byte_size(int buffer) { return size(function_.buffers[buffer].type.byte_size()); }
  llvm::Value* input_size(int input, int axis);

  llvm::Value* address(int buffer);
  void set_workspace(llvm::Value* memory) { workspace_ = memory; }
  void set_memory(int buffer, llvm::Value* memory) { allocated_[buffer] = memory; }

  // The addresses of so many of the launch's buffers, and then the symbols' values.
  Operands arguments_of(const Launch& launch, size_t buffers);
  llvm::Constant* descriptor_of(const Launch& launch, const std::string& kernel_name);
  // The operations and the bytes, for an observer.
  std::pair<llvm::Value*, llvm::Value*> work_of(const Launch& launch, size_t buffers);

 private:
  llvm::FunctionCallee declare(const std::string& name, llvm::FunctionType* type);
  void return_if(llvm::Value* condition);
  llvm::Value* load_word(llvm::Type* type, llvm::Value* words, size_t position);
  llvm::Value* frame_pointer(size_t field_offset, size_t position);

  const Function& function_;
  const Program& program_;
  HostConstants& constants_;
  llvm::IRBuilder<> ir_;
  HostSizes sizes_;
  absl::flat_hash_map<int, KernelWork> work_;  // by kernel
  Operands allocated_;  // by buffer: the memory of an output or an arena block
  llvm::Function* host_ = nullptr;
  llvm::BasicBlock* exit_ = nullptr;
  llvm::AllocaInst* words_ = nullptr;
  size_t most_words_ = 1;
  llvm::Value* workspace_ = nullptr;
};

}  // namespace tensmith::cpu
