#include "codegen/cpu/bodies/builder.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include <numeric>

namespace tensmith::cpu {
namespace {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
namespace scf = mlir::scf;

llvm::SmallVector<mlir::Value> unwrap(const Vals& values) {
  llvm::SmallVector<mlir::Value> raw;
  for (const Val& value : values) raw.push_back(value.value);
  return raw;
}

Vals wrap(Builder* builder, mlir::ValueRange raw) {
  Vals values;
  for (const mlir::Value value : raw) values.push_back({builder, value});
  return values;
}

mlir::Type vector_of(mlir::Type element, int64_t lanes) {
  return lanes == 0 ? element : mlir::VectorType::get({lanes}, element);
}

unsigned alignment_of(mlir::Type element) {
  return element.isIntOrFloat() ? element.getIntOrFloatBitWidth() / 8 : 8;
}

Val compare(Val a, Val b, arith::CmpIPredicate integers, arith::CmpFPredicate floats) {
  match_lanes(a, b);
  return a.is_float() ? a.builder->make<arith::CmpFOp>(floats, a.value, b.value)
                      : a.builder->make<arith::CmpIOp>(integers, a.value, b.value);
}

}  // namespace

mlir::Type Val::element_type() const {
  const auto vector = mlir::dyn_cast<mlir::VectorType>(type());
  return vector ? vector.getElementType() : type();
}

int64_t Val::lanes() const {
  const auto vector = mlir::dyn_cast<mlir::VectorType>(type());
  return vector ? vector.getNumElements() : 0;
}

mlir::Type Val::shaped(mlir::Type element) const { return vector_of(element, lanes()); }

Val Val::constant(double number) const {
  return is_float() ? builder->real(number, element_type()) : bits(static_cast<int64_t>(number));
}

Val Val::bits(int64_t number) const { return builder->integer(number, element_type()); }

Builder::Builder(mlir::ModuleOp module, bool converts_halves)
    : module_(module), ops_(module.getContext()), converts_halves_(converts_halves) {}

mlir::Type Builder::pointer_type() { return LLVM::LLVMPointerType::get(ops_.getContext()); }

Vals Builder::open_function(const std::string& name, llvm::ArrayRef<mlir::Type> arguments) {
  ops_.setInsertionPointToEnd(module_.getBody());
  const auto type =
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(ops_.getContext()), arguments);
  auto function = emit<LLVM::LLVMFuncOp>(name, type);
  function.setVisibility_(LLVM::Visibility::Hidden);
  entry_ = function.addEntryBlock(ops_);
  ops_.setInsertionPointToEnd(entry_);
  return wrap(this, entry_->getArguments());
}

void Builder::close_function() { emit<LLVM::ReturnOp>(mlir::ValueRange()); }

Val Builder::at_entry(absl::FunctionRef<Val()> compute) {
  const mlir::OpBuilder::InsertionGuard guard(ops_);
  ops_.setInsertionPointToStart(entry_);
  return compute();
}

Val Builder::constant(mlir::TypedAttr attribute) {
  mlir::Value& known = constants_[attribute];
  if (!known) known = at_entry([&] { return make<arith::ConstantOp>(attribute); }).value;
  return {this, known};
}

Val Builder::integer(int64_t number, mlir::Type type) {
  if (!type) type = ops_.getI64Type();
  const llvm::APInt bits(64, static_cast<uint64_t>(number));
  return constant(ops_.getIntegerAttr(type, bits.zextOrTrunc(type.getIntOrFloatBitWidth())));
}

Val Builder::real(double number, mlir::Type type) {
  return constant(ops_.getFloatAttr(type, number));
}

Val Builder::lane_numbers(int64_t lanes) {
  std::vector<int64_t> numbers(lanes);
  std::iota(numbers.begin(), numbers.end(), 0);
  return constant(ops_.getI64VectorAttr(numbers));
}

Val Builder::advance(Val pointer, mlir::Type element, Val count) {
  const mlir::Type type = vector_of(pointer_type(), std::max(pointer.lanes(), count.lanes()));
  return make<LLVM::GEPOp>(type, element, pointer.value, mlir::ValueRange(count.value));
}

Val Builder::load(Val address, const Access& access) {
  const mlir::Type type = vector_of(access.element, access.lanes);
  const unsigned alignment = alignment_of(access.element);
  if (!access.mask && address.lanes() == 0) {
    auto load = emit<LLVM::LoadOp>(type, address.value, alignment);
    load.setInvariant(access.read_only);
    return {this, load.getResult()};
  }
  const Val mask = splat(access.mask ? access.mask : integer(1, ops_.getI1Type()), access.lanes);
  const Val zero = constant(ops_.getZeroAttr(type));
  if (address.lanes() == 0) {
    return make<LLVM::MaskedLoadOp>(type, address.value, mask.value, zero.value, alignment);
  }
  return make<LLVM::masked_gather>(type, address.value, mask.value, mlir::ValueRange(zero.value),
                                   alignment);
}

void Builder::store(Val address, Val value, Val mask) {
  const unsigned alignment = alignment_of(value.element_type());
  if (!mask && address.lanes() == 0) {
    emit<LLVM::StoreOp>(value.value, address.value, alignment);
    return;
  }
  mask = splat(mask ? mask : integer(1, ops_.getI1Type()), value.lanes());
  if (address.lanes() == 0) {
    emit<LLVM::MaskedStoreOp>(value.value, address.value, mask.value, alignment);
  } else {
    emit<LLVM::masked_scatter>(value.value, address.value, mask.value, alignment);
  }
}

Val Builder::first_lanes(int64_t count, int64_t lanes) {
  llvm::SmallVector<bool> on(count, true);
  on.resize(lanes);
  return constant(ops_.getBoolVectorAttr(on));
}

void Builder::prefetch(Val address) {
  emit<LLVM::Prefetch>(address.value, /*rw=*/0U, /*hint=*/2U, /*cache=*/1U);
}

Val Builder::zeros() {
  if (zeros_) return zeros_;
  // Writable in name only, which keeps it out of the file; all kernels share one.
  const auto type = LLVM::LLVMArrayType::get(ops_.getI8Type(), kZeroBytes);
  zeros_ = at_entry([&] {
    ops_.setInsertionPointToStart(module_.getBody());
    auto global = emit<LLVM::GlobalOp>(type, /*isConstant=*/false, LLVM::Linkage::Common,
                                       "tensmith_zeros", mlir::Attribute(), /*alignment=*/64);
    global.setVisibility_(LLVM::Visibility::Hidden);
    ops_.createBlock(&global.getInitializerRegion());
    emit<LLVM::ReturnOp>(make<LLVM::ZeroOp>(type).value);
    ops_.setInsertionPointToStart(entry_);
    return make<LLVM::AddressOfOp>(global);
  });
  return zeros_;
}

Val Builder::call(const std::string& name, const Vals& arguments) {
  const llvm::SmallVector<mlir::Value> values = unwrap(arguments);
  auto function = module_.lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!function) {
    const mlir::OpBuilder::InsertionGuard guard(ops_);
    ops_.setInsertionPointToStart(module_.getBody());
    const llvm::SmallVector<mlir::Type> types(mlir::ValueRange(values).getTypes());
    function = emit<LLVM::LLVMFuncOp>(name, LLVM::LLVMFunctionType::get(types[0], types));
  }
  return make<LLVM::CallOp>(function, values);
}

Vals Builder::fold(Val begin, Val end, const Vals& initial,
                   absl::FunctionRef<Vals(Val, const Vals&)> body) {
  auto loop =
      emit<scf::ForOp>(begin.value, end.value, integer(1).value, unwrap(initial),
                       [](mlir::OpBuilder&, mlir::Location, mlir::Value, mlir::ValueRange) {});
  const mlir::OpBuilder::InsertionGuard guard(ops_);
  ops_.setInsertionPointToEnd(loop.getBody());
  const Vals next = body({this, loop.getInductionVar()}, wrap(this, loop.getRegionIterArgs()));
  emit<scf::YieldOp>(unwrap(next));
  return wrap(this, loop.getResults());
}

void Builder::branch(Val condition, absl::FunctionRef<void()> then,
                     absl::FunctionRef<void()> otherwise) {
  auto branch = emit<scf::IfOp>(mlir::TypeRange(), condition.value, true, true);
  const mlir::OpBuilder::InsertionGuard guard(ops_);
  ops_.setInsertionPointToEnd(branch.thenBlock());
  then();
  emit<scf::YieldOp>();
  ops_.setInsertionPointToEnd(branch.elseBlock());
  otherwise();
  emit<scf::YieldOp>();
}

void Builder::when(Val condition, absl::FunctionRef<void()> then) {
  if (!condition) return then();
  branch(condition, then, [] {});
}

Vals Builder::choose(Val condition, absl::FunctionRef<Vals()> then, const Vals& otherwise) {
  const llvm::SmallVector<mlir::Value> fallback = unwrap(otherwise);
  auto branch = emit<scf::IfOp>(mlir::ValueRange(fallback).getTypes(), condition.value, true, true);
  const mlir::OpBuilder::InsertionGuard guard(ops_);
  ops_.setInsertionPointToEnd(branch.thenBlock());
  emit<scf::YieldOp>(unwrap(then()));
  ops_.setInsertionPointToEnd(branch.elseBlock());
  emit<scf::YieldOp>(fallback);
  return wrap(this, branch.getResults());
}

int Builder::depth_of(Val value) {
  int depth = 0;
  for (mlir::Operation* op = value.value.getParentBlock()->getParentOp(); op != nullptr;
       op = op->getParentOp()) {
    ++depth;
  }
  return depth;
}

// Code is only ever appended, so the end of the innermost block that defines an operand is the
// operation that is still being filled, or else the insertion point itself.
Val Builder::hoist(const Vals& operands, absl::FunctionRef<Val()> compute) {
  Val deepest = operands[0];
  for (const Val& operand : operands) {
    if (depth_of(operand) > depth_of(deepest)) deepest = operand;
  }
  mlir::Block* home = deepest.value.getParentBlock();
  if (home == ops_.getInsertionBlock()) return compute();
  const mlir::OpBuilder::InsertionGuard guard(ops_);
  ops_.setInsertionPoint(home->findAncestorOpInBlock(*ops_.getInsertionBlock()->getParentOp()));
  return compute();
}

Val splat(Val value, int64_t lanes) {
  if (lanes == 0 || value.lanes() != 0) return value;
  const auto type = mlir::VectorType::get({lanes}, value.type());
  if (auto constant = value.value.getDefiningOp<arith::ConstantOp>()) {
    return value.builder->constant(mlir::DenseElementsAttr::get(type, constant.getValue()));
  }
  return value.builder->make<mlir::vector::BroadcastOp>(type, value.value);
}

void match_lanes(Val& a, Val& b) {
  a = splat(a, b.lanes());
  b = splat(b, a.lanes());
}

Val operator+(Val a, Val b) {
  return a.is_float() ? binary<arith::AddFOp>(a, b) : binary<arith::AddIOp>(a, b);
}
Val operator-(Val a, Val b) {
  return a.is_float() ? binary<arith::SubFOp>(a, b) : binary<arith::SubIOp>(a, b);
}
Val operator*(Val a, Val b) {
  return a.is_float() ? binary<arith::MulFOp>(a, b) : binary<arith::MulIOp>(a, b);
}
Val operator/(Val a, Val b) {
  return a.is_float() ? binary<arith::DivFOp>(a, b) : binary<arith::DivSIOp>(a, b);
}
Val operator-(Val a) {
  return a.is_float() ? a.builder->make<arith::NegFOp>(a.value) : a.bits(0) - a;
}

Val operator&(Val a, Val b) {
  if (!a || !b) return a ? a : b;
  return binary<arith::AndIOp>(a, b);
}
Val operator|(Val a, Val b) { return binary<arith::OrIOp>(a, b); }
Val operator^(Val a, Val b) { return binary<arith::XOrIOp>(a, b); }
Val operator~(Val a) { return a ^ a.bits(-1); }
Val operator<<(Val a, int64_t bits) { return binary<arith::ShLIOp>(a, a.bits(bits)); }
Val operator>>(Val a, int64_t bits) { return binary<arith::ShRUIOp>(a, a.bits(bits)); }

Val operator<(Val a, Val b) {
  return compare(a, b, arith::CmpIPredicate::slt, arith::CmpFPredicate::OLT);
}
Val operator<=(Val a, Val b) {
  return compare(a, b, arith::CmpIPredicate::sle, arith::CmpFPredicate::OLE);
}
Val operator==(Val a, Val b) {
  return compare(a, b, arith::CmpIPredicate::eq, arith::CmpFPredicate::OEQ);
}
Val operator!=(Val a, Val b) {
  return compare(a, b, arith::CmpIPredicate::ne, arith::CmpFPredicate::UNE);
}
Val unsigned_less(Val a, Val b) {
  return compare(a, b, arith::CmpIPredicate::ult, arith::CmpFPredicate::OLT);
}

Val select(Val condition, Val then, Val otherwise) {
  then = splat(then, condition.lanes());
  match_lanes(then, otherwise);
  return then.builder->make<arith::SelectOp>(condition.value, then.value, otherwise.value);
}

Val multiply_add(Val a, Val b, Val c) {
  if (!a.is_float()) return a * b + c;
  const int64_t lanes = std::max({a.lanes(), b.lanes(), c.lanes()});
  const Vals operands = {splat(a, lanes), splat(b, lanes), splat(c, lanes)};
  return a.builder->make<LLVM::FMulAddOp>(operands[0].value, operands[1].value, operands[2].value);
}

Val bit_cast(Val a, mlir::Type element) { return cast<arith::BitcastOp>(a, element); }

std::optional<int64_t> known_lanes(Val mask) {
  auto constant = mask ? mask.value.getDefiningOp<arith::ConstantOp>() : nullptr;
  const auto bits =
      constant ? mlir::dyn_cast<mlir::DenseElementsAttr>(constant.getValue()) : nullptr;
  if (!bits) return std::nullopt;
  return llvm::count(bits.getValues<bool>(), true);
}

Val any_lane(Val mask) {
  if (mask.lanes() == 0) return mask;
  return mask.builder->make<mlir::vector::ReductionOp>(mlir::vector::CombiningKind::OR, mask.value);
}

}  // namespace tensmith::cpu
