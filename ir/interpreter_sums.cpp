// The interpreter's reductions and products. Floats accumulate in double, and round once.
#include <array>
#include <limits>

#include "ir/element.h"
#include "ir/interpreter_cases.h"
#include "ir/system/parallel.h"

namespace tensmith::interpreter {
namespace {

int64_t count_of(const Ints& sizes) { return TensorData{.sizes = sizes}.element_count(); }

template <class Number>
Number identity_of(Prim prim, DType dtype) {
  if (prim == Prim::sum) return 0;
  if (prim == Prim::prod) return 1;
  if constexpr (std::is_floating_point_v<Number>) {
    return (prim == Prim::amax ? -1 : 1) * std::numeric_limits<double>::infinity();
  } else {
    if (prim == Prim::amax) return range_of(dtype).low;
    return dtype == DType::u64 ? ~Bits{0} : range_of(dtype).high;
  }
}

template <class Number>
TensorData reduce(const Call& call) {
  Prim prim = call.node.prim;
  std::vector<Number> x = numbers_of<Number>(call.operands[0]);
  std::vector<Number> totals(count_of(call.sizes), identity_of<Number>(prim, call.dtype));
  size_t next = 0;
  reduction_targets(call.operands[0].sizes, call.node.attributes.ints("axes"))
      .for_each_position([&](int64_t position) {
        totals[position] = combine(combiner_of(prim), call.dtype, totals[position], x[next++]);
      });
  return tensor_of(call.dtype, call.sizes, totals);
}

template <class Number>
TensorData running_fold(const Call& call) {
  int64_t axis = call.node.attributes.integer("axis");
  int64_t stride = StridedView::row_major(call.sizes).strides[axis];
  std::vector<Number> totals = numbers_of<Number>(call.operands[0]);
  for (int64_t i = 0; i < std::ssize(totals); ++i) {
    if (i / stride % call.sizes[axis] == 0) continue;
    totals[i] = combine(combiner_of(call.node.prim), call.dtype, totals[i - stride], totals[i]);
  }
  return tensor_of(call.dtype, call.sizes, totals);
}

// Each sum of a product takes its terms in order, so no result depends on these or on the threads.
constexpr int64_t kBlockRows = 16;  // share the rows of the matrix while those are in the cache
constexpr int64_t kTermsAtOnce = 4;
constexpr int64_t kTermsPerThread = int64_t{1} << 22;  // far more than starting one costs

template <class Number>
struct Row {
  Number* sums;
  const Number* factors;
};

// For each row: sums[columns] += factors[depth] * matrix[depth, columns]
template <class Number>
void add_row_products(std::span<const Row<Number>> rows, const Number* matrix, int64_t depth,
                      int64_t columns) {
  const auto add_terms = [&]<int64_t kCount>(int64_t first) {
    const Number* terms = matrix + (first * columns);
    for (const auto [sums, all_factors] : rows) {
      std::array<Number, kCount> factors;
      std::copy_n(all_factors + first, kCount, factors.begin());
      for (int64_t j = 0; j < columns; ++j) {
        Number sum = sums[j];
        for (int64_t k = 0; k < kCount; ++k) sum += factors[k] * terms[(k * columns) + j];
        sums[j] = sum;
      }
    }
  };
  int64_t k = 0;
  for (; k + kTermsAtOnce <= depth; k += kTermsAtOnce) {
    add_terms.template operator()<kTermsAtOnce>(k);
  }
  for (; k < depth; ++k) add_terms.template operator()<1>(k);
}

// Calls `work` with the first row and the end of each block of each of the matrices.
void for_each_block(int64_t matrices, int64_t rows, int64_t terms_per_row,
                    absl::FunctionRef<void(int64_t, int64_t)> work) {
  const int64_t blocks = (rows + kBlockRows - 1) / kBlockRows;
  const size_t worthwhile = 1 + (matrices * rows * terms_per_row / kTermsPerThread);
  const size_t threads = worthwhile == 1 ? 1 : std::min(usable_cores(), worthwhile);
  share_among_threads(matrices * blocks, threads, {}, [&](Tasks& tasks) {
    while (const std::optional<size_t> task = tasks.next()) {
      const int64_t start = static_cast<int64_t>(*task) / blocks * rows;
      const int64_t first = static_cast<int64_t>(*task) % blocks * kBlockRows;
      work(start + first, start + std::min(first + kBlockRows, rows));
    }
  });
}

template <class Number>
TensorData matmul(const Call& call) {
  std::vector<Number> sums(count_of(call.sizes));
  if (sums.empty()) return tensor_of(call.dtype, call.sizes, sums);
  std::vector<Number> a = numbers_of<Number>(call.operands[0]);
  std::vector<Number> b = numbers_of<Number>(call.operands[1]);
  int64_t rows = call.sizes[call.sizes.size() - 2];
  int64_t columns = call.sizes.back();
  int64_t depth = call.operands[0].sizes.back();
  int64_t matrices = std::ssize(sums) / rows / columns;
  for_each_block(matrices, rows, depth * columns, [&](int64_t first, int64_t end) {
    std::vector<Row<Number>> block;
    for (int64_t row = first; row < end; ++row) {
      block.push_back({sums.data() + (row * columns), a.data() + (row * depth)});
    }
    add_row_products<Number>(block, b.data() + (first / rows * depth * columns), depth, columns);
  });
  return tensor_of(call.dtype, call.sizes, sums);
}

// Which input pixel each output pixel of a convolution reads through each tap.
class Footprint {
 public:
  explicit Footprint(const Call& call)
      : call_(call),
        strides_(call.node.attributes.ints("strides")),
        dilations_(call.node.attributes.ints("dilations")),
        low_(evaluate_all(call.node.attributes.exprs("low"), call.value_of)) {}

  // Pixels count through the batch too. Gives nothing in the padding.
  std::optional<int64_t> source(int64_t pixel, int64_t tap) const {
    const Ints& input = call_.operands[0].sizes;
    const Ints& weight = call_.operands[1].sizes;
    int64_t position = 0;
    int64_t stride = 1;
    for (size_t axis = strides_.size(); axis > 0; --axis) {
      int64_t index = (pixel % call_.sizes[axis] * strides_[axis - 1]) +
                      (tap % weight[axis] * dilations_[axis - 1]) - low_[axis - 1];
      if (index < 0 || index >= input[axis]) return std::nullopt;
      position += index * stride;
      stride *= input[axis];
      pixel /= call_.sizes[axis];
      tap /= weight[axis];
    }
    return position + (pixel * stride);
  }

 private:
  const Call& call_;
  Ints strides_, dilations_, low_;
};

template <class Number>
TensorData convolution(const Call& call) {
  std::vector<Number> x = numbers_of<Number>(call.operands[0]);
  std::vector<Number> weight = numbers_of<Number>(call.operands[1]);
  std::vector<Number> sums(count_of(call.sizes));
  const Ints& sizes = call.operands[1].sizes;
  int64_t groups = sizes[0];
  int64_t taps = count_of(Ints(sizes.begin() + 1, sizes.end() - 2));
  int64_t depth = sizes[sizes.size() - 2];
  int64_t columns = sizes.back();
  std::vector<Number> padding(groups * depth);
  Footprint footprint(call);
  int64_t pixels = sums.empty() ? 0 : std::ssize(sums) / groups / columns;
  for_each_block(1, pixels, std::ssize(weight), [&](int64_t first, int64_t end) {
    std::vector<Row<Number>> block(end - first);
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t pixel = first; pixel < end; ++pixel) {
        std::optional<int64_t> source = footprint.source(pixel, tap);
        block[pixel - first] = {sums.data() + (pixel * groups * columns),
                                source ? x.data() + (*source * groups * depth) : padding.data()};
      }
      for (int64_t group = 0; group < groups; ++group) {
        const Number* matrix = weight.data() + (((group * taps) + tap) * depth * columns);
        add_row_products<Number>(block, matrix, depth, columns);
        for (Row<Number>& row : block) row = {row.sums + columns, row.factors + depth};
      }
    }
  });
  return tensor_of(call.dtype, call.sizes, sums);
}

}  // namespace

TensorData run_reduction(const Call& call) {
  if (has_trait(call.node.prim, trait::cumulative)) {
    return is_float(call.dtype) ? running_fold<double>(call) : running_fold<Bits>(call);
  }
  return is_float(call.dtype) ? reduce<double>(call) : reduce<Bits>(call);
}

TensorData run_unpack(const Call& call) {
  const int64_t bits = call.node.attributes.integer("bits");
  const int64_t columns = call.sizes[1];
  const int64_t group = call.sizes[0] / call.operands[1].sizes[0];
  const auto number = [](const Element& element) {
    return std::visit([](auto value) { return static_cast<double>(value); }, element);
  };
  std::vector<double> numbers;
  for (int64_t row = 0; row < call.sizes[0]; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const auto word = std::get<int64_t>(call.operands[0].at(row * bits / 32 * columns + column));
      const auto code = static_cast<double>((word >> (row * bits % 32)) & ((1 << bits) - 1));
      const int64_t place = row / group * columns + column;
      numbers.push_back((code - number(call.operands[2].at(place))) *
                        number(call.operands[1].at(place)));
    }
  }
  return tensor_of(call.dtype, call.sizes, numbers);
}

TensorData run_contraction(const Call& call) {
  if (call.node.prim == Prim::matmul) {
    return is_float(call.dtype) ? matmul<double>(call) : matmul<Bits>(call);
  }
  return is_float(call.dtype) ? convolution<double>(call) : convolution<Bits>(call);
}

}  // namespace tensmith::interpreter
