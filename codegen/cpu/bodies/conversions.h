// How each element type is held in registers and in memory, and the casts between them.
#pragma once

#include "codegen/cpu/bodies/builder.h"
#include "ir/type.h"

namespace tensmith::cpu {

// In registers a boolean is an i1, and a 16-bit float is an f32 that it can represent.
mlir::Type register_type(Builder& b, DType dtype);
mlir::Type memory_type(Builder& b, DType dtype);

Val from_memory(Val stored, DType dtype);
Val to_memory(Val value, DType dtype);
// Rounds a result of the compute type to what the storage type can hold.
Val round_to(Val value, DType dtype);

Val constant_of(Builder& b, DType dtype, const Element& value);
Val convert(Val value, DType from, DType to);

}  // namespace tensmith::cpu
