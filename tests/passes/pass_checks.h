// Runs passes on text IR, and holds every result against the interpreter.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace tensmith::testing {

// Fails the test unless both graphs give the same outputs, at several sizes. Float inputs and
// parameters without contents get random numbers. With `special_values`, inputs are zeros of both
// signs, infinities, NaN and ordinary numbers in turn, and the signs of zeros must agree too.
void expect_equivalent(const Graph& before, const Graph& after, bool special_values = false);

// Parses, applies the named passes, verifies, and calls `expect_equivalent`.
Graph run(std::initializer_list<std::string_view> passes, const std::string& text,
          bool special_values = false);

// The first output as nested calls, such as "add(matmul(x, w), 1)". Inputs and parameters show as
// their names, and a splat as its number.
std::string outline(const Graph& graph);

int count(const Graph& graph, Prim prim);  // in regions too

// The lines of text IR that define a broadcast constant: splat("%one", "f32", "1.0", {"n", "4"}).
std::string splat(std::string_view name, std::string_view dtype, std::string_view value,
                  std::initializer_list<std::string_view> shape);

}  // namespace tensmith::testing
