// Graphs that hold every elementwise primitive.
#pragma once

#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"

namespace tensmith::testing {

inline std::vector<DType> all_dtypes() {
  std::vector<DType> dtypes;
  for (int i = 0; i <= static_cast<int>(DType::f64); ++i) dtypes.push_back(static_cast<DType>(i));
  return dtypes;
}

// Of the inputs a and b, both [n]: an output for each primitive that takes the type, named after
// it, and a conversion to each other type, named after that.
inline Graph elementwise_graph(DType dtype) {
  Graph graph;
  const Type type{dtype, {Expr::symbol("n")}};
  const Value a = graph.add_input({"a"}, type);
  const Value b = graph.add_input({"b"}, type);
  for (int i = 0; i <= static_cast<int>(Prim::composite); ++i) {
    const auto prim = static_cast<Prim>(i);
    if (!has_trait(prim, trait::elementwise) || prim == Prim::convert || prim == Prim::bitcast)
      continue;
    if (prim == Prim::complex) continue;  // no kernel sees it
    Values operands = {a, b};
    operands.resize(std::min(arity(prim), 2));
    if (prim == Prim::where) operands.insert(operands.begin(), prims::apply(Prim::le, {b, a}));
    try {
      graph.add_output({std::string(name_of(prim))}, prims::apply(prim, operands));
    } catch (const Error& refusal) {
      if (refusal.kind() != Error::Kind::user) throw;
    }
  }
  // To a float and back, since nothing but its bits tells one NaN from another.
  if (dtype == DType::i32 || dtype == DType::i64) {
    const Value real = prims::bitcast(a, dtype == DType::i32 ? DType::f32 : DType::f64);
    graph.add_output({"bitcast"}, prims::bitcast(real, dtype));
  }
  for (DType other : all_dtypes()) {
    if (other != dtype) graph.add_output({to_string(other)}, prims::convert(a, other));
  }
  return graph;
}

}  // namespace tensmith::testing
