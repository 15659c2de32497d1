#include "ops/matrices.h"

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/lists.h"
#include "ops/complex.h"
#include "ops/ops.h"

namespace tensmith::ops {
namespace {

Values attach_rule(const char* name, const Values& inputs, const Values& results,
                   Attributes attributes) {
  Values operands = inputs;
  for (Value result : results) operands.push_back(detach(result));
  return prims::composite(name, operands, std::move(attributes),
                          [&](const Values& inner) { return part(inner, inputs.size()); });
}

Tangents refuse_derivative(const Application& at, const Tangents& /*tangents*/) {
  fail("cannot differentiate ", at.attributes.text("what"));
}
DERIVATIVE("refusing_derivative", refuse_derivative);

}  // namespace

void require_matrices(Value x, std::string_view action) {
  if (x.rank() < 2)
    fail("cannot ", action, " ", to_string(x.type()), ": it needs two axes or more");
}

Value as_square(Value x, std::string_view action) {
  require_matrices(x, action);
  const Expr n = agree(x.graph(), x.size(-2), x.size(-1), [&] {
    return concat("cannot ", action, " ", to_string(x.type()), ": its matrices must be square");
  });
  return restate(x, batch_with(x, {n, n}));
}

Value precise_matrices(Value x, std::string_view action) {
  require_matrices(x, action);
  if (!is_inexact(x.dtype()) || bit_width(x.dtype()) < 32) {
    fail("cannot ", action, " ", to_string(x.type()), ": convert it to f32, f64, c64 or c128");
  }
  return to(x, is_complex(x.dtype()) ? DType::c128 : DType::f64);
}

Value precise_squares(Value x, std::string_view action) {
  return precise_matrices(as_square(x, action), action);
}

Shape batch_sizes_of(Value x) { return sizes_between(x, 0, x.rank() - 2); }
Shape batch_with(Value x, const Shape& sizes) { return join(batch_sizes_of(x), sizes); }
Expr shorter_side(Value x) { return min(x.size(-2), x.size(-1)); }

Value with_batch(Value x, const Shape& batch) {
  return broadcast_to(x, join(batch, {x.size(-2), x.size(-1)}));
}

Value transposed(Value x) { return transpose(x, -2, -1); }
Value main_diagonal(Value x) { return diagonal(x, 0, -2, -1); }

Value is_on_diagonal(Value x) { return eye(x.graph(), x.size(-2), x.size(-1), DType::boolean); }

Value identity_like(Value x) { return broadcast_to(to(is_on_diagonal(x), x.dtype()), x.shape()); }

Value hermitian_part(Value x) { return (x + adjoint(x)) * 0.5; }

Value block_of(Value x, const Expr& row, const Expr& rows, const Expr& column,
               const Expr& columns) {
  return prims::slice(x, join(Exprs(x.rank() - 2, 0), {row, column}), Ints(x.rank(), 1),
                      batch_with(x, {rows, columns}));
}

Value top_left(Value x, const Expr& rows, const Expr& columns) {
  return block_of(x, 0, rows, 0, columns);
}

Value block_within(Value like, Value x, const Expr& row, const Expr& column) {
  const Exprs none(x.rank() - 2, 0);
  const Exprs rest = {like.size(-2) - row - x.size(-2), like.size(-1) - column - x.size(-1)};
  x = prims::pad(x, prims::constant(x.graph(), x.dtype(), 0.0), join(none, {row, column}),
                 join(none, rest));
  return restate(x, batch_with(x, {like.size(-2), like.size(-1)}));
}

Value size_condition(Graph& graph, const Expr& condition) {
  return prims::sizes(graph, DType::boolean, {}, {condition});
}

Values factorize(std::string_view name, const Values& operands, Exprs integers,
                 std::vector<Type> results, const Expr& cycles_each) {
  const Value first = operands[0];
  const bool has_pairs = is_complex(first.dtype());
  const Expr count = product(batch_sizes_of(first));
  Values inputs;
  for (Value operand : operands) inputs.push_back(detach(operand));
  results.push_back({DType::i32, batch_sizes_of(first)});
  Values outputs = prims::routine({.name = concat("matrix_", name, has_pairs ? "_complex" : ""),
                                   .integers = std::move(integers),
                                   .tasks = count,
                                   .cycles = count * (cycles_each * (has_pairs ? 4 : 1) + 200)},
                                  inputs, results);

  // In the order of `Info` in runtime/routines/eigen.h. Eliminations know only the first.
  const std::vector<std::string> causes = {"out of memory", "it holds NaN or infinity",
                                           "the iteration did not converge"};
  const int64_t known = name == "eig" || name == "eigh" || name == "svd" ? 3 : 1;
  for (int64_t i = 0; i < known; ++i) {
    require_all(ne(outputs.back(), -1 - i),
                [&] { return concat("cannot factorize a matrix (", name, "): ", causes[i]); });
  }
  return outputs;
}

void require_no_breakdown(Value info, const std::string& message) {
  require_all(eq(info, 0), [&] { return message; });
}

Values with_rule(const char* name, const Values& inputs, const Values& results) {
  return attach_rule(name, inputs, results, {});
}

Values refusing_derivative(const std::string& what, const Values& inputs, const Values& results) {
  return attach_rule("refusing_derivative", inputs, results, {{"what", what}});
}

}  // namespace tensmith::ops
