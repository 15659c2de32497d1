#include "passes/fusion/unrolled_tile.h"

#include <algorithm>

namespace tensmith::fusion {
namespace {

// One row of the matrix times the values.
int weighted_sum(BodyBuilder& body, DType dtype, const TensorData& matrix, int64_t row,
                 const std::vector<int>& values) {
  std::vector<std::pair<double, int>> terms;
  for (int64_t column = 0; column < std::ssize(values); ++column) {
    const double weight = std::get<double>(matrix.at((row * std::ssize(values)) + column));
    if (weight != 0) terms.emplace_back(weight, values[column]);
  }
  // A term of weight 1 starts the sum for free.
  const auto unit = std::ranges::find(terms, 1.0, &std::pair<double, int>::first);
  if (unit != terms.end()) std::iter_swap(terms.begin(), unit);
  std::optional<int> sum;
  for (const auto& [weight, value] : terms) {
    if (weight == 1) {
      sum = sum ? body.apply(Prim::add, dtype, {*sum, value}) : value;
    } else if (weight == -1 && sum) {
      sum = body.apply(Prim::sub, dtype, {*sum, value});
    } else {
      const int scaled = body.apply(Prim::mul, dtype, {value, body.constant(dtype, weight)});
      sum = sum ? body.add_product(scaled, *sum) : scaled;
    }
  }
  return sum.value();
}

}  // namespace

void unroll_tile(BodyBuilder& body, const Node& transform, Exprs index,
                 absl::FunctionRef<void(const Exprs&, int)> use) {
  const int64_t axis = transform.attributes.integer("axis");
  const TensorData& matrix = transform.attributes.data("matrix");
  const DType dtype = transform.types[0].dtype;
  const int64_t outputs = matrix.sizes[0];
  const int64_t inputs = matrix.sizes[1];
  std::vector<std::vector<int>> rows(outputs);  // of `matrix * tile`
  for (int64_t x = 0; x < inputs; ++x) {
    std::vector<int> column;
    for (int64_t y = 0; y < inputs; ++y) {
      index[axis] = y;
      index[axis + 1] = x;
      column.push_back(body.element(transform.operands[0], index));
    }
    for (int64_t y = 0; y < outputs; ++y)
      rows[y].push_back(weighted_sum(body, dtype, matrix, y, column));
  }
  for (int64_t y = 0; y < outputs; ++y) {
    for (int64_t x = 0; x < outputs; ++x) {
      index[axis] = y;
      index[axis + 1] = x;
      use(index, weighted_sum(body, dtype, matrix, x, rows[y]));
    }
  }
}

}  // namespace tensmith::fusion
