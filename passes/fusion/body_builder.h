// Builds the scalar operations that compute one element of a value, down to values in memory.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <tuple>

#include "ir/graph.h"
#include "ir/kernel.h"
#include "passes/fusion/storage_plan.h"

namespace tensmith::fusion {

// What the bodies of one loop nest share.
struct NestContext {
  const StoragePlan& plan;
  std::function<int(Value)> buffer_of;  // numbers the buffers of the function
  std::vector<OriginRef> origins;
  std::vector<OriginRef> faults;
};

// Methods that give an int give the position of an operation.
class BodyBuilder {
 public:
  // The anchor's value is the accumulator.
  explicit BodyBuilder(NestContext& context, const Node* anchor = nullptr)
      : context_(context), anchor_(anchor) {}

  // An element, loaded if the value is in memory. Nothing is accessed where the guard fails.
  int element(Value value, const Exprs& index, const Exprs& guard = {});
  // An element, computed by the value's own node.
  int compute(Value value, const Exprs& index, const Exprs& guard = {});

  // The position in `target` that a gather's or scatter's indices name. Adds to the guard.
  Exprs look_up(const Node& node, std::span<const Value> indices, const Shape& target,
                const Exprs& index, Exprs& guard);

  int constant(DType dtype, Element value);
  int accumulator(DType dtype);
  int apply(Prim prim, DType dtype, std::vector<int> operands);
  int add_product(int product, int addend);  // need not round the product
  int convert(int operand, DType dtype);
  int load(int buffer, DType dtype, const Expr& position, const Exprs& guard);
  int store(int buffer, const Expr& position, int operand, const Exprs& guard = {});

  // The anchor's value is this operation from now on, in place of the accumulator.
  void set_anchor_value(int value) { anchor_value_ = value; }

  // The stores and lookups, and the operations that they and `last` need, ending with `last`.
  Body finish(int last) const;

 private:
  int add(Op op);
  int choose(const Exprs& condition, int then, int otherwise);
  int index_value(const Expr& value, DType dtype);
  int sizes(const Node& node, const Exprs& index);
  int pad(const Node& node, const Exprs& index, const Exprs& guard);
  int unpack(const Node& node, const Exprs& index, const Exprs& guard);
  int cat(const Node& node, const Exprs& index, const Exprs& guard);

  NestContext& context_;
  const Node* anchor_;
  std::optional<int> anchor_value_;
  Body body_;
  absl::flat_hash_map<std::tuple<Value, Exprs, Exprs>, int> known_;
};

// Extends a guard by 0 <= index < size, leaving out what always holds.
void require_within(Exprs& guard, const Expr& index, const Expr& size);

}  // namespace tensmith::fusion
