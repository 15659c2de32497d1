#include "compiler/verification/rounding.h"

#include <algorithm>

namespace tensmith::verification {
namespace {

double square(double x) { return x * x; }

// Generated code adds up long sums in blocks, so their errors stop growing.
constexpr double kLongestRun = 4096;
constexpr double kTermsPerOperation = 8;

// As how many single operations a sum errs, against the root of its terms' squares.
double operations_of_sum(double terms) {
  return 1 + std::sqrt(std::min(terms, kLongestRun) / kTermsPerOperation);
}

// Terms that err alike, such as multiples of one scale, do not average out. So a sum keeps a part
// of their relative error.
constexpr double kCommonShareOfVariance = 1.0 / 9;

// A Winograd convolution's error comes from the whole tile, whatever its own pixel holds.
constexpr double kWinogradOperations = 2;

TensorData squares_of(const TensorData& tensor) {
  const Numbers x(tensor);
  return tabulate(tensor.sizes, [&](int64_t i) { return square(x[i]); });
}

// The variance over the square, for all finite elements together.
double relative_variance(const Shadowed& tensor) {
  const Numbers x(tensor.value), variance(tensor.shadow);
  const int64_t count = tensor.has_shadow() ? tensor.value.element_count() : 0;
  double noise = 0, signal = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (!std::isfinite(x[i] + variance[i])) continue;
    noise += variance[i];
    signal += square(x[i]);
  }
  return signal > 0 ? noise / signal : 0;
}

// NaN counts as infinite.
double greatest_magnitude(const TensorData& tensor) {
  const Numbers x(tensor);
  double greatest = 0;
  for (int64_t i = tensor.element_count(); i-- > 0;) {
    greatest = std::isnan(x[i]) ? kUnknown : std::max(greatest, std::abs(x[i]));
  }
  return greatest;
}

TensorData of_product(const Step& step, const TensorData& result) {
  const Shadowed &a = step.operands[0], &b = step.operands[1];
  const Ints& sizes = b.value.sizes;
  const bool is_convolution = step.node.prim == Prim::convolution;
  double taps = 1;
  for (size_t axis = 1; is_convolution && axis + 2 < sizes.size(); ++axis) taps *= sizes[axis];
  const Precision precision(result.dtype);
  const double operations = operations_of_sum(taps * sizes[sizes.size() - 2]);
  const double own = square(operations * precision.computing);

  const Numbers x(a.value), of_x(a.shadow);
  const TensorData of_a =
      tabulate(a.value.sizes, [&](int64_t i) { return of_x[i] + (own * square(x[i])); });
  const TensorData first = run_additive(step, result.sizes, {of_a, squares_of(b.value)});
  const TensorData second = b.has_shadow()
                                ? run_additive(step, result.sizes, {squares_of(a.value), b.shadow})
                                : TensorData();
  const double common = kCommonShareOfVariance * (relative_variance(a) + relative_variance(b));
  const double of_tile =
      taps > 1 && is_float(result.dtype)
          ? square(kWinogradOperations * precision.computing * greatest_magnitude(result))
          : 0;
  const Numbers y(result), from_a(first), from_b(second);
  return tabulate(result.sizes, [&](int64_t i) {
    return std::max(from_a[i] + from_b[i], common * square(y[i])) + of_tile +
           precision.variance(y[i], operations);
  });
}

TensorData of_sum(const Step& step, const TensorData& result) {
  const Shadowed& x = step.operands[0];
  const Precision precision(result.dtype);
  const double operations =
      operations_of_sum(x.value.element_count() / std::max<double>(result.element_count(), 1));
  const TensorData summed_squares = run_additive(step, result.sizes, {squares_of(x.value)});
  const TensorData summed_variances = run_additive(step, result.sizes, {shadow_or_zeros(x)});
  const Numbers y(result), squares(summed_squares), passed(summed_variances);
  return tabulate(result.sizes, [&](int64_t i) {
    if (!std::isfinite(y[i])) return passed[i];
    const double alike = squares[i] > 0 ? kCommonShareOfVariance * square(y[i]) / squares[i] : 0;
    return (passed[i] * std::max(1.0, alike)) +
           (square(operations * precision.computing) * squares[i]) +
           precision.variance(y[i], operations);
  });
}

// An extreme without a rival within reach has exactly its element's variance.
TensorData of_extreme(const Step& step, const TensorData& result) {
  const Shadowed& operand = step.operands[0];
  if (!operand.has_shadow()) return {};
  const Numbers x(operand.value), of_x(operand.shadow), y(result);
  const StridedView targets =
      reduction_targets(operand.value.sizes, step.node.attributes.ints("axes"));
  std::vector<double> of_winner(result.element_count());
  int64_t i = 0;
  targets.for_each_position([&](int64_t at) {
    if (x[i] == y[at]) of_winner[at] = std::max(of_winner[at], of_x[i]);
    ++i;
  });
  TensorData shadow = TensorData::zeros(DType::f64, result.sizes);
  const std::span<double> variances = doubles_of(shadow);
  i = 0;
  targets.for_each_position([&](int64_t at) {
    const double reach = allowed_error(of_x[i]) + allowed_error(of_winner[at]);
    if (x[i] == y[at] || reach == kUnknown || std::abs(x[i] - y[at]) <= reach) {
      variances[at] += std::max(of_x[i], of_winner[at]);
    }
    ++i;
  });
  return shadow;
}

// Running folds, scatters and `prod` take their terms one by one, and may round the same way each
// time.
TensorData of_fold(const Step& step, const TensorData& result) {
  const Node& node = step.node;
  const Prim combiner = node.prim == Prim::scatter ? *parse_prim(node.attributes.text("combine"))
                                                   : combiner_of(node.prim);
  const auto fold = [&](auto term) {
    Tensors terms;
    for (const Shadowed& operand : step.operands.first(count_data_operands(node))) {
      const Numbers x(operand.value), of_x(operand.shadow);
      terms.push_back(
          tabulate(operand.value.sizes, [&](int64_t i) { return term(x[i], of_x[i]); }));
    }
    return run_additive(step, result.sizes, std::move(terms));
  };
  const bool multiplies = combiner == Prim::mul;
  TensorData variances = fold([&](double x, double variance) {
    return multiplies && variance != 0 ? variance / square(x) : variance;
  });
  if (!multiplies && combiner != Prim::add) return variances;

  const TensorData counts = fold([](double, double) { return 1.0; });
  const TensorData magnitudes = fold([](double x, double) { return std::abs(x); });
  const Numbers y(result), passed(variances), count(counts), magnitude(magnitudes);
  const Precision precision(result.dtype);
  return tabulate(result.sizes, [&](int64_t i) {
    const double operations = 1 + (count[i] / kDeviations);
    const double own = precision.variance(multiplies ? y[i] : magnitude[i], operations);
    return own + (multiplies && passed[i] != 0 ? passed[i] * square(y[i]) : passed[i]);
  });
}

TensorData of_gather(const Step& step, const TensorData& result) {
  const TensorData moved = move_shadows(step, result.sizes);
  return tabulate(result.sizes, [&, variance = Numbers(moved)](int64_t i) {
    const auto is_unsure = [&](const Shadowed& index) { return Numbers(index.shadow)[i] != 0; };
    return std::ranges::any_of(step.operands.subspan(1), is_unsure) ? kUnknown : variance[i];
  });
}

TensorData estimate(const Step& step, const TensorData& result) {
  const Prim prim = step.node.prim;
  const auto unknown = [&] { return tabulate(result.sizes, [](int64_t) { return kUnknown; }); };
  if (!is_float(result.dtype) && std::ranges::none_of(step.operands, &Shadowed::has_shadow)) {
    return {};
  }
  if (has_trait(prim, trait::elementwise)) return estimate_elementwise_rounding(step, result);
  if (!std::ranges::all_of(step.operands.subspan(count_data_operands(step.node)), is_exact)) {
    return prim == Prim::gather ? of_gather(step, result) : unknown();
  }
  if (only_moves(step.node)) return move_shadows(step, result.sizes);
  if (has_trait(prim, trait::contraction)) return of_product(step, result);
  if (prim == Prim::sum) return of_sum(step, result);
  if (prim == Prim::amax || prim == Prim::amin) return of_extreme(step, result);
  if (prim == Prim::prod || prim == Prim::scatter || has_trait(prim, trait::cumulative)) {
    return of_fold(step, result);
  }
  // A source or a routine gives the same bits on both sides, if it gets them.
  if (!std::ranges::all_of(step.operands, is_exact)) return unknown();
  if (prim != Prim::unpack) return {};
  return tabulate(result.sizes, [y = Numbers(result), precision = Precision(result.dtype)](
                                    int64_t i) { return precision.variance(y[i], 2); });
}

}  // namespace

Precision::Precision(DType dtype) {
  if (!is_float(dtype)) return;
  computing = dtype == DType::f64 ? 0x1p-53 : 0x1p-24;
  // Both sides round to 16 bits alike, until their operands differ.
  storing = dtype == DType::f16 ? 0x1p-12 : dtype == DType::bf16 ? 0x1p-9 : 0;
  // A variance must be able to hold the square.
  least = dtype == DType::f16 ? 0x1p-26 : dtype == DType::f64 ? 0x1p-500 : 0x1p-126;
  if (dtype != DType::f64) greatest = dtype == DType::f16 ? 0x1.ffcp15 : 0x1.fffffep127;
}

bool is_exact(const Shadowed& tensor) {
  return !tensor.has_shadow() || greatest_magnitude(tensor.shadow) == 0;
}

TensorData estimate_rounding(const Step& step, const TensorData& result) {
  TensorData shadow = estimate(step, result);
  // Without a shadow, later nodes have less to do.
  const auto is_zero = [](double variance) { return variance == 0; };
  if (shadow.bytes != nullptr && std::ranges::all_of(doubles_of(shadow), is_zero)) return {};
  return shadow;
}

}  // namespace tensmith::verification
