// MLIR's builder, wrapped once, so that arithmetic is operators and loops are lambdas.
#pragma once

#include <absl/functional/function_ref.h>
#include <llvm/ADT/DenseMap.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinOps.h>

#include <optional>
#include <string>
#include <vector>

namespace tensmith::cpu {

class Builder;

// A scalar or a vector of the generated code. Where the two meet, the scalar is splatted.
struct Val {
  Builder* builder = nullptr;
  mlir::Value value;

  explicit operator bool() const { return builder != nullptr; }
  mlir::Type type() const { return value.getType(); }
  mlir::Type element_type() const;
  int64_t lanes() const;  // 0 for a scalar
  bool is_float() const { return element_type().isFloat(); }
  // This value's shape, with another element type.
  mlir::Type shaped(mlir::Type element) const;
  // A scalar constant of this value's element type.
  Val constant(double number) const;
  Val bits(int64_t number) const;
};
using Vals = std::vector<Val>;

// Emits one function.
class Builder {
 public:
  Builder(mlir::ModuleOp module, bool converts_halves);

  // Declares `void name(...)`, and gives its arguments.
  Vals open_function(const std::string& name, llvm::ArrayRef<mlir::Type> arguments);
  void close_function();

  mlir::OpBuilder& ops() { return ops_; }
  mlir::Type pointer_type();
  bool converts_halves() const { return converts_halves_; }  // to and from float32, in hardware

  template <class Op, class... Arguments>
  Op emit(Arguments&&... arguments) {
    return Op::create(ops_, ops_.getUnknownLoc(), std::forward<Arguments>(arguments)...);
  }
  template <class Op, class... Arguments>
  Val make(Arguments&&... arguments) {
    return {this, emit<Op>(std::forward<Arguments>(arguments)...)->getResult(0)};
  }

  Val constant(mlir::TypedAttr attribute);
  Val integer(int64_t number, mlir::Type type = {});  // i64 by default
  Val real(double number, mlir::Type type);
  Val lane_numbers(int64_t lanes);                // the i64 vector 0, 1, 2, ...
  Val first_lanes(int64_t count, int64_t lanes);  // a constant mask

  // Memory. Masks are vectors of i1; lanes that are off are not accessed, and load as zero.
  struct Access {
    mlir::Type element;
    int64_t lanes = 0;
    Val mask;
    bool read_only = false;  // nothing writes there while the function runs
  };
  Val advance(Val pointer, mlir::Type element, Val count);  // a vector count gives a vector
  Val load(Val address, const Access& access);
  void store(Val address, Val value, Val mask = {});
  void prefetch(Val address);  // into the second-level cache
  Val zeros();                 // the address of kZeroBytes bytes of zeros
  static constexpr int64_t kZeroBytes = 16 << 10;

  // Calls a C function on scalars; it returns the type of its first argument.
  Val call(const std::string& name, const Vals& arguments);

  // Control flow. Counters are i64.
  Vals fold(Val begin, Val end, const Vals& initial,
            absl::FunctionRef<Vals(Val, const Vals&)> body);
  void branch(Val condition, absl::FunctionRef<void()> then, absl::FunctionRef<void()> otherwise);
  void when(Val condition, absl::FunctionRef<void()> then);
  Vals choose(Val condition, absl::FunctionRef<Vals()> then, const Vals& otherwise);

  // How many regions enclose the value's definition.
  static int depth_of(Val value);
  // Emits pure arithmetic on `operands` outside every loop and branch that they do not depend on.
  Val hoist(const Vals& operands, absl::FunctionRef<Val()> compute);

 private:
  Val at_entry(absl::FunctionRef<Val()> compute);

  mlir::ModuleOp module_;
  mlir::OpBuilder ops_;
  mlir::Block* entry_ = nullptr;
  llvm::DenseMap<mlir::Attribute, mlir::Value> constants_;
  Val zeros_;
  bool converts_halves_;
};

Val splat(Val value, int64_t lanes);  // vectors, and anything for 0 lanes, stay as they are
void match_lanes(Val& a, Val& b);

// Integers are signed here; float comparisons are false for NaN, but for `!=`.
Val operator+(Val a, Val b);
Val operator-(Val a, Val b);
Val operator*(Val a, Val b);
Val operator/(Val a, Val b);
Val operator-(Val a);
Val operator&(Val a, Val b);  // an absent operand counts as true
Val operator|(Val a, Val b);
Val operator^(Val a, Val b);
Val operator~(Val a);
Val operator<<(Val a, int64_t bits);
Val operator>>(Val a, int64_t bits);  // fills with zeros
Val operator<(Val a, Val b);
Val operator<=(Val a, Val b);
Val operator==(Val a, Val b);
Val operator!=(Val a, Val b);
Val unsigned_less(Val a, Val b);
Val select(Val condition, Val then, Val otherwise);
Val multiply_add(Val a, Val b, Val c);  // fused where the target can
Val bit_cast(Val a, mlir::Type element);
Val any_lane(Val mask);
std::optional<int64_t> known_lanes(Val mask);  // the count, if `first_lanes` made it

// A two-operand MLIR operation.
template <class Op>
Val binary(Val a, Val b) {
  match_lanes(a, b);
  return a.builder->make<Op>(a.value, b.value);
}

// An MLIR cast to another element type.
template <class Op>
Val cast(Val a, mlir::Type element) {
  return a.builder->make<Op>(a.shaped(element), a.value);
}

}  // namespace tensmith::cpu
