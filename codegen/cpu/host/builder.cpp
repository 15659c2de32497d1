#include "codegen/cpu/host/builder.h"

#include <llvm/ADT/SetVector.h>

#include <algorithm>
#include <cstddef>

#include "ir/error.h"

namespace tensmith::cpu {

HostBuilder::HostBuilder(const std::string& symbol, const Function& function,
                         const Program& program, HostConstants& constants)
    : function_(function),
      program_(program),
      constants_(constants),
      ir_(constants.module().getContext()),
      sizes_(ir_),
      allocated_(function.buffers.size()) {
  auto* type = llvm::FunctionType::get(ir_.getVoidTy(), {ir_.getPtrTy()}, false);
  host_ =
      llvm::Function::Create(type, llvm::GlobalValue::InternalLinkage, symbol, constants_.module());
  ir_.SetInsertPoint(new_block());
  exit_ = new_block();
  llvm::IRBuilder<>(exit_).CreateRetVoid();
  words_ = ir_.CreateAlloca(ir_.getInt64Ty());
}

llvm::Function* HostBuilder::finish() {
  words_->setAllocatedType(llvm::ArrayType::get(ir_.getInt64Ty(), most_words_));
  ir_.CreateBr(exit_);
  return host_;
}

llvm::BasicBlock* HostBuilder::new_block() {
  return llvm::BasicBlock::Create(ir_.getContext(), "", host_);
}

llvm::FunctionCallee HostBuilder::declare(const std::string& name, llvm::FunctionType* type) {
  llvm::FunctionCallee callee = constants_.module().getOrInsertFunction(name, type);
  llvm::cast<llvm::Function>(callee.getCallee())
      ->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return callee;
}

llvm::Value* HostBuilder::call_runtime(const std::string& name, llvm::Type* result,
                                       Operands operands) {
  operands.insert(operands.begin(), host_->getArg(0));
  std::vector<llvm::Type*> types;
  for (const llvm::Value* operand : operands) types.push_back(operand->getType());
  return ir_.CreateCall(declare(name, llvm::FunctionType::get(result, types, false)), operands);
}

void HostBuilder::return_if(llvm::Value* condition) {
  llvm::BasicBlock* next = new_block();
  ir_.CreateCondBr(condition, exit_, next);
  ir_.SetInsertPoint(next);
}

void HostBuilder::fail_if(llvm::Value* condition, TensmithStatus status, const std::string& message,
                          const Operands& numbers) {
  llvm::BasicBlock* failure = new_block();
  llvm::BasicBlock* next = new_block();
  ir_.CreateCondBr(condition, failure, next);
  ir_.SetInsertPoint(failure);
  call_runtime("tensmith_host_fail", ir_.getVoidTy(),
               {ir_.getInt64(status), constants_.text(message), array(numbers),
                ir_.getInt64(numbers.size())});
  ir_.CreateBr(exit_);
  ir_.SetInsertPoint(next);
}

llvm::Value* HostBuilder::get_memory(const std::string& name, Operands operands) {
  llvm::Value* memory = call_runtime(name, ir_.getPtrTy(), std::move(operands));
  return_if(ir_.CreateIsNull(memory));
  return memory;
}

llvm::Value* HostBuilder::array(const Operands& values, size_t first) {
  most_words_ = std::max(most_words_, first + values.size());
  const auto word = [&](size_t i) {
    return ir_.CreateConstGEP1_64(ir_.getInt64Ty(), words_, first + i);
  };
  for (size_t i = 0; i < values.size(); ++i) ir_.CreateStore(values[i], word(i));
  return word(0);
}

llvm::Value* HostBuilder::size(const Expr& expr) {
  llvm::Value* value = sizes_.compute(expr);
  if (llvm::Value* overflow = sizes_.take_overflow()) {
    fail_if(overflow, TENSMITH_INVALID_ARGUMENT,
            "the sizes are too large: a size that follows from them overflows 64 bits");
  }
  return value;
}

llvm::Value* HostBuilder::load_word(llvm::Type* type, llvm::Value* words, size_t position) {
  return ir_.CreateLoad(type, ir_.CreateConstGEP1_64(type, words, position));
}

// An element of one of the frame's arrays of pointers.
llvm::Value* HostBuilder::frame_pointer(size_t field_offset, size_t position) {
  llvm::Type* pointer = ir_.getPtrTy();
  return load_word(pointer, load_word(pointer, host_->getArg(0), field_offset / sizeof(void*)),
                   position);
}

llvm::Value* HostBuilder::address(int buffer) {
  const Buffer& place = function_.buffers[buffer];
  switch (place.home) {
    case Buffer::Home::input:
      return frame_pointer(offsetof(runtime::Frame, inputs), place.slot);
    case Buffer::Home::stored:
      return frame_pointer(offsetof(runtime::Frame, stored), place.slot);
    case Buffer::Home::workspace:
      return ir_.CreatePtrAdd(workspace_, size(place.offset));
    default:
      if (allocated_[buffer] == nullptr) bug("buffer ", buffer, " is used without memory");
      return allocated_[buffer];
  }
}

llvm::Value* HostBuilder::input_size(int input, int axis) {
  return load_word(ir_.getInt64Ty(), frame_pointer(offsetof(runtime::Frame, input_sizes), input),
                   axis);
}

llvm::Constant* HostBuilder::descriptor_of(const Launch& launch, const std::string& kernel_name) {
  llvm::SetVector<llvm::Constant*> nodes;
  for (const OriginRef& origin : launch.origins) {
    if (origin != nullptr) nodes.insert(constants_.text(origin->node));
  }
  Words faults;
  for (const OriginRef& origin : launch.faults) {
    faults.push_back(constants_.text(origin == nullptr ? "" : to_string(origin)));
  }
  static_assert(sizeof(runtime::LaunchDescriptor) == 4 * sizeof(int64_t));
  return constants_.table({constants_.text(kernel_name), constants_.integer(std::ssize(nodes)),
                           constants_.table({nodes.begin(), nodes.end()}),
                           constants_.table(faults)});
}

llvm::Value* HostBuilder::kernel_code(const std::string& symbol) {
  return declare(symbol, host_->getFunctionType()).getCallee();
}

void HostBuilder::call_or_return(const std::string& name, Operands operands) {
  return_if(ir_.CreateIsNotNull(call_runtime(name, ir_.getInt64Ty(), std::move(operands))));
}

llvm::Value* HostBuilder::size(const Expr& expr, const Launch& launch) {
  return size(substitute(expr, launch.sizes));
}

Operands HostBuilder::arguments_of(const Launch& launch, size_t buffers) {
  Operands arguments;
  for (size_t i = 0; i < buffers; ++i) arguments.push_back(address(launch.buffers[i]));
  for (const Expr& symbol : kernel_of(launch).symbols) arguments.push_back(size(symbol, launch));
  return arguments;
}

std::pair<llvm::Value*, llvm::Value*> HostBuilder::work_of(const Launch& launch, size_t buffers) {
  const KernelWork& work = work_.try_emplace(launch.kernel, kernel_of(launch)).first->second;
  Exprs buffer_bytes;
  for (size_t i = 0; i < buffers; ++i) {
    buffer_bytes.push_back(function_.buffers[launch.buffers[i]].type.byte_size());
  }
  return {size(work.flops(), launch), size(work.bytes(buffer_bytes, launch.sizes))};
}

}  // namespace tensmith::cpu
