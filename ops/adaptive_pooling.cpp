// Pooling into a given number of windows, which are placed evenly or at random, and unpooling.

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/sliding_windows.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// Window i of n over an axis of size s is [floor(i * s / n), ceil((i + 1) * s / n)).
struct AdaptiveAxis {
  Value windows;         // with their own axis appended; a short one repeats its last element
  OptionalValue inside;  // false at the repeats, if there can be any
};

AdaptiveAxis adaptive_axis(Value x, int64_t axis, const Expr& count) {
  Expr size = x.size(axis);
  require_sizes(x.graph(), {count});
  require(x.graph(), is_at_most(1, size), [&] {
    return concat("cannot pool axis ", axis, " of ", to_string(x.type()), ", which is empty");
  });
  if (quotient(size, count) * count == size) {
    return {movedim(unflatten(x, axis, {count, quotient(size, count)}), {axis + 1}, {-1}), {}};
  }
  Value i = unsqueeze(prims::iota(x.graph(), count), 1);
  Value last = trunc_divide((i + 1) * size - 1, count);
  Value index = trunc_divide(i * size, count) + prims::iota(x.graph(), ceil_div(size, count) + 1);
  Shape placed = join(with_size(Shape(x.rank(), 1), axis, count), {index.size(1)});
  return {movedim(take_axis(x, axis, minimum(index, last)), {axis + 1}, {-1}),
          reshape(index <= last, placed)};
}

Value adaptive_windows(Value x, const Shape& sizes) {
  int64_t axis = first_pooled_axis(x, sizes.size());
  for (const Expr& count : sizes) x = adaptive_axis(x, axis++, count).windows;
  return x;
}

Value locate_adaptive_maxima(Value x, const Shape& sizes) {
  Value positions = adaptive_windows(flat_positions(x, sizes.size()), sizes);
  return locate_maxima(adaptive_windows(x, sizes), positions, sizes.size());
}

bool is_global(const Shape& sizes) { return sizes == Shape(sizes.size(), 1); }

Value adaptive_avg_pool(Value x, const Shape& sizes) {
  require_float(x, "average");
  int64_t axis = first_pooled_axis(x, sizes.size());
  if (is_global(sizes)) return mean(x, axis_range(axis, x.rank()), true);
  return in_float(x, [&](Value x) {
    for (const Expr& count : sizes) {
      auto [all, inside] = adaptive_axis(x, axis++, count);
      x = inside ? sum(where(*inside, all, 0), {-1}) / sum(*inside, {-1}) : mean(all, {-1});
    }
    return x;
  });
}

Value adaptive_max_pool(Value x, const Shape& sizes) {
  int64_t first = first_pooled_axis(x, sizes.size());
  Value peaks = is_global(sizes) ? amax(x, axis_range(first, x.rank()), true)
                                 : amax(adaptive_windows(x, sizes), window_axes(sizes.size()));
  Value located = gather(flatten(x, first), -1, flatten(locate_adaptive_maxima(x, sizes), first));
  return with_derivative_of(prims::reshape(located, peaks.shape()), peaks);
}

// Of several values for one place the last is kept, but each has a gradient.
Value max_unpool(Value x, Value indices, const Shape& sizes) {
  const int64_t first = first_pooled_axis(x, sizes.size());
  require_sizes(x.graph(), sizes);
  const Value places = flatten(conform(indices, x.shape(), "indices"), first);
  const Value values = flatten(x, first);
  const Value base = zeros(x.graph(), with_size(values.shape(), first, product(sizes)), x.dtype());
  return prims::reshape(with_derivative_of(scatter_add(base, first, places, values),
                                           scatter(base, first, places, values)),
                        with_sizes(x, first, x.rank(), sizes));
}

// Where each window starts on one axis: [planes..., count], from a sample in [0, 1) for each plane.
// The arithmetic is in the samples' own type, whose rounding decides.
Value fractional_starts(Value samples, const Expr& room, const Expr& count) {
  Graph& graph = samples.graph();
  const auto number = [&](const Expr& n) { return Scalar(n).to_tensor(graph, samples.dtype()); };
  const Value step = number(room) / number(max(count - 1, 1));
  const Value i = prims::iota(graph, count);
  const Value starts =
      to((to(i, samples.dtype()) + samples) * step, DType::i64) - to(samples * step, DType::i64);
  return where(eq(i, count - 1), room, starts);
}

Values fractional_max_pool(Value x, const Ints& kernel, const Shape& sizes, Value samples) {
  require_same_dtype(x, samples, "pool");
  require_positive(kernel, "kernel size");
  Graph& graph = x.graph();
  const int64_t rank = std::ssize(kernel);
  const int64_t first = first_pooled_axis(x, rank);
  if (first < 1 || first > 2) fail("cannot pool ", rank, " axes of ", to_string(x.type()));
  const Shape planes = sizes_between(x, 0, first);
  const Expr batch = first == 2 ? x.size(0) : 1;
  samples =
      conform(narrow(samples, 0, 0, batch), {batch, x.size(first - 1), rank}, "random samples");
  samples = prims::reshape(samples, join(planes, {rank}));

  Value positions = zeros(graph, {}, DType::i64);  // [planes..., windows..., taps...]
  for (int64_t i = 0; i < rank; ++i) {
    const Expr room = x.size(first + i) - kernel[i];
    require(graph, is_at_most(sizes[i] - 1, room), [&] {
      return concat("cannot pool axis ", first + i, " of ", to_string(x.type()), " into ",
                    to_string(sizes[i]), " windows of ", kernel[i]);
    });
    // In two dimensions the width's sample comes first.
    const Value sample = narrow(samples, first, rank == 2 ? 1 - i : i, 1);
    const Value starts = prims::reshape(fractional_starts(sample, room, sizes[i]),
                                        join(planes, with_size(Shape(2 * rank, 1), i, sizes[i])));
    positions =
        positions * x.size(first + i) + starts + along_axis(prims::iota(graph, kernel[i]), i, rank);
  }
  const auto take = [&](Value x, Value at) {
    return prims::reshape(gather(flatten(x, first), first, flatten(at, first)), at.shape());
  };
  const Value located = locate_maxima(take(widen(detach(x)), positions), positions, rank);
  return {take(x, located), located};
}

// PyTorch's operators, which differ only in the number of pooled axes.
template <int64_t rank>
struct SizedPool {
  static Shape each_axis(const Shape& sizes) {
    if (sizes.size() == 1)
      return Shape(rank, sizes[0]);  // NOLINT(modernize-return-braced-init-list)
    if (std::ssize(sizes) != rank) fail("expected ", rank, " output sizes, but got ", sizes.size());
    return sizes;
  }

  static Value adaptive_average(Value x, const Shape& sizes) {
    return adaptive_avg_pool(x, each_axis(sizes));
  }

  static Values adaptive_locate(Value x, const Shape& sizes) {
    return {adaptive_max_pool(x, each_axis(sizes)), locate_adaptive_maxima(x, each_axis(sizes))};
  }

  static Values fractional(Value x, const Ints& kernel, const Shape& sizes, Value samples) {
    return fractional_max_pool(x, per_axis(kernel, rank, "the kernel size"), each_axis(sizes),
                               samples);
  }

  static Value unpool(Value x, Value indices, const Shape& sizes) {
    return max_unpool(x, indices, each_axis(sizes));
  }
};

ATEN_OP(SizedPool<1>::adaptive_average, "adaptive_avg_pool1d(Tensor self, int[1] output_size)");
ATEN_OP(SizedPool<2>::adaptive_average, "adaptive_avg_pool2d(Tensor self, SymInt[2] output_size)",
        "_adaptive_avg_pool2d(Tensor self, SymInt[2] output_size)");
ATEN_OP(SizedPool<3>::adaptive_average, "adaptive_avg_pool3d(Tensor self, SymInt[3] output_size)",
        "_adaptive_avg_pool3d(Tensor self, SymInt[3] output_size)");
ATEN_OP(SizedPool<1>::adaptive_locate,
        "adaptive_max_pool1d(Tensor self, int[1] output_size) -> (Tensor, Tensor)");
ATEN_OP(SizedPool<2>::adaptive_locate,
        "adaptive_max_pool2d(Tensor self, int[2] output_size) -> (Tensor, Tensor)");
ATEN_OP(SizedPool<3>::adaptive_locate,
        "adaptive_max_pool3d(Tensor self, int[3] output_size) -> (Tensor, Tensor)");
#define FRACTIONAL_POOL(n)                                                   \
  "fractional_max_pool" #n "d(Tensor self, int[" #n "] kernel_size, int[" #n \
  "] output_size, "                                                          \
  "Tensor random_samples) -> (Tensor, Tensor)"
ATEN_OP(SizedPool<2>::fractional, FRACTIONAL_POOL(2));
ATEN_OP(SizedPool<3>::fractional, FRACTIONAL_POOL(3));
ATEN_OP(SizedPool<2>::unpool, "max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size)");
ATEN_OP([](Value x, Value indices, const Shape& sizes, const Ints& /*stride*/,
           const Ints& /*padding*/) { return SizedPool<3>::unpool(x, indices, sizes); },
        "max_unpool3d(Tensor self, Tensor indices, SymInt[3] output_size, int[3] stride, "
        "int[3] padding)");

}  // namespace
}  // namespace tensmith::ops
