// The discrete Fourier transform of any length, in O(n log n). Several short sequences share a
// vector; a long or lone one is taken as a matrix, whose columns and then rows do; a length with a
// large prime factor becomes a convolution. ops/fourier.cpp bounds the scratch memory.
#include <math.h>

#include "runtime/routines/fft_lanes.h"
#include "runtime/routines/routine.h"

namespace tensmith::runtime::fft {
namespace {

// Up to this length, a vector's worth of sequences fits the second cache.
constexpr int64_t kLongestInLanes = 4096;
// Below this one, a matrix has too few columns to fill a vector.
constexpr int64_t kShortestMatrix = 128;

int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

// The scratch memory, and the choice of instructions.
class Workshop {
 public:
  explicit Workshop(const RoutineArguments& call)
      : free_(static_cast<char*>(call.scratch)), has_avx2_(call.vector_bytes >= 32) {}

  template <class T>
  T* take(int64_t count) {
    T* taken = reinterpret_cast<T*>(free_);
    free_ += (count * sizeof(T) + 63) / 64 * 64;
    return taken;
  }

  template <class Job>
  [[gnu::noinline]] void run(const Job& job) const {
    if (has_avx2_) return run_with_avx2(job);
    job.run();
  }

 private:
  template <class Job>
#ifdef __x86_64__
  [[gnu::target("avx2,fma")]] static void run_with_avx2(const Job& job) {
    job.run();
  }
#else
  static void run_with_avx2(const Job& /*job*/) {
    __builtin_unreachable();
  }
#endif

  char* free_;
  bool has_avx2_;
};

// Quarter turns are taken off exactly.
Pair<double> root_of_unity(int64_t power, int64_t n) {
  const int64_t quarters = (8 * power + n) / (2 * n);
  const double angle =
      M_PI_2 * static_cast<double>(4 * power - quarters * n) / static_cast<double>(n);
  Pair<double> root = {cos(angle), -sin(angle)};
  for (int64_t turn = 0; turn < quarters; ++turn) root = times_minus_i(root);
  return root;
}

Roots make_roots(Workshop& shop, int64_t n) {
  int shift = 0;
  while (int64_t{1} << 2 * shift < n) ++shift;
  auto* fine = shop.take<Pair<double>>(int64_t{1} << shift);
  auto* coarse = shop.take<Pair<double>>((n >> shift) + 1);
  for (int64_t i = 0; i < int64_t{1} << shift; ++i) fine[i] = root_of_unity(i, n);
  for (int64_t i = 0; i <= n >> shift; ++i) coarse[i] = root_of_unity(i << shift, n);
  return {fine, coarse, shift};
}

bool has_factors_up_to(int64_t n, int largest) {
  for (int factor = 2; factor <= largest && n > 1; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n == 1;
}

// The roots are those of a multiple of the length.
template <class T>
Stages<T> make_stages(Workshop& shop, int64_t length, const Roots& roots, int64_t multiple) {
  auto* table = shop.take<Pair<T>>(length);
  auto* position = shop.take<int32_t>(length);
  Stages<T> stages = {length, 0, {}, table, position, shop.take<Lanes<T>>(length)};
  for (int64_t i = 0; i < length; ++i) table[i] = roots.at<T>(i * multiple);
  position[0] = 0;
  for (int64_t rest = length, known = 1; rest > 1;) {
    int radix = rest % 4 == 0 ? 4 : 2;
    while (rest % radix != 0) ++radix;
    stages.radices[stages.count++] = radix;
    rest /= radix;
    for (int64_t k = known; k < known * radix; ++k) {
      position[k] = position[k - known] + static_cast<int32_t>(rest);
    }
    known *= radix;
  }
  return stages;
}

template <class T>
struct Direction {
  Pair<T> before = {1, 1}, after = {1, 1};

  static Direction of(bool inverse, T scale) {
    return inverse ? Direction{{1, -1}, {scale, -scale}} : Direction{{1, 1}, {scale, scale}};
  }
};

// One sequence as a matrix: transforms its columns, turns each element, and transforms its rows.
template <class T>
class MatrixPlan {
 public:
  void prepare(Workshop& shop, int64_t length) {
    auto height = static_cast<int64_t>(sqrt(static_cast<double>(length)));
    while (length % height != 0) --height;
    roots_ = make_roots(shop, length);
    columns_ = make_stages<T>(shop, height, roots_, length / height);
    rows_ = make_stages<T>(shop, length / height, roots_, height);
    transposed_ = shop.take<Pair<T>>(length);
    lane_roots_ = shop.take<Lanes<T>>(height);
    for (int64_t k = 0; k < height; ++k) {
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        const Pair<T> root = roots_.at<T>(k * lane);
        lane_roots_[k].re[lane] = root.re;
        lane_roots_[k].im[lane] = root.im;
      }
    }
  }

  void run(const Workshop& shop, const Sequences<T>& source, const Sequences<T>& target,
           const Direction<T>& direction) const {
    const int64_t height = columns_.length, width = rows_.length;
    const Sequences<T> columns = {source.data, width * source.step, source.step};
    const Sequences<T> turned = {transposed_, 1, height};
    for (int64_t j = 0; j < width; j += kLanes<T>) {
      shop.run(Transform<T>{columns_,
                            columns.from(j),
                            turned.from(j),
                            lesser(kLanes<T>, width - j),
                            direction.before,
                            {1, 1},
                            lane_roots_,
                            roots_,
                            j});
    }
    const Sequences<T> rows = {transposed_, height, 1};
    const Sequences<T> results = {target.data, height * target.step, target.step};
    for (int64_t k = 0; k < height; k += kLanes<T>) {
      shop.run(Transform<T>{rows_,
                            rows.from(k),
                            results.from(k),
                            lesser(kLanes<T>, height - k),
                            {1, 1},
                            direction.after});
    }
  }

 private:
  Roots roots_{};
  Stages<T> columns_{}, rows_{};
  Pair<T>* transposed_ = nullptr;
  Lanes<T>* lane_roots_ = nullptr;
};

// Transforms of a length without a large prime factor.
template <class T>
class FactoredPlan {
 public:
  // The number of neighbouring sequences is the whole call's, so threads do not change the results.
  void prepare(Workshop& shop, int64_t length, int64_t neighbours) {
    in_lanes_ =
        length < kShortestMatrix || (length <= kLongestInLanes && 2 * neighbours >= kLanes<T>);
    if (!in_lanes_) return matrix_.prepare(shop, length);
    stages_ = make_stages<T>(shop, length, make_roots(shop, length), 1);
  }

  int64_t at_once() const { return in_lanes_ ? kLanes<T> : 1; }

  // Of up to `at_once` sequences.
  void run(const Workshop& shop, const Sequences<T>& source, const Sequences<T>& target,
           int64_t count, const Direction<T>& direction) const {
    if (!in_lanes_) return matrix_.run(shop, source, target, direction);
    shop.run(Transform<T>{stages_, source, target, count, direction.before, direction.after});
  }

 private:
  bool in_lanes_ = false;
  Stages<T> stages_{};
  MatrixPlan<T> matrix_;
};

// Transforms of any length. The source may be the target. A length with a large prime factor takes
// Bluestein's method: since 2jk = j^2 + k^2 - (k - j)^2, it is a convolution with a chirp.
template <class T>
class Plan {
 public:
  Plan(Workshop& shop, int64_t length, int64_t neighbours)
      : shop_(shop), length_(length), padded_(length) {
    if (!has_factors_up_to(length, kLargestRadix)) {
      constexpr int64_t kWholeVectors = int64_t{kLanes<float>} * kLanes<float>;
      padded_ = (2 * length + kWholeVectors - 2) / kWholeVectors * kWholeVectors;
      while (!has_factors_up_to(padded_, 5)) padded_ += kWholeVectors;
    }
    factored_.prepare(shop, padded_, neighbours);
    if (padded_ != length) prepare_chirp(shop);
  }

  void run(const Sequences<T>& source, const Sequences<T>& target, int64_t count,
           const Direction<T>& direction) const {
    for (int64_t s = 0; s < count; s += factored_.at_once()) {
      const int64_t some = lesser(factored_.at_once(), count - s);
      if (padded_ == length_) {
        factored_.run(shop_, source.from(s), target.from(s), some, direction);
      } else {
        convolve(source.from(s), target.from(s), some, direction);
      }
    }
  }

 private:
  void prepare_chirp(Workshop& shop) {
    chirp_ = shop.take<Pair<T>>(length_);
    filter_ = shop.take<Pair<T>>(padded_);
    work_ = {shop.take<Pair<T>>(factored_.at_once() * padded_), 1, padded_};
    const Roots roots = make_roots(shop, 2 * length_);
    __builtin_memset(filter_, 0, padded_ * sizeof(Pair<T>));
    for (int64_t j = 0, square = 0; j < length_; ++j) {
      chirp_[j] = roots.at<T>(square);
      filter_[j] = filter_[j == 0 ? 0 : padded_ - j] = conjugate(chirp_[j]);
      square += 2 * j + 1;
      if (square >= 2 * length_) square -= 2 * length_;
    }
    factored_.run(shop, {filter_, 1, 0}, {filter_, 1, 0}, 1,
                  Direction<T>::of(false, 1 / static_cast<T>(padded_)));
  }

  void convolve(const Sequences<T>& source, const Sequences<T>& target, int64_t count,
                const Direction<T>& direction) const {
    for (int64_t s = 0; s < count; ++s) {
      shop_.run(
          Product<T>{source.from(s), work_.from(s), chirp_, length_, direction.before, {1, 1}});
      __builtin_memset(work_.from(s).data + length_, 0, (padded_ - length_) * sizeof(Pair<T>));
    }
    factored_.run(shop_, work_, work_, count, {});
    for (int64_t s = 0; s < count; ++s) {
      shop_.run(Product<T>{work_.from(s), work_.from(s), filter_, padded_, {1, 1}, {1, 1}});
    }
    factored_.run(shop_, work_, work_, count, Direction<T>::of(true, 1));
    for (int64_t s = 0; s < count; ++s) {
      shop_.run(
          Product<T>{work_.from(s), target.from(s), chirp_, length_, {1, 1}, direction.after});
    }
  }

  const Workshop& shop_;
  int64_t length_, padded_;
  FactoredPlan<T> factored_;
  Pair<T>*chirp_ = nullptr, *filter_ = nullptr;
  Sequences<T> work_{};
};

// The call's integers. The signal is [outer, length, inner], and a task is `group` neighbouring
// sequences. A real signal has no inner axis, and length / 2 + 1 frequencies.
struct Problem {
  int64_t is_double, is_real, is_inverse;
  int64_t normalization;  // the power of sqrt(length) to divide by
  int64_t outer, length, inner, group;

  template <class T>
  T scale() const {
    const auto n = static_cast<double>(length);
    return normalization == 0 ? 1 : static_cast<T>(1 / (normalization == 1 ? sqrt(n) : n));
  }
};

template <class T>
void transform_complex(const RoutineArguments& call, const Problem& problem) {
  Workshop shop(call);
  const bool by_rows = problem.inner == 1;
  const int64_t neighbours = by_rows ? problem.outer : problem.inner;
  const int64_t groups = (neighbours + problem.group - 1) / problem.group;
  const Plan<T> plan(shop, problem.length, neighbours);
  for (int64_t task = call.begin; task < call.end; ++task) {
    const int64_t first = task % groups * problem.group;
    const auto sequences = [&](int buffer) {
      Pair<T>* data = call.buffer<Pair<T>>(buffer) + task / groups * problem.length * problem.inner;
      return Sequences<T>{data, problem.inner, by_rows ? problem.length : 1}.from(first);
    };
    plan.run(sequences(0), sequences(1), lesser(problem.group, neighbours - first),
             Direction<T>::of(problem.is_inverse != 0, problem.scale<T>()));
  }
}

// An even length: the signal's pairs are a complex sequence of half the length.
template <class T>
class EvenRealPlan {
 public:
  EvenRealPlan(Workshop& shop, const Problem& problem)
      : shop_(shop),
        half_(problem.length / 2),
        scale_(problem.scale<T>()),
        plan_(shop, half_, problem.outer),
        turns_(shop.take<Lanes<T>>(half_ / 2 / kLanes<T> + 1)) {
    const Roots roots = make_roots(shop, problem.length);
    for (int64_t i = 0; i < (half_ / 2 / kLanes<T> + 1) * kLanes<T>; ++i) {
      const Pair<T> turn = times_minus_i(roots.at<T>(lesser(i + 1, half_)));
      turns_[i / kLanes<T>].re[i % kLanes<T>] = turn.re;
      turns_[i / kLanes<T>].im[i % kLanes<T>] = problem.is_inverse != 0 ? -turn.im : turn.im;
    }
  }

  void forward(T* signal, Pair<T>* spectrum, int64_t count) const {
    plan_.run(pairs_of(signal), {spectrum, 1, half_ + 1}, count, {});
    for (Pair<T>* row = spectrum; count-- > 0; row += half_ + 1) {
      shop_.run(Untangling<T>{row, row, turns_, half_, scale_ / 2});
      row[half_] = {(row->re - row->im) * scale_, 0};
      row[0] = {(row->re + row->im) * scale_, 0};
    }
  }

  void inverse(T* signal, const Pair<T>* spectrum, int64_t count) const {
    const Sequences<T> pairs = pairs_of(signal);
    for (int64_t s = 0; s < count; ++s) {
      const Pair<T>* row = spectrum + s * (half_ + 1);
      shop_.run(Untangling<T>{row, pairs.from(s).data, turns_, half_, 1});
      *pairs.from(s).data = {row->re + row[half_].re, row->re - row[half_].re};
    }
    plan_.run(pairs, pairs, count, Direction<T>::of(true, scale_));
  }

 private:
  Sequences<T> pairs_of(T* signal) const { return {reinterpret_cast<Pair<T>*>(signal), 1, half_}; }

  const Workshop& shop_;
  int64_t half_;
  T scale_;
  Plan<T> plan_;
  Lanes<T>* turns_;
};

// An odd length: a complex transform of the whole.
template <class T>
class OddRealPlan {
 public:
  OddRealPlan(Workshop& shop, const Problem& problem)
      : length_(problem.length),
        kept_(length_ / 2 + 1),
        direction_(Direction<T>::of(problem.is_inverse != 0, problem.scale<T>())),
        plan_(shop, length_, problem.outer),
        rows_{shop.take<Pair<T>>(problem.group * length_), 1, length_} {}

  void forward(const T* signal, Pair<T>* spectrum, int64_t count) const {
    for (int64_t j = 0; j < count * length_; ++j) rows_.data[j] = {signal[j], 0};
    plan_.run(rows_, rows_, count, direction_);
    for (int64_t s = 0; s < count; ++s) {
      __builtin_memcpy(spectrum + s * kept_, rows_.from(s).data, kept_ * sizeof(Pair<T>));
      spectrum[s * kept_].im = 0;
    }
  }

  void inverse(T* signal, const Pair<T>* spectrum, int64_t count) const {
    for (int64_t s = 0; s < count; ++s, spectrum += kept_) {
      Pair<T>* row = rows_.from(s).data;
      row[0] = {spectrum->re, 0};
      for (int64_t k = 1; k < kept_; ++k) {
        row[k] = spectrum[k];
        row[length_ - k] = conjugate(spectrum[k]);
      }
    }
    plan_.run(rows_, rows_, count, direction_);
    for (int64_t j = 0; j < count * length_; ++j) signal[j] = rows_.data[j].re;
  }

 private:
  int64_t length_, kept_;
  Direction<T> direction_;
  Plan<T> plan_;
  Sequences<T> rows_;
};

template <template <class> class RealPlan, class T>
void transform_real(const RoutineArguments& call, const Problem& problem) {
  Workshop shop(call);
  const RealPlan<T> plan(shop, problem);
  const int signal_buffer = problem.is_inverse != 0 ? 1 : 0;
  for (int64_t task = call.begin; task < call.end; ++task) {
    const int64_t first = task * problem.group;
    const int64_t count = lesser(problem.group, problem.outer - first);
    T* signal = call.buffer<T>(signal_buffer) + first * problem.length;
    Pair<T>* spectrum = call.buffer<Pair<T>>(1 - signal_buffer) + first * (problem.length / 2 + 1);
    if (problem.is_inverse != 0) {
      plan.inverse(signal, spectrum, count);
    } else {
      plan.forward(signal, spectrum, count);
    }
  }
}

template <class T>
void transform(const RoutineArguments& call, const Problem& problem) {
  if (problem.is_real == 0) return transform_complex<T>(call, problem);
  if (problem.length % 2 == 0) return transform_real<EvenRealPlan, T>(call, problem);
  transform_real<OddRealPlan, T>(call, problem);
}

}  // namespace

TENSMITH_ROUTINE(fft) {
  Problem problem;
  __builtin_memcpy(&problem, call.integers, sizeof problem);
  if (call.begin >= call.end || problem.length < 1) return;
  if (problem.is_double != 0) return transform<double>(call, problem);
  transform<float>(call, problem);
}

}  // namespace tensmith::runtime::fft
