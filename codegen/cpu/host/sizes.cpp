#include "codegen/cpu/host/sizes.h"

#include <utility>

#include "ir/error.h"

namespace tensmith::cpu {
namespace {

// Partial sums and products may then wrap, since the whole comes out right.
bool always_fits(const Expr& expr) {
  const Bounds bounds = expr.bounds();
  return bounds.low != Bounds{}.low && bounds.high != Bounds{}.high;
}

}  // namespace

void HostSizes::define(const Expr& symbol, llvm::Value* value) {
  if (!values_.emplace(symbol, value).second) bug("the size ", to_string(symbol), " is set twice");
  order_.push_back(symbol);
}

llvm::Value* HostSizes::compute(const Expr& expr) {
  if (expr.is_constant()) return builder_.getInt64(expr.constant());
  if (const auto known = values_.find(expr); known != values_.end()) return known->second;
  if (expr.kind() == Expr::Kind::symbol) bug("the size ", expr.name(), " is used before it is set");
  llvm::Value* value = compute(expr.operands().front());
  for (const Expr& operand : expr.operands().subspan(1)) {
    value = combine(expr, value, compute(operand));
  }
  define(expr, value);
  return value;
}

llvm::Value* HostSizes::take_overflow() { return std::exchange(overflow_, nullptr); }

void HostSizes::in_scope(absl::FunctionRef<void()> emit) {
  const size_t known = order_.size();
  emit();
  for (; order_.size() > known; order_.pop_back()) values_.erase(order_.back());
}

llvm::Value* HostSizes::combine(const Expr& expr, llvm::Value* a, llvm::Value* b) {
  switch (expr.kind()) {
    case Expr::Kind::add:
      return always_fits(expr) ? builder_.CreateAdd(a, b)
                               : checked(llvm::Intrinsic::sadd_with_overflow, a, b);
    case Expr::Kind::mul:
      return always_fits(expr) ? builder_.CreateMul(a, b)
                               : checked(llvm::Intrinsic::smul_with_overflow, a, b);
    case Expr::Kind::min:
      return builder_.CreateSelect(builder_.CreateICmpSLT(a, b), a, b);
    case Expr::Kind::max:
      return builder_.CreateSelect(builder_.CreateICmpSGT(a, b), a, b);
    case Expr::Kind::floor_div:
    case Expr::Kind::mod:
      return divide(expr, a, b);
    default:
      bug(to_string(expr), " has no operands");
  }
}

llvm::Value* HostSizes::checked(llvm::Intrinsic::ID operation, llvm::Value* a, llvm::Value* b) {
  llvm::Value* pair = builder_.CreateIntrinsic(operation, {a->getType()}, {a, b});
  llvm::Value* result = builder_.CreateExtractValue(pair, 0);
  llvm::Value* overflow = builder_.CreateExtractValue(pair, 1);
  overflow_ = overflow_ == nullptr ? overflow : builder_.CreateOr(overflow_, overflow);
  return result;
}

// An operand may be the garbage of an overflow that is not yet reported, so only a constant divisor
// is trusted not to be 0 or -1, on which the processor can trap.
llvm::Value* HostSizes::divide(const Expr& expr, llvm::Value* a, llvm::Value* b) {
  llvm::IRBuilder<>& ir = builder_;
  const bool wants_quotient = expr.kind() == Expr::Kind::floor_div;
  const Expr& divisor = expr.operands()[1];
  const bool is_plain = divisor.is_constant() && divisor.constant() > 0;
  if (is_plain && expr.operands()[0].bounds().low >= 0) {
    return wants_quotient ? ir.CreateUDiv(a, b) : ir.CreateURem(a, b);
  }
  llvm::Value* zero = ir.getInt64(0);
  llvm::Value* is_special = ir.CreateICmpULE(ir.CreateAdd(b, ir.getInt64(1)), ir.getInt64(1));
  llvm::Value* safe = ir.CreateSelect(is_special, ir.getInt64(1), b);
  llvm::Value* remainder = ir.CreateSRem(a, safe);
  llvm::Value* rounded_up = ir.CreateAnd(ir.CreateICmpNE(remainder, zero),
                                         ir.CreateICmpSLT(ir.CreateXor(remainder, safe), zero));
  if (!wants_quotient) return ir.CreateSelect(rounded_up, ir.CreateAdd(remainder, safe), remainder);
  llvm::Value* quotient =
      ir.CreateSub(ir.CreateSDiv(a, safe), ir.CreateZExt(rounded_up, ir.getInt64Ty()));
  if (is_plain) return quotient;
  // Dividing by 0 or -1 is multiplying by it.
  return checked(llvm::Intrinsic::smul_with_overflow, quotient,
                 ir.CreateSelect(is_special, b, ir.getInt64(1)));
}

}  // namespace tensmith::cpu
