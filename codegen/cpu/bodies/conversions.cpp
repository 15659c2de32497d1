// Where the target has no instruction for it, the 16-bit floats are converted with integer
// arithmetic: LLVM's own conversions would call compiler builtins that libc lacks.
#include "codegen/cpu/bodies/conversions.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

#include "ir/element.h"

namespace tensmith::cpu {
namespace {

namespace arith = mlir::arith;

// The exponent biases of float32 and float16 differ by this, in a float32's exponent field.
constexpr int64_t kBiasDifference = int64_t{127 - 15} << 23;
constexpr int kDroppedBits = 23 - 10;

Val bits_of(Val real) { return bit_cast(real, real.builder->ops().getI32Type()); }
Val as_float(Val bits) { return bit_cast(bits, bits.builder->ops().getF32Type()); }

// Drops low bits, rounding to the nearest, ties to even.
Val shift_rounding(Val bits, int count) {
  const Val odd = (bits >> count) & bits.bits(1);
  return (bits + odd + bits.bits((int64_t{1} << (count - 1)) - 1)) >> count;
}

Val from_half(Val half) {
  const Val magnitude = half & half.bits(0x7fff);
  const Val normal = (magnitude << kDroppedBits) + half.bits(kBiasDifference);
  const Val special = normal + half.bits(kBiasDifference);
  const Val units = cast<arith::SIToFPOp>(magnitude, half.builder->ops().getF32Type());
  const Val denormal = bits_of(units * units.constant(0x1p-24));
  const Val bits = select(magnitude < half.bits(0x0400), denormal,
                          select(magnitude < half.bits(0x7c00), normal, special));
  return as_float(bits | ((half ^ magnitude) << 16));
}

Val to_half(Val value) {
  const Val bits = bits_of(value);
  const Val magnitude = bits & bits.bits(0x7fffffff);
  const Val size = as_float(magnitude);
  const Val normal = shift_rounding(magnitude - bits.bits(kBiasDifference), kDroppedBits);
  // Adding 0.5, whose last place is 2^-24, rounds to a float16 denormal's last place.
  const Val denormal = bits_of(size + size.constant(0.5)) - bits_of(size.constant(0.5));
  const Val finite = select(size < size.constant(0x1p-14), denormal, normal);
  const Val special = select(value != value, bits.bits(0x7e00), bits.bits(0x7c00));
  return select(size < size.constant(65536), finite, special) | ((bits ^ magnitude) >> 16);
}

Val to_brain_float(Val value) {
  const Val bits = bits_of(value);
  return select(value != value, bits.bits(0x7fc0), shift_rounding(bits, 16));
}

Val resize_integer(Val value, bool is_signed, mlir::Type type) {
  const unsigned from = value.element_type().getIntOrFloatBitWidth();
  const unsigned to = type.getIntOrFloatBitWidth();
  if (from == to) return value;
  if (from > to) return cast<arith::TruncIOp>(value, type);
  return is_signed ? cast<arith::ExtSIOp>(value, type) : cast<arith::ExtUIOp>(value, type);
}

Val saturate_to_i64(Val value) {
  Builder& b = *value.builder;
  const mlir::Type wide = b.ops().getI64Type();
  const Val low = value.constant(-0x1p63);
  const Val high = value.constant(0x1p63);
  const Val inside = (low <= value) & (value < high);
  const Val exact = cast<arith::FPToSIOp>(select(inside, value, value.constant(0)), wide);
  return select(high <= value, b.integer(INT64_MAX),
                select(value < low, b.integer(INT64_MIN), exact));
}

}  // namespace

mlir::Type register_type(Builder& b, DType dtype) {
  if (dtype == DType::boolean) return b.ops().getI1Type();
  if (!is_float(dtype)) return b.ops().getIntegerType(bit_width(dtype));
  return dtype == DType::f64 ? b.ops().getF64Type() : b.ops().getF32Type();
}

mlir::Type memory_type(Builder& b, DType dtype) {
  const bool as_is = is_float(dtype) && compute_type(dtype) == dtype;
  return as_is ? register_type(b, dtype) : b.ops().getIntegerType(bit_width(dtype));
}

Val from_memory(Val stored, DType dtype) {
  if (dtype == DType::boolean) return stored != stored.bits(0);
  if (dtype != DType::f16 && dtype != DType::bf16) return stored;
  if (Builder& b = *stored.builder; dtype == DType::f16 && b.converts_halves()) {
    return cast<arith::ExtFOp>(bit_cast(stored, b.ops().getF16Type()), b.ops().getF32Type());
  }
  const Val bits = cast<arith::ExtUIOp>(stored, stored.builder->ops().getI32Type());
  return dtype == DType::f16 ? from_half(bits) : as_float(bits << 16);
}

Val to_memory(Val value, DType dtype) {
  const mlir::Type type = memory_type(*value.builder, dtype);
  if (dtype == DType::boolean) return cast<arith::ExtUIOp>(value, type);
  if (Builder& b = *value.builder; dtype == DType::f16 && b.converts_halves()) {
    return bit_cast(cast<arith::TruncFOp>(value, b.ops().getF16Type()), type);
  }
  if (dtype == DType::f16) return cast<arith::TruncIOp>(to_half(value), type);
  if (dtype == DType::bf16) return cast<arith::TruncIOp>(to_brain_float(value), type);
  return value;
}

Val round_to(Val value, DType dtype) {
  if (dtype == DType::f16) {
    return value.builder->converts_halves() ? from_memory(to_memory(value, dtype), dtype)
                                            : from_half(to_half(value));
  }
  return dtype == DType::bf16 ? as_float(to_brain_float(value) << 16) : value;
}

Val constant_of(Builder& b, DType dtype, const Element& value) {
  const Element exact = convert_element(value, dtype);
  const mlir::Type type = register_type(b, dtype);
  return is_float(dtype) ? b.real(std::get<double>(exact), type)
                         : b.integer(std::get<int64_t>(exact), type);
}

Val convert(Val value, DType from, DType to) {
  if (from == to) return value;
  if (to == DType::boolean) return value != value.constant(0);
  const mlir::Type type = register_type(*value.builder, to);
  if (!is_float(to)) {
    return is_float(from) ? resize_integer(saturate_to_i64(value), true, type)
                          : resize_integer(value, is_signed(from), type);
  }
  if (!is_float(from)) {
    value =
        is_signed(from) ? cast<arith::SIToFPOp>(value, type) : cast<arith::UIToFPOp>(value, type);
  } else if (from == DType::f64) {
    value = cast<arith::TruncFOp>(value, type);
  } else if (to == DType::f64) {
    value = cast<arith::ExtFOp>(value, type);
  }
  return round_to(value, to);
}

}  // namespace tensmith::cpu
