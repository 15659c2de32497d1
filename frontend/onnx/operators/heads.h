// What the attention operators share: tensors of heads, [batch, heads, length, features], their
// caches, and the way from queries to results.
#pragma once

#include <optional>
#include <string>

#include "frontend/onnx/operation.h"
#include "ops/scalar.h"

namespace tensmith::onnx {

// A float input of exactly that rank.
Value ranked_input(Operation& op, size_t position, int64_t rank);
int64_t head_count(Operation& op, const std::string& attribute);
// The attribute `scale`, for operators where 0 stands for the default.
std::optional<double> nonzero_scale(Operation& op);

// From and to [batch, length, heads * features].
Value split_heads(Value x, const Expr& heads);
Value join_heads(Value x);

struct Heads {
  Value query, key, value;
};

// Puts the past before the keys and the values, and gives its length. Both pasts may be absent.
Expr prepend_past(Heads& heads, ops::OptionalValue past_key, ops::OptionalValue past_value);

// For each score, the position of its key or of its query. A mask made of them takes no memory.
Value key_positions(const Heads& heads);
Value query_positions(const Heads& heads);

// Applied in this order.
struct Scoring {
  std::optional<double> scale;
  double softcap = 0;
  Values masks;  // a boolean one is true where a query may attend, and a float one is added
  std::optional<Expr> causal_offset;  // query i sees the keys up to i plus this
  ops::OptionalValue sinks;           // [heads]: the score of one more key, whose value is zero
  bool in_float64 = false;            // the softmax
};

// All are of the query's type. A query that may attend to nothing gives zeros.
struct Attended {
  Value products, capped, masked, weights, result;
};

// Consecutive heads of the query share one of the keys, if those have fewer.
Attended attend(const Heads& heads, const Scoring& scoring);

}  // namespace tensmith::onnx
