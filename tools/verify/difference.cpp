#include "tools/verify/difference.h"

#include <algorithm>
#include <cmath>

#include "compiler/arrays/array.h"
#include "ir/tensor_data.h"
#include "runtime/dtypes.h"

namespace tensmith::tools {
namespace {

// From rank 4 on, the last axis is an image's width rather than a list of scores.
constexpr int kMostRankOfScores = 3;

class Numbers {
 public:
  explicit Numbers(const TensmithTensor& tensor) {
    const DType dtype =
        real_type(parse_dtype(runtime::dtype_name(tensor.dtype)).value_or(DType::u8));
    count_ = count_bytes(tensor.dtype, sizes_of(tensor)) / runtime::part_bytes(tensor.dtype);
    data_ = {is_narrow(dtype) ? DType::u8 : dtype,
             {count_},
             {std::shared_ptr<void>(), static_cast<const std::byte*>(tensor.data)}};
  }

  int64_t count() const { return count_; }
  bool are_floats() const { return is_float(data_.dtype); }

  // Holds every 64-bit integer, and the square of every double.
  long double operator[](int64_t at) const {
    if (data_.dtype == DType::f32) return reinterpret_cast<const float*>(data_.bytes.get())[at];
    const Element element = data_.at(at);
    if (data_.dtype == DType::u64) return static_cast<uint64_t>(std::get<int64_t>(element));
    return std::visit([](auto number) -> long double { return number; }, element);
  }

 private:
  int64_t count_;
  TensorData data_;
};

Difference compare_integers(const Numbers& got, const Numbers& wanted) {
  Difference result{.elements = got.count()};
  for (int64_t i = 0; i < got.count(); ++i) {
    const auto distance = static_cast<double>(std::abs(got[i] - wanted[i]));
    if (distance == 0) continue;
    ++result.mismatches;
    result.largest = std::max(result.largest, distance);
  }
  if (result.mismatches == 0) return result;
  result.error = static_cast<double>(result.mismatches) / static_cast<double>(result.elements);
  return result;
}

Difference compare_floats(const Numbers& got, const Numbers& wanted) {
  Difference result{.elements = got.count()};
  long double noise = 0;
  long double signal = 0;
  long double own = 0;
  int64_t finite = 0;
  for (int64_t i = 0; i < got.count(); ++i) {
    const long double a = got[i];
    const long double b = wanted[i];
    if (std::isfinite(a - b)) {
      ++finite;
      noise += (a - b) * (a - b);
      signal += b * b;
      own += a * a;
      result.largest = std::max(result.largest, static_cast<double>(std::abs(a - b)));
    } else if (a != b) {
      ++(std::isnan(a) && std::isnan(b) ? result.shared_nans : result.mismatches);
    }
  }
  result.cosine = 1;
  if (noise != 0) {
    result.error = static_cast<double>(std::sqrt(noise / signal));
    const long double norms = std::sqrt(own) * std::sqrt(signal);
    result.cosine = norms == 0 ? 0 : static_cast<double>((own + signal - noise) / (2 * norms));
  }
  if (result.mismatches > 0 || (finite == 0 && result.shared_nans > 0)) result.error = NAN;
  return result;
}

// The first NaN or else the first greatest element, as in NumPy.
int64_t arg_max(const Numbers& numbers, int64_t start, int64_t length) {
  int64_t best = start;
  long double greatest = numbers[start];
  for (int64_t i = start + 1; i < start + length && !std::isnan(greatest); ++i) {
    const long double number = numbers[i];
    if (number <= greatest) continue;
    best = i;
    greatest = number;
  }
  return best;
}

double share_of_same_arg_max(const Numbers& got, const Numbers& wanted, int64_t length) {
  int64_t same = 0;
  for (int64_t start = 0; start < got.count(); start += length) {
    if (arg_max(got, start, length) == arg_max(wanted, start, length)) same += length;
  }
  return static_cast<double>(same) / static_cast<double>(got.count());
}

}  // namespace

Difference compare(const TensmithTensor& tensor, const TensmithTensor& reference) {
  if (!std::ranges::equal(sizes_of(tensor), sizes_of(reference))) {
    return {.error = NAN, .largest = NAN, .sizes_differ = true};
  }
  const Numbers got(tensor);
  const Numbers wanted(reference);
  if (!got.are_floats()) return compare_integers(got, wanted);
  Difference result = compare_floats(got, wanted);
  const int64_t length = tensor.rank == 0 ? 1 : sizes_of(tensor).back();
  const bool is_complex = runtime::facts_of(tensor.dtype).kind == 'c';
  if (length > 1 && got.count() > 0 && tensor.rank <= kMostRankOfScores && !is_complex) {
    result.same_arg_max = share_of_same_arg_max(got, wanted, length);
  }
  return result;
}

bool is_worse(double error, double other) {
  return !std::isnan(other) && (std::isnan(error) || error > other);
}

}  // namespace tensmith::tools
