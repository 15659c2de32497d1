#include "passes/winograd.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "ir/builder.h"
#include "ir/graph_queries.h"
#include "ir/register_tile.h"
#include "ir/rewrite.h"
#include "passes/analysis/preparable.h"
#include "passes/analysis/typical_size.h"
#include "passes/analysis/view_index.h"
#include "passes/builders/operand_forms.h"
#include "passes/builders/tile_transform.h"

namespace tensmith {
namespace {

constexpr int64_t kTaps = 3;
// For one core. The transforms are bound by the caches, whatever the vector width.
constexpr double kWeightBytesPerCycle = 4;
constexpr double kTransformCycles = 1.3;  // for each element on either side of the products
constexpr double kUnhiddenOneIn = 3;      // of the lesser of arithmetic and traffic, which overlap
constexpr double kRequiredGain = 1.2;     // pays for the larger weights and rounding errors
// For each weight that a call transforms, beyond the gathering that the direct form also needs.
constexpr double kWeightTransformCycles = 0.5;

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

Matrix transposed(const Matrix& matrix) {
  Matrix result(matrix[0].size());
  for (const std::vector<double>& row : matrix) {
    for (size_t column = 0; column < row.size(); ++column) result[column].push_back(row[column]);
  }
  return result;
}

bool is_tileable(const Type& type) {
  return type.dtype == DType::f32 && type.rank() == 4 && type.element_count() != 0;
}

// The side of the fastest tile, or 0 for the direct convolution. `shape` is that of its result.
int64_t choose_tile(const Shape& shape, const Expr& channels, bool has_fixed_weights,
                    const Target& target) {
  const auto number = [](const Expr& size) {
    return static_cast<double>(std::max<int64_t>(size.bounds().low, 1));
  };
  const double images = number(shape[0]);
  const double inputs = number(channels);
  const double outputs = number(shape[3]);
  const auto products = [&](double rows, double positions) {
    const double weights = positions * inputs * outputs;
    const double arithmetic =
        rows * weights / static_cast<double>(2 * vector_lanes(target, DType::f32));
    const double traffic = weights * sizeof(float) / kWeightBytesPerCycle;
    return std::max(arithmetic, traffic) + (std::min(arithmetic, traffic) / kUnhiddenOneIn);
  };
  int64_t best = 0;
  double best_cycles =
      products(images * typical_size(shape[1] * shape[2]), kTaps * kTaps) / kRequiredGain;
  for (const int64_t tile : {2, 4}) {
    const double tiles = images * typical_size(ceil_div(shape[1], tile) * ceil_div(shape[2], tile));
    const auto positions = static_cast<double>((tile + kTaps - 1) * (tile + kTaps - 1));
    double cycles =
        products(tiles, positions) + (tiles * positions * (inputs + outputs) * kTransformCycles);
    if (!has_fixed_weights) cycles += positions * inputs * outputs * kWeightTransformCycles;
    if (cycles < best_cycles) {
      best = tile;
      best_cycles = cycles;
    }
  }
  return best;
}

// Turns [tile, position, channel] into [position, tile, channel]. A product's rows then lie far
// apart, and compete for a few sets of the cache if that is by whole pages. With few positions,
// storing each one apart is the lesser evil.
Value by_position(Value x) {
  constexpr int64_t kPageElements = 1024;
  constexpr int64_t kFewPositions = 16;
  const bool competes = mod(x.size(1) * x.size(2), kPageElements) == 0;
  x = prims::transpose(x, {1, 0, 2});
  return competes && provably_less_equal(x.size(0), kFewPositions) ? prims::clone(x) : x;
}

// Transforms the windows of an image that start a tile apart, and gives [tile, position, channel].
// `result` is the shape that the tiles cover.
Value transform_tiles(Value x, const Exprs& low, const Shape& result, int64_t tile,
                      const Matrix& matrix) {
  const int64_t side = std::ssize(matrix[0]);
  const auto high = [&](int64_t axis) {
    return round_up(result[axis], tile) + (side - tile) - low[axis - 1] - x.size(axis);
  };
  x = zero_padded(x, {0, low[0], low[1], 0}, {0, high(1), high(2), 0});
  x = prims::window(x, {1, 2}, {side, side}, {tile, tile}, {1, 1});
  x = tile_transform(prims::transpose(x, {0, 1, 2, 4, 5, 3}), 3, matrix);
  const Shape flat = {x.size(0) * x.size(1) * x.size(2), x.size(3) * x.size(4), x.size(5)};
  return prims::reshape(x, flat);
}

// Transforms weights that change from call to call, in the order in which they lie in memory. An
// input gradient convolves with the forward pass's weights, flipped and transposed, so the two then
// share one transform.
class ChangingWeights {
 public:
  // Gives [position, input, output], and may change the basis's other matrices.
  Value transform(Value weight, Basis& basis) {
    const Placement given(weight);
    if (given.stride(1) < 0 && given.stride(2) < 0) {
      // Flipping the taps is the same as flipping each tile of inputs and of outputs.
      weight =
          prims::slice(weight, {0, kTaps - 1, kTaps - 1, 0, 0}, {1, -1, -1, 1, 1}, weight.shape());
      for (std::vector<double>& row : basis.input) std::ranges::reverse(row);
      std::ranges::reverse(basis.output);
    }
    const bool inputs_last = std::abs(given.stride(3)) < std::abs(given.stride(4));
    weight = prims::transpose(weight, inputs_last ? Ints{0, 4, 1, 2, 3} : Ints{0, 3, 1, 2, 4});

    const Placement place(weight);
    const Shape shape = {weight.size(1), std::ssize(basis.weight) * std::ssize(basis.weight),
                         weight.size(4)};
    const auto key = std::tuple(place.base, place.position, shape);
    const auto known = transformed_.find(key);
    const Value result =
        known != transformed_.end()
            ? known->second
            : by_position(prims::reshape(tile_transform(weight, 2, basis.weight), shape));
    if (!weight.graph().in_region()) transformed_.emplace(key, result);
    return inputs_last ? prims::transpose(result, {0, 2, 1}) : result;
  }

 private:
  absl::flat_hash_map<std::tuple<Value, Expr, Shape>, Value> transformed_;
};

std::optional<Value> convolve(const Node& node, Value x, Value weight, const Preparable& preparable,
                              ChangingWeights& changing, const Target& target) {
  const Shape& shape = node.types[0].shape;
  const bool is_fixed = preparable.is_fixed(node.operands[1]);
  const Ints ones = {1, 1};
  if (!is_tileable(node.types[0]) || x.dtype() != DType::f32 ||
      (is_fixed && !preparable.is_dense(node.operands[1])) || weight.size(0) != 1 ||
      weight.size(1) != kTaps || weight.size(2) != kTaps ||
      node.attributes.ints("strides") != ones || node.attributes.ints("dilations") != ones) {
    return std::nullopt;
  }
  // A matrix unit takes the direct form in bf16 faster, and the transforms need float32.
  if (is_fixed && target.has_matrix_unit && target.mixed_type == DType::bf16) return std::nullopt;
  const int64_t tile = choose_tile(shape, x.size(-1), is_fixed, target);
  if (tile == 0) return std::nullopt;
  Basis basis = basis_for(tile);
  const int64_t side = tile + kTaps - 1;
  const Expr down = ceil_div(shape[1], tile);
  const Expr across = ceil_div(shape[2], tile);

  weight = is_fixed ? prims::reshape(tile_transform(weight, 1, basis.weight),
                                     {side * side, x.size(-1), shape[3]})
                    : changing.transform(weight, basis);
  // The transform would gather each pixel of an image that is stored by channels, several times.
  if (Placement(x).stride(3) != 1) x = prims::clone(x);
  x = transform_tiles(x, node.attributes.exprs("low"), shape, tile, basis.input);
  x = is_fixed ? prims::transpose(x, {1, 0, 2}) : by_position(x);
  Value y = prims::clone(prims::transpose(prims::matmul(x, weight), {1, 0, 2}));
  y = tile_transform(prims::reshape(y, {shape[0], down, across, side, side, shape[3]}), 3,
                     basis.output);
  y = prims::reshape(prims::transpose(y, {0, 1, 3, 2, 4, 5}),
                     {shape[0], down * tile, across * tile, shape[3]});
  return prims::slice(y, Exprs(4), Ints(4, 1), shape);
}

// The image, if the value is its 3x3 windows as a matrix [pixel, tap and channel].
std::optional<Value> image_behind_patches(Value patches) {
  if (patches.rank() != 2 || patches.node->prim != Prim::reshape) return std::nullopt;
  const Node& turned = *patches.node->operands[0].node;
  if (turned.prim != Prim::transpose || turned.attributes.ints("axes") != Ints{0, 1, 2, 4, 5, 3}) {
    return std::nullopt;
  }
  const Node& window = *turned.operands[0].node;
  const Attributes plain = {{"axes", Exprs{1, 2}},
                            {"shape", Exprs{kTaps, kTaps}},
                            {"strides", Exprs{1, 1}},
                            {"dilations", Exprs{1, 1}}};
  if (window.prim != Prim::window || window.attributes != plain) return std::nullopt;
  const Value image = window.operands[0];
  const Shape& all = window.types[0].shape;
  const Shape matrix = {all[0] * all[1] * all[2], kTaps * kTaps * all[3]};
  return is_tileable(image.type()) && patches.shape() == matrix ? std::optional(image)
                                                                : std::nullopt;
}

// A convolution's weight gradient is a matrix [output, pixel] times the image's patches. It is the
// adjoint of `convolve` in the weights: the same steps backwards, with transposed matrices.
std::optional<Value> correlate(const Node& node, Value rows, Value patches, const Target& target) {
  const std::optional<Value> image = image_behind_patches(patches);
  if (!image || node.types[0].dtype != DType::f32) return std::nullopt;
  const Expr outputs = rows.size(0);
  const Expr inputs = image->size(3);
  const Shape shape = {image->size(0), image->size(1) - (kTaps - 1), image->size(2) - (kTaps - 1),
                       outputs};
  const int64_t tile = product(shape) == 0 ? 0 : choose_tile(shape, inputs, false, target);
  if (tile == 0) return std::nullopt;
  const Basis basis = basis_for(tile);
  const int64_t side = tile + kTaps - 1;

  const Value x = transform_tiles(*image, {0, 0}, shape, tile, basis.input);
  const Value y = transform_tiles(prims::reshape(prims::transpose(rows, {1, 0}), shape), {0, 0},
                                  shape, tile, transposed(basis.output));
  Value sums = prims::matmul(prims::transpose(by_position(y), {0, 2, 1}), by_position(x));
  sums = prims::reshape(prims::clone(prims::transpose(sums, {1, 0, 2})),
                        {outputs, side, side, inputs});
  return prims::reshape(tile_transform(sums, 1, transposed(basis.weight)), node.types[0].shape);
}

// Sums that become integers are meant to be exact, and the transforms round.
absl::flat_hash_set<const Node*> integer_sums(const Graph& graph) {
  absl::flat_hash_set<const Node*> sums;
  for_each_node(graph.body(), [&](const Node& node) {
    if (node.prim == Prim::convert && is_integer(node.types[0].dtype)) {
      sums.insert(without_views(node.operands[0]).node);
    }
  });
  return sums;
}

}  // namespace

Graph use_winograd(const Graph& graph, const Target& target) {
  const Preparable preparable(graph);
  ChangingWeights changing;
  const absl::flat_hash_set<const Node*> exact = integer_sums(graph);
  return rewrite(graph,
                 [&](Graph&, const Node& node, const Values& operands,
                     const std::vector<Region>&) -> std::optional<Values> {
                   std::optional<Value> result;
                   if (node.prim == Prim::convolution && !exact.contains(&node)) {
                     result =
                         convolve(node, operands[0], operands[1], preparable, changing, target);
                   } else if (node.prim == Prim::matmul) {
                     result = correlate(node, operands[0], operands[1], target);
                   }
                   return result ? std::optional(Values{*result}) : std::nullopt;
                 });
}

}  // namespace tensmith
