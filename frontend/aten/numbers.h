// Python's arithmetic, with which a captured graph computes sizes and scalars.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "ops/schema.h"

namespace tensmith::aten {

struct Condition {
  Expr holds;  // 0 or 1
};

// A bool, an int, a float, or a float that is known only at run time, as an f64[].
using Number = std::variant<Condition, Expr, double, Value>;

// Such as "_operator.add", "math.trunc" or "torch.sym_max".
bool is_number_function(std::string_view target);
Number call_number_function(Graph& graph, std::string_view target,
                            const std::vector<Number>& operands);

Number item(Value tensor, Bounds bounds);
Expr to_integer(const Number& number);  // an Error for a float
Expr truth(Graph& graph, const Number& number);
Value to_tensor(Graph& graph, const Number& number);  // bool[], i64[] or f64[]
ops::Argument to_argument(Graph& graph, const Number& number);

}  // namespace tensmith::aten
