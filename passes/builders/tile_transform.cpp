#include "passes/builders/tile_transform.h"

#include "ir/builder.h"
#include "ir/graph_queries.h"
#include "passes/analysis/axes.h"

namespace tensmith {
namespace {

constexpr std::string_view kName = "tile_transform";

Value multiply_along(Value x, int64_t axis, const TensorData& matrix) {
  Ints swap = identity_axes(x.rank());
  std::swap(swap[0], swap[axis]);
  const Value leading = prims::transpose(x, swap);
  Shape shape = leading.shape();
  const Value flat = prims::reshape(leading, {shape[0], product(std::span(shape).subspan(1))});
  const Value left = prims::convert(prims::literal(x.graph(), matrix), x.dtype());
  shape[0] = left.size(0);
  return prims::transpose(prims::reshape(prims::matmul(left, flat), shape), swap);
}

}  // namespace

Value tile_transform(Value x, int64_t axis, const Matrix& matrix) {
  std::vector<Element> elements;
  for (const auto& row : matrix) elements.insert(elements.end(), row.begin(), row.end());
  const TensorData data =
      TensorData::of(DType::f64, {std::ssize(matrix), std::ssize(matrix[0])}, elements);
  return prims::composite(
      std::string(kName), {x}, {{"axis", Expr(axis)}, {"matrix", data}}, [&](const Values& inner) {
        return Values{multiply_along(multiply_along(inner[0], axis, data), axis + 1, data)};
      })[0];
}

bool is_tile_transform(const Node& node) { return is_composite(node, kName); }

}  // namespace tensmith
