#include "passes/winograd.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "ir/register_tile.h"
#include "ir/rewrite.h"
#include "passes/preparable.h"
#include "passes/tile_transform.h"

namespace tensmith {
namespace {

constexpr int64_t kTaps = 3;
// For one core. The transforms are bound by the caches, whatever the vector width.
constexpr double kWeightBytesPerCycle = 4;
constexpr double kTransformCycles = 1.3;  // for each element on either side of the products
constexpr double kRequiredGain = 1.2;     // pays for the larger weights and rounding errors

// A tile of outputs is `output * ((weight * taps) . (input * pixels))`, along each axis.
struct Basis {
  Matrix input, weight, output;
};

std::vector<double> times_root(std::vector<double> polynomial, double root) {
  polynomial.push_back(0);
  for (size_t power = polynomial.size(); power-- > 0;) {
    polynomial[power] = (power > 0 ? polynomial[power - 1] : 0) - (root * polynomial[power]);
  }
  return polynomial;
}

// Interpolation through these points and infinity. They are short in binary, so that the input and
// output matrices are exact; near reciprocals keep the rounding errors lowest.
Basis basis_for(int64_t tile) {
  const std::vector<double> points =
      tile == 2 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, 0.625, -0.625, 1.5, -1.5};
  Basis basis{.output = Matrix(tile)};
  std::vector<double> all_roots = {1};
  for (const double point : points) {
    std::vector<double> other_roots = {1};
    double scale = 1;
    for (const double other : points) {
      if (other == point) continue;
      other_roots = times_root(other_roots, other);
      scale *= point - other;
    }
    other_roots.push_back(0);
    basis.input.push_back(other_roots);
    basis.weight.push_back({1 / scale, point / scale, point * point / scale});
    for (int64_t i = 0; i < tile; ++i) basis.output[i].push_back(std::pow(point, i));
    all_roots = times_root(all_roots, point);
  }
  basis.input.push_back(all_roots);
  basis.weight.push_back({0, 0, 1});
  for (int64_t i = 0; i < tile; ++i) basis.output[i].push_back(i + 1 == tile ? 1 : 0);
  return basis;
}

bool is_candidate(const Node& node, const Preparable& preparable) {
  if (node.prim != Prim::convolution) return false;
  const Value x = node.operands[0];
  const Value weight = node.operands[1];
  const Ints ones = {1, 1};
  return x.rank() == 4 && x.dtype() == DType::f32 && node.types[0].dtype == DType::f32 &&
         preparable.is_dense(weight) && weight.size(0) == 1 && weight.size(1) == kTaps &&
         weight.size(2) == kTaps && node.attributes.ints("strides") == ones &&
         node.attributes.ints("dilations") == ones && node.types[0].shape[1].is_constant() &&
         node.types[0].shape[2].is_constant() && node.types[0].element_count() != 0;
}

// The side of the fastest tile, or 0 for the direct convolution.
int64_t choose_tile(const Node& node, const Target& target) {
  const Shape& shape = node.types[0].shape;
  const auto number = [](const Expr& size) {
    return static_cast<double>(std::max<int64_t>(size.bounds().low, 1));
  };
  const double images = number(shape[0]);
  const double inputs = number(node.operands[0].size(-1));
  const double outputs = number(shape[3]);
  const auto products = [&](double rows, double positions) {
    const double weights = positions * inputs * outputs;
    const double arithmetic =
        rows * weights / static_cast<double>(2 * vector_lanes(target, DType::f32));
    const double traffic = weights * sizeof(float) / kWeightBytesPerCycle;
    return std::max(arithmetic, traffic) + (std::min(arithmetic, traffic) / 3);
  };
  int64_t best = 0;
  double best_cycles =
      products(images * number(shape[1] * shape[2]), kTaps * kTaps) / kRequiredGain;
  for (const int64_t tile : {2, 4}) {
    const double tiles = images * number(ceil_div(shape[1], tile) * ceil_div(shape[2], tile));
    const auto positions = static_cast<double>((tile + kTaps - 1) * (tile + kTaps - 1));
    const double cycles =
        products(tiles, positions) + (tiles * positions * (inputs + outputs) * kTransformCycles);
    if (cycles < best_cycles) {
      best = tile;
      best_cycles = cycles;
    }
  }
  return best;
}

// Each tile's transformed values are stored together, on both sides of the products.
Value convolve(const Node& node, Value x, Value weight, int64_t tile) {
  const Basis basis = basis_for(tile);
  const int64_t side = tile + kTaps - 1;
  const Shape& shape = node.types[0].shape;
  const Expr& batch = shape[0];
  const Expr down = ceil_div(shape[1], tile);
  const Expr across = ceil_div(shape[2], tile);
  const Expr inputs = x.size(-1);
  const Expr& outputs = shape[3];

  const Exprs& low = node.attributes.exprs("low");
  const Exprs& high = node.attributes.exprs("high");
  x = prims::pad(x, prims::constant(x.graph(), x.dtype(), 0.0), {0, low[0], low[1], 0},
                 {0, high[0] + down * tile - shape[1], high[1] + across * tile - shape[2], 0});
  x = prims::window(x, {1, 2}, {side, side}, {tile, tile}, {1, 1});
  x = tile_transform(prims::transpose(x, {0, 1, 2, 4, 5, 3}), 3, basis.input);
  x = prims::transpose(prims::reshape(x, {batch * down * across, side * side, inputs}), {1, 0, 2});

  weight = prims::reshape(tile_transform(weight, 1, basis.weight), {side * side, inputs, outputs});

  Value y = prims::clone(prims::transpose(prims::matmul(x, weight), {1, 0, 2}));
  y = tile_transform(prims::reshape(y, {batch, down, across, side, side, outputs}), 3,
                     basis.output);
  y = prims::reshape(prims::transpose(y, {0, 1, 3, 2, 4, 5}),
                     {batch, down * tile, across * tile, outputs});
  return prims::slice(y, Exprs(4), Ints(4, 1), shape);
}

}  // namespace

Graph use_winograd(const Graph& graph, const Target& target) {
  const Preparable preparable(graph);
  return rewrite(graph,
                 [&](Graph&, const Node& node, const Values& operands,
                     const std::vector<Region>&) -> std::optional<Values> {
                   const int64_t tile =
                       is_candidate(node, preparable) ? choose_tile(node, target) : 0;
                   if (tile == 0) return std::nullopt;
                   return Values{convolve(node, operands[0], operands[1], tile)};
                 });
}

}  // namespace tensmith
