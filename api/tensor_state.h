// What the public handles hide.
#pragma once

#include <atomic>
#include <memory>

#include "ir/graph.h"
#include "ops/schema.h"
#include "tensmith/tensor.h"

namespace tensmith::api {
struct Scope;
}

namespace tensmith::detail {

struct TensorState {
  // Of a concrete tensor. The bytes are its own, and never move.
  TensorData data;
  std::atomic<uint64_t> version = 0;  // counts the writes

  // Of a traced tensor. `value` dangles once the scope has closed.
  std::shared_ptr<const api::Scope> scope;
  Value value;
  Type traced_type;

  Type type() const { return scope ? traced_type : data.type(); }
  std::byte* writable_bytes() const { return const_cast<std::byte*>(data.bytes.get()); }
};

struct Access {
  static TensorState& state(const Tensor& tensor);  // an Error for an undefined tensor
  static Tensor concrete(TensorData data);
  static Tensor traced(Value value, std::shared_ptr<const api::Scope> scope);

  static Expr expr(const SymInt& size);
  static SymInt sym_int(const Expr& size);
  static ops::Argument argument(const Scalar& scalar);
};

}  // namespace tensmith::detail

namespace tensmith::api {

using detail::Access;
using detail::TensorState;

}  // namespace tensmith::api
