// What a name in an ONNX graph stands for: a tensor, a sequence of tensors, or an optional one of
// those. The core graph has only tensors, so the other two are made of them.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "ir/graph.h"

namespace tensmith::onnx {

using SomeSizes = std::vector<std::optional<Expr>>;  // absent where they vary

// Tensors of one rank, whose number only a call may know.
struct PackedTensors {
  Value elements;    // those of all tensors, in one row
  Value shapes;      // i64[count, rank]
  SomeSizes shared;  // the sizes that all tensors have
};

using Sequence = std::variant<Values, PackedTensors>;

struct Datum {
  // Nothing only in an optional that is known to be empty.
  std::variant<std::monostate, Value, Sequence> content;
  std::optional<Value> is_present;  // bool[], of an optional
};
using Data = std::vector<Datum>;

// Each is an Error for any other kind.
Value tensor_of(const Datum& datum);
Values tensors_of(const Data& data);
const Sequence& sequence_of(const Datum& datum);

Data data_of(const Values& tensors);

}  // namespace tensmith::onnx
