#include "ops/promotion.h"

#include <algorithm>
#include <array>
#include <limits>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/registration.h"
#include "ops/shapes.h"

namespace tensmith::ops {
namespace {

int kind_of(DType dtype) {
  if (is_complex(dtype)) return 3;
  if (is_float(dtype)) return 2;
  return dtype == DType::boolean ? 0 : 1;
}

DType promote_mixed_signs(DType with_sign, DType without_sign) {
  for (DType wide : {DType::i16, DType::i32, DType::i64}) {
    if (bit_width(wide) >= bit_width(with_sign) && bit_width(wide) > bit_width(without_sign)) {
      return wide;
    }
  }
  fail("no integer type holds both ", to_string(with_sign), " and ", to_string(without_sign));
}

void require_ordered(DType dtype) {
  if (is_complex(dtype)) fail("cannot order the complex numbers of ", to_string(dtype));
}

}  // namespace

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (is_complex(a) || is_complex(b))
    return complex_type(promote_types(real_type(a), real_type(b)));
  if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
  if (is_integer(a) && is_signed(a) != is_signed(b)) {
    return is_signed(a) ? promote_mixed_signs(a, b) : promote_mixed_signs(b, a);
  }
  if (bit_width(a) == bit_width(b)) return DType::f32;  // the two 16-bit floats
  return bit_width(a) > bit_width(b) ? a : b;
}

DType result_type(const std::vector<Operand>& operands) {
  std::array<OptionalDType, 3> by_priority;  // tensors, tensors of rank 0, scalars
  for (const Operand& operand : operands) {
    const Value* tensor = operand.tensor();
    DType dtype = tensor != nullptr ? tensor->dtype() : operand.scalar()->dtype();
    if (tensor == nullptr && is_float(dtype)) dtype = default_float;
    if (tensor == nullptr && is_complex(dtype)) dtype = complex_type(default_float);
    size_t priority = 2;
    if (tensor != nullptr) priority = tensor->rank() == 0 ? 1 : 0;
    by_priority[priority] = promote_types(by_priority[priority].value_or(dtype), dtype);
  }
  DType result = DType::boolean;
  for (OptionalDType dtype : by_priority) {
    if (!dtype || kind_of(*dtype) <= kind_of(result)) continue;
    if (is_float(result) && bit_width(result) < 32)
      fail(to_string(result), " and a complex number give complex32, which is not supported");
    result = is_float(result) ? complex_type(result) : *dtype;
  }
  return result;
}

DType float_type(DType dtype) { return is_inexact(dtype) ? dtype : default_float; }

Scalar lowest(DType dtype) {
  require_ordered(dtype);
  if (is_float(dtype)) return -infinity;
  if (!is_integer(dtype) || !is_signed(dtype)) return 0;
  return std::numeric_limits<int64_t>::min() >> (64 - bit_width(dtype));
}

Scalar highest(DType dtype) {
  require_ordered(dtype);
  if (is_float(dtype)) return infinity;
  if (dtype == DType::boolean) return true;
  int bits = bit_width(dtype) - (is_signed(dtype) ? 1 : 0);
  return std::numeric_limits<uint64_t>::max() >> (64 - bits);
}

double largest_finite(DType dtype) {
  if (dtype == DType::f16) return 0x1.ffcp15;
  if (dtype == DType::bf16) return 0x1.fep127;
  return dtype == DType::f32 ? std::numeric_limits<float>::max()
                             : std::numeric_limits<double>::max();
}

double float_epsilon(DType dtype) {
  if (dtype == DType::f16) return 0x1p-10;
  if (dtype == DType::bf16) return 0x1p-7;
  return dtype == DType::f32 ? 0x1p-23 : 0x1p-52;
}

Value to(Value x, DType dtype) { return x.dtype() == dtype ? x : prims::convert(x, dtype); }
ATEN_OP(to,
        "to.dtype(Tensor(a) self, ScalarType dtype, bool non_blocking=False, "
        "bool copy=False" MEMORY_FORMAT ") -> Tensor(a)",
        "to.device(Tensor(a) self, Device device, ScalarType dtype, bool non_blocking=False, "
        "bool copy=False" MEMORY_FORMAT ") -> Tensor(a)");
ATEN_OP([](Value x, OptionalDType dtype) { return to(x, dtype.value_or(x.dtype())); },
        "to.dtype_layout(Tensor(a) self, " TENSOR_OPTIONS
        ", bool non_blocking=False, bool copy=False" MEMORY_FORMAT ") -> Tensor(a)",
        "_to_copy(Tensor self, " TENSOR_OPTIONS ", bool non_blocking=False" MEMORY_FORMAT ")");
ATEN_OP([](Value x, Value other) { return to(x, other.dtype()); },
        "to.other(Tensor(a) self, Tensor other, bool non_blocking=False, "
        "bool copy=False" MEMORY_FORMAT ") -> Tensor(a)",
        "type_as(Tensor self, Tensor other)");

Value widen(Value x) { return is_float(x.dtype()) ? to(x, compute_type(x.dtype())) : x; }

Graph& graph_of(const std::vector<Operand>& operands) {
  for (const Operand& operand : operands) {
    if (const Value* tensor = operand.tensor()) return tensor->graph();
  }
  fail("expected a tensor among the operands, but all are numbers");
}

Value promoted(Promotion promotion, const std::vector<Operand>& operands,
               absl::FunctionRef<Value(const Values&)> formula) {
  Graph& graph = graph_of(operands);
  DType common = result_type(operands);
  if (promotion == Promotion::to_float) common = float_type(common);
  // A comparison rounds its operands to the common type. Arithmetic keeps a single number whole.
  bool compares = promotion == Promotion::to_bool;
  DType precise = is_float(common) && !compares ? compute_type(common) : common;
  Values converted;
  for (const Operand& operand : operands) {
    bool single = operand.tensor() == nullptr || operand.tensor()->rank() == 0;
    converted.push_back(widen(operand.to_tensor(graph, single ? precise : common)));
  }
  return to(formula(converted), compares ? DType::boolean : common);
}

Value in_float(Value x, absl::FunctionRef<Value(Value)> formula) {
  return promoted(Promotion::to_float, {x}, [&](const Values& v) { return formula(v[0]); });
}

Value elementwise(Promotion promotion, Prim prim, const std::vector<Operand>& operands) {
  return promoted(promotion, operands,
                  [&](const Values& v) { return prims::apply(prim, broadcast_tensors(v)); });
}

void require_float(Value x, std::string_view action) {
  if (!is_float(x.dtype())) {
    fail("cannot ", action, " ", to_string(x.type()), ": convert it to a floating-point type");
  }
}

void require_same_dtype(Value a, Value b, std::string_view action) {
  if (a.dtype() != b.dtype()) {
    fail("cannot ", action, " ", to_string(a.type()), " and ", to_string(b.type()),
         ": convert them to one element type");
  }
}

}  // namespace tensmith::ops
