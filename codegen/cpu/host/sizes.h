// Computes symbolic integers in host code: each subexpression once, and never with a silent wrap.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <llvm/IR/IRBuilder.h>

#include <vector>

#include "ir/expr.h"

namespace tensmith::cpu {

class HostSizes {
 public:
  explicit HostSizes(llvm::IRBuilder<>& builder) : builder_(builder) {}

  // The value must be within the symbol's bounds: they decide which operations need a check.
  void define(const Expr& symbol, llvm::Value* value);
  bool is_defined(const Expr& symbol) const { return values_.contains(symbol); }

  llvm::Value* compute(const Expr& expr);

  // Whether anything computed since the last call has overflowed; null if nothing could.
  llvm::Value* take_overflow();

  // Forgets afterwards what `emit` has defined and computed.
  void in_scope(absl::FunctionRef<void()> emit);

 private:
  llvm::Value* combine(const Expr& expr, llvm::Value* a, llvm::Value* b);
  llvm::Value* checked(llvm::Intrinsic::ID operation, llvm::Value* a, llvm::Value* b);
  llvm::Value* divide(const Expr& expr, llvm::Value* a, llvm::Value* b);

  llvm::IRBuilder<>& builder_;
  absl::flat_hash_map<Expr, llvm::Value*> values_;
  Exprs order_;  // the keys of `values_`, oldest first
  llvm::Value* overflow_ = nullptr;
};

}  // namespace tensmith::cpu
