// Pooling, its inverses, and the normalization over neighbouring channels.

#include "frontend/onnx/operands.h"
#include "frontend/onnx/operators/windows.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Ints pool_kernel(Operation& op) {
  require_rank_from(op.input(0), 3);
  if (op.ints("kernel_shape").empty()) fail("the attribute 'kernel_shape' is empty");
  return window_attribute(op, "kernel_shape", op.input(0).rank() - 2, 1);
}

PoolGeometry pool_geometry(Operation& op, Value x) {
  const Ints kernel = pool_kernel(op);
  const auto [strides, dilations, low, high] = window_geometry(op, x, to_exprs(kernel));
  return {kernel, strides, dilations, low, high, op.flag("ceil_mode") && !keeps_size(op)};
}

Shape spatial_sizes(Value x) { return sizes_between(x, 2, x.rank()); }

Value as_column_major(const Shape& shape, Value positions) {
  const Values coordinates = coordinates_in(shape, positions);
  Value turned = coordinates.back();
  for (size_t axis = shape.size() - 1; axis-- > 0;) {
    turned = turned * shape[axis] + coordinates[axis];
  }
  return turned;
}

// The indices count through the whole tensor, and only the spatial axes have the storage order.
Values lower_max_pool(Operation& op) {
  const Value x = op.input(0);
  const PoolGeometry geometry = pool_geometry(op, op.input(0));
  const bool is_column_major = op.flag("storage_order");
  const Value peaks = max_pool(x, geometry);
  if (!op.wants_output(1)) return {peaks};
  Value places = max_pool_positions(x, geometry);
  if (is_column_major) places = as_column_major(spatial_sizes(x), places);
  const Value planes = prims::reshape(prims::iota(op.graph(), x.size(0) * x.size(1)),
                                      with_sizes(x, 2, x.rank(), Shape(x.rank() - 2, 1)));
  return {peaks, planes * product(spatial_sizes(x)) + places};
}
ONNX_OP(MaxPool, lower_max_pool);

ONNX_OP(AveragePool, [](Operation& op) { return average_pool(op, float_input(op)); });

Value pool_powers(Operation& op, absl::FunctionRef<Value(Value)> add_up) {
  const double p = op.opset() < 2 ? op.number("p", 2) : static_cast<double>(op.integer("p", 2));
  if (!(p > 0)) fail("p must be positive, not ", p);
  return in_float(float_input(op),
                  [&](Value x) { return ops::pow(add_up(ops::pow(ops::abs(x), p)), 1 / p); });
}

Value lower_lp_pool(Operation& op) {
  return pool_powers(op,
                     [&](Value x) { return avg_pool(x, pool_geometry(op, op.input(0)), true, 1); });
}
ONNX_OP(LpPool, lower_lp_pool);

Ints spatial_axes(Operation& op) {
  require_rank_from(op.input(0), 3);
  return axis_range(2, op.input(0).rank());
}
ONNX_OP(GlobalAveragePool,
        [](Operation& op) { return mean(float_input(op), spatial_axes(op), true); });
ONNX_OP(GlobalMaxPool, [](Operation& op) { return amax(op.input(0), spatial_axes(op), true); });
ONNX_OP(GlobalLpPool, [](Operation& op) {
  return pool_powers(op, [&](Value x) { return sum(x, spatial_axes(op), true); });
});

// Whether each element of a pooled tensor has coordinates within its own window.
Value lie_in_their_windows(const Values& coordinates, const Ints& kernel,
                           const prims::ConvolutionGeometry& geometry) {
  const auto own = [&](int64_t axis) {
    return prims::positions(coordinates[0].graph(), coordinates[0].shape(), axis);
  };
  Value inside = eq(coordinates[0], own(0)) & eq(coordinates[1], own(1));
  for (int64_t i = 0; i < std::ssize(kernel); ++i) {
    const Value tap = coordinates[2 + i] + geometry.low[i] - own(2 + i) * geometry.strides[i];
    inside = inside & (tap >= 0) & (tap < kernel[i]);
  }
  return all(inside);
}

// MaxPool's indices count through its input, whose shape `output_shape` restores. Those of ONNX's
// test data count through the shape that the attributes give, and then miss their windows.
Value lower_max_unpool(Operation& op) {
  const Value x = op.input(0);
  const Ints kernel = pool_kernel(op);
  const prims::ConvolutionGeometry geometry = stated_geometry(op, kernel.size());
  const Value indices = to(conform(index_input(op, 1), x.shape(), "indices"), DType::i64);
  Shape natural = x.shape();
  for (size_t i = 0; i < kernel.size(); ++i) {
    natural[2 + i] =
        (natural[2 + i] - 1) * geometry.strides[i] + kernel[i] - geometry.low[i] - geometry.high[i];
  }
  require_sizes(op.graph(), natural);
  const OptionalValue stated = op.optional_input(2);
  const Shape shape =
      stated ? integers(conform(*stated, {x.rank()}, "an output_shape"), 0, "the output_shape")
             : natural;
  if (shape == natural) {
    const Value flat = zeros(op.graph(), {product(shape)}, x.dtype());
    return prims::reshape(scatter(flat, 0, flatten(indices), flatten(x)), shape);
  }
  Values coordinates = coordinates_in(shape, indices);
  const Values otherwise = coordinates_in(natural, indices);
  const Value fit = lie_in_their_windows(coordinates, kernel, geometry) |
                    ~lie_in_their_windows(otherwise, kernel, geometry);
  for (size_t i = 0; i < shape.size(); ++i) {
    coordinates[i] = where(fit, coordinates[i], otherwise[i]);
  }
  return prims::scatter(zeros(op.graph(), shape, x.dtype()), x, coordinates,
                        prims::Combine::replace);
}
ONNX_OP(MaxUnpool, lower_max_unpool);

Value lower_col2im(Operation& op) {
  const Value x = op.input(0);
  const Shape sizes = integers(op.input(1), 0, "the image_shape");
  const Shape kernel = integers(op.input(2), 1, "the block_shape");
  if (x.rank() != 3 || sizes.empty() || sizes.size() != kernel.size()) {
    fail("cannot fold ", to_string(x.type()), " into ", to_string(sizes), " by blocks of ",
         to_string(kernel), ": expected three axes, and two lists of one length");
  }
  return fold_windows(x, sizes, kernel, stated_geometry(op, sizes.size()));
}
ONNX_OP(Col2Im, lower_col2im);

Value lower_lrn(Operation& op) {
  require_rank_from(op.input(0), 2);
  const int64_t size = op.integer("size");
  if (size < 1 || size > INT32_MAX) fail("the size ", size, " is out of range");
  const double alpha = op.number("alpha", 1e-4);
  const double beta = op.number("beta", 0.75);
  const double bias = op.number("bias", 1);
  const PoolGeometry channels = {{size}, {1}, {1}, {(size - 1) / 2}, {size / 2}};
  return in_float(float_input(op), [&](Value x) {
    const Value means = movedim(avg_pool(movedim(x * x, {1}, {-1}), channels, true), {-1}, {1});
    const Value base = bias + alpha * means;
    // Unlike a power, the logarithm and the exponential are computed in vectors.
    const bool is_positive = bias > 0 && alpha >= 0 && beta > 0;
    return x * (is_positive ? ops::exp(-beta * ops::log(base)) : ops::pow(base, -beta));
  });
}
ONNX_OP(LRN, lower_lrn);

}  // namespace

Value average_pool(Operation& op, Value x) {
  return avg_pool(x, pool_geometry(op, x), op.flag("count_include_pad"));
}

}  // namespace tensmith::onnx
