// The vector code of the Fourier transform. Each lane of a vector holds a sequence of its own, so
// the butterflies need no shuffles; those are left to loading and storing. Everything is inlined
// into its caller, and so takes the caller's instruction set.
#pragma once

#include <stdint.h>

#define TENSMITH_FFT_INLINE [[gnu::always_inline]] inline

namespace tensmith::runtime::fft {

// A prime factor p costs about p operations for each element. Beyond this one, a convolution is
// cheaper.
constexpr int kLargestRadix = 101;
constexpr int kVectorBytes = 32;
// A part of a transform that is at most this long is finished while it is in the first cache.
constexpr int64_t kCachedLength = 256;

template <class T>
struct Pair {
  T re, im;
};

template <int... lane>
struct Indices {};

template <class T>
struct Width;
template <>
struct Width<float> {
  using Vector = float __attribute__((vector_size(kVectorBytes)));
  using All = Indices<0, 1, 2, 3, 4, 5, 6, 7>;
};
template <>
struct Width<double> {
  using Vector = double __attribute__((vector_size(kVectorBytes)));
  using All = Indices<0, 1, 2, 3>;
};

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <class T>
using Lanes = Pair<typename Width<T>::Vector>;

template <class V>
TENSMITH_FFT_INLINE Pair<V> operator+(const Pair<V>& a, const Pair<V>& b) {
  return {a.re + b.re, a.im + b.im};
}
template <class V>
TENSMITH_FFT_INLINE Pair<V> operator-(const Pair<V>& a, const Pair<V>& b) {
  return {a.re - b.re, a.im - b.im};
}
template <class V, class W>
TENSMITH_FFT_INLINE Pair<V> operator*(const Pair<V>& a, const Pair<W>& b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
// Each part by its own factor, which both scales and conjugates.
template <class V, class T>
TENSMITH_FFT_INLINE Pair<V> scaled(const Pair<V>& a, const Pair<T>& factors) {
  return {a.re * factors.re, a.im * factors.im};
}
template <class V>
TENSMITH_FFT_INLINE Pair<V> conjugate(const Pair<V>& a) {
  return {a.re, -a.im};
}
template <class V>
TENSMITH_FFT_INLINE Pair<V> times_minus_i(const Pair<V>& a) {
  return {a.im, -a.re};
}

// The powers of exp(-2 pi i / n), each as the product of two from short tables.
struct Roots {
  const Pair<double>*fine, *coarse;
  int shift;

  template <class T>
  TENSMITH_FFT_INLINE Pair<T> at(int64_t power) const {
    const Pair<double> root = coarse[power >> shift] * fine[power & ((int64_t{1} << shift) - 1)];
    return {static_cast<T>(root.re), static_cast<T>(root.im)};
  }
};

// Loading and storing

template <class T>
struct Sequences {
  Pair<T>* data;
  int64_t step, spacing;  // to the next element, and to the next sequence

  Sequences from(int64_t sequence) const { return {data + sequence * spacing, step, spacing}; }
};

template <int step, class V, int... lane>
TENSMITH_FFT_INLINE Pair<V> separated(const Pair<V>& raw, Indices<lane...> /*all*/) {
  constexpr int kLast = sizeof...(lane) - 1;
  return {__builtin_shufflevector(raw.re, raw.im, 2 * (step > 0 ? lane : kLast - lane)...),
          __builtin_shufflevector(raw.re, raw.im, 2 * (step > 0 ? lane : kLast - lane) + 1 ...)};
}

template <int step, class V, int... lane>
TENSMITH_FFT_INLINE Pair<V> interleaved(const Pair<V>& z, Indices<lane...> /*all*/) {
  constexpr int kCount = sizeof...(lane);
  constexpr auto source = [](int i) {
    return (step > 0 ? i / 2 : kCount - 1 - i / 2) + i % 2 * kCount;
  };
  return {__builtin_shufflevector(z.re, z.im, source(lane)...),
          __builtin_shufflevector(z.re, z.im, source(lane + kCount)...)};
}

// `count` numbers that are `step` apart. The other lanes are 0.
template <class T>
TENSMITH_FFT_INLINE Lanes<T> load(const Pair<T>* first, int64_t step, int64_t count) {
  if (count == kLanes<T> && (step == 1 || step == -1)) {
    Lanes<T> raw;
    __builtin_memcpy(&raw, step > 0 ? first : first - (count - 1), sizeof raw);
    constexpr typename Width<T>::All kAll;
    return step > 0 ? separated<1>(raw, kAll) : separated<-1>(raw, kAll);
  }
  Lanes<T> z{};
#pragma GCC unroll 8
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane >= count) break;
    z.re[lane] = first[lane * step].re;
    z.im[lane] = first[lane * step].im;
  }
  return z;
}

template <class T>
TENSMITH_FFT_INLINE void store(Pair<T>* first, int64_t step, int64_t count, const Lanes<T>& z) {
  if (count == kLanes<T> && (step == 1 || step == -1)) {
    constexpr typename Width<T>::All kAll;
    const Lanes<T> raw = step > 0 ? interleaved<1>(z, kAll) : interleaved<-1>(z, kAll);
    __builtin_memcpy(step > 0 ? first : first - (count - 1), &raw, sizeof raw);
    return;
  }
#pragma GCC unroll 8
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane >= count) break;
    first[lane * step] = {z.re[lane], z.im[lane]};
  }
}

// Transposes a square of vectors, by swapping ever larger blocks across its diagonal.
template <int distance = 1, class V, int... lane>
TENSMITH_FFT_INLINE void transpose(V* rows, Indices<lane...> all) {
  constexpr int kCount = sizeof...(lane);
#pragma GCC unroll 8
  for (int row = 0; row < kCount; ++row) {
    if ((row & distance) != 0) continue;
    const V a = rows[row], b = rows[row + distance];
    rows[row] =
        __builtin_shufflevector(a, b, (lane & distance ? kCount + lane - distance : lane)...);
    rows[row + distance] =
        __builtin_shufflevector(a, b, (lane & distance ? kCount + lane : lane + distance)...);
  }
  if constexpr (2 * distance < kCount) transpose<2 * distance>(rows, all);
}

// A transform in place, by decimation in frequency

template <class T>
struct Stages {
  int64_t length;
  int count;
  int radices[64];
  const Pair<T>* roots;     // all powers of exp(-2 pi i / length)
  const int32_t* position;  // where each frequency ends up
  Lanes<T>* work;
};

// The terms t and radix - t have conjugate factors, so they are taken as their sum and difference.
template <int known_radix, class T>
TENSMITH_FFT_INLINE void odd_butterfly(Lanes<T>* x, int radix, const Pair<T>* unit) {
  constexpr int kRoom = (known_radix != 0 ? known_radix : kLargestRadix) / 2 + 1;
  Lanes<T> sums[kRoom], differences[kRoom];
  const Lanes<T> first = x[0];
  for (int t = 1; 2 * t < radix; ++t) {
    sums[t] = x[t] + x[radix - t];
    differences[t] = x[t] - x[radix - t];
    x[0] = x[0] + sums[t];
  }
  for (int q = 1; 2 * q < radix; ++q) {
    Lanes<T> even = {first.re + sums[1].re * unit[q].re, first.im + sums[1].im * unit[q].re};
    Lanes<T> odd = {differences[1].re * unit[q].im, differences[1].im * unit[q].im};
    for (int t = 2, power = q; 2 * t < radix; ++t) {
      power += power + q < radix ? q : q - radix;
      const Pair<T> root = unit[power];
      even = {even.re + sums[t].re * root.re, even.im + sums[t].im * root.re};
      odd = {odd.re + differences[t].re * root.im, odd.im + differences[t].im * root.im};
    }
    x[q] = even - times_minus_i(odd);
    x[radix - q] = even + times_minus_i(odd);
  }
}

template <int known_radix, class T>
TENSMITH_FFT_INLINE void butterfly(Lanes<T>* x, int radix, const Pair<T>* unit) {
  if constexpr (known_radix == 2) {
    const Lanes<T> difference = x[0] - x[1];
    x[0] = x[0] + x[1];
    x[1] = difference;
  } else if constexpr (known_radix == 4) {
    const Lanes<T> a = x[0] + x[2], b = x[0] - x[2], c = x[1] + x[3];
    const Lanes<T> d = times_minus_i(x[1] - x[3]);
    x[0] = a + c;
    x[1] = b + d;
    x[2] = a - c;
    x[3] = b - d;
  } else {
    odd_butterfly<known_radix>(x, radix, unit);
  }
}

// Splits each part of that length in [begin, end) into `radix` shorter ones.
template <int known_radix, class T>
TENSMITH_FFT_INLINE void split_parts(const Stages<T>& stages, int given_radix, int64_t length,
                                     Lanes<T>* begin, Lanes<T>* end) {
  constexpr int kRoom = known_radix != 0 ? known_radix : kLargestRadix;
  const int radix = known_radix != 0 ? known_radix : given_radix;
  const int64_t shorter = length / radix, parts = stages.length / length;
  const Pair<T>* const roots = stages.roots;
  Pair<T> unit[kRoom];
  for (int t = 0; t < radix; ++t) unit[t] = roots[t * shorter * parts];
  for (Lanes<T>* part = begin; part < end; part += length) {
    Lanes<T> x[kRoom];
    for (int t = 0; t < radix; ++t) x[t] = part[t * shorter];
    butterfly<known_radix>(x, radix, unit);
    for (int t = 0; t < radix; ++t) part[t * shorter] = x[t];
    for (int64_t j = 1; j < shorter; ++j) {
      for (int t = 0; t < radix; ++t) x[t] = part[j + t * shorter];
      butterfly<known_radix>(x, radix, unit);
      part[j] = x[0];
      for (int t = 1; t < radix; ++t) part[j + t * shorter] = x[t] * roots[j * parts * t];
    }
  }
}

// Depth first: a long part is split just before its first cached piece is finished.
template <class T>
TENSMITH_FFT_INLINE void run_stages(const Stages<T>& stages) {
  int64_t piece = stages.length;
  for (int stage = 0; piece > kCachedLength; ++stage) piece /= stages.radices[stage];
  for (int64_t start = 0; start < stages.length; start += piece) {
    int64_t length = stages.length;
    for (int stage = 0; stage < stages.count; length /= stages.radices[stage++]) {
      if (length > piece && start % length != 0) continue;
      Lanes<T>* begin = stages.work + start;
      Lanes<T>* end = begin + (length > piece ? length : piece);
      switch (const int radix = stages.radices[stage]) {
        case 2:
          split_parts<2>(stages, radix, length, begin, end);
          break;
        case 3:
          split_parts<3>(stages, radix, length, begin, end);
          break;
        case 4:
          split_parts<4>(stages, radix, length, begin, end);
          break;
        case 5:
          split_parts<5>(stages, radix, length, begin, end);
          break;
        default:
          split_parts<0>(stages, radix, length, begin, end);
          break;
      }
    }
  }
}

// The three jobs

// The forward transform of up to one vector's worth of sequences. All are read before any is
// written. An inverse transform conjugates on the way in and out.
template <class T>
struct Transform {
  const Stages<T>& stages;
  Sequences<T> source, target;
  int64_t count;
  Pair<T> before, after;  // for `scaled`; `before` only conjugates
  // If there are `lane_roots`, frequency k of sequence s is multiplied by root k * (first + s).
  const Lanes<T>* lane_roots = nullptr;
  Roots roots{};
  int64_t first = 0;

  static constexpr int kTile = kLanes<T> / 2;  // the elements of a row that fill a vector
  using Vector = typename Width<T>::Vector;

  TENSMITH_FFT_INLINE void run() const {
    read();
    run_stages(stages);
    for (int64_t k = 0; lane_roots != nullptr && k < stages.length; ++k) {
      Lanes<T>& z = stages.work[stages.position[k]];
      z = z * (lane_roots[k] * roots.at<T>(k * first));
    }
    write();
  }

  // Lanes beyond the count repeat the last sequence.
  TENSMITH_FFT_INLINE void find_rows(const Sequences<T>& sequences, Pair<T>** rows) const {
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      rows[lane] = sequences.from(lane < count ? lane : count - 1).data;
    }
  }

  TENSMITH_FFT_INLINE void read() const {
    const Sequences<T> from = source;
    const Pair<T> factors = before;
    const int64_t length = stages.length, lanes = count;
    Lanes<T>* const work = stages.work;
    Pair<T>* rows[kLanes<T>];
    find_rows(from, rows);
    int64_t j = 0;
    for (; from.step == 1 && j + kTile <= length; j += kTile) {
      Vector tile[kLanes<T>];
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        __builtin_memcpy(&tile[lane], rows[lane] + j, kVectorBytes);
      }
      transpose(tile, typename Width<T>::All());
#pragma GCC unroll 8
      for (int i = 0; i < kTile; ++i) work[j + i] = {tile[2 * i], tile[2 * i + 1] * factors.im};
    }
    for (; j < length; ++j) {
      work[j] = scaled(load(from.data + j * from.step, from.spacing, lanes), factors);
    }
  }

  TENSMITH_FFT_INLINE void write() const {
    const Sequences<T> to = target;
    const Pair<T> factors = after;
    const int64_t length = stages.length, lanes = count;
    const Lanes<T>* const work = stages.work;
    const int32_t* const position = stages.position;
    Pair<T>* rows[kLanes<T>];
    find_rows(to, rows);
    int64_t k = 0;
    for (; to.step == 1 && k + kTile <= length; k += kTile) {
      Vector tile[kLanes<T>];
#pragma GCC unroll 8
      for (int i = 0; i < kTile; ++i) {
        const Lanes<T> z = scaled(work[position[k + i]], factors);
        tile[2 * i] = z.re;
        tile[2 * i + 1] = z.im;
      }
      transpose(tile, typename Width<T>::All());
      // Backwards, so that the last sequence overwrites its repeats.
#pragma GCC unroll 8
      for (int lane = kLanes<T> - 1; lane >= 0; --lane) {
        __builtin_memcpy(rows[lane] + k, &tile[lane], kVectorBytes);
      }
    }
    for (; k < length; ++k) {
      store(to.data + k * to.step, to.spacing, lanes, scaled(work[position[k]], factors));
    }
  }
};

// The elementwise product of one sequence and a table.
template <class T>
struct Product {
  Sequences<T> source, target;
  const Pair<T>* table;
  int64_t length;
  Pair<T> before, after;

  TENSMITH_FFT_INLINE void run() const {
    const Product job = *this;  // which no store can change
    int64_t j = 0;
    for (; job.source.step == 1 && job.target.step == 1 && j + kLanes<T> <= job.length;
         j += kLanes<T>) {
      job.multiply(j, 1, 1, kLanes<T>);
    }
    for (; j < length; j += kLanes<T>) {
      multiply(j, source.step, target.step, length - j < kLanes<T> ? length - j : kLanes<T>);
    }
  }

  TENSMITH_FFT_INLINE void multiply(int64_t j, int64_t source_step, int64_t target_step,
                                    int64_t count) const {
    const Lanes<T> z = scaled(load(source.data + j * source_step, source_step, count), before);
    store(target.data + j * target_step, target_step, count,
          scaled(z * load(table + j, 1, count), after));
  }
};

// Between the spectrum of a real sequence and that of its `half` pairs, for the frequencies from 1
// to half - 1. The source may be the target.
template <class T>
struct Untangling {
  const Pair<T>* source;
  Pair<T>* target;
  const Lanes<T>* turns;  // from frequency 1 on
  int64_t half;
  T scale;

  TENSMITH_FFT_INLINE void run() const {
    const Untangling job = *this;
    for (int64_t k = 1; 2 * k <= job.half; k += kLanes<T>) {
      // A whole vector may reach past the middle, but not to what is already written.
      const int64_t count = 2 * k + kLanes<T> - 1 <= job.half ? kLanes<T> : job.half / 2 - k + 1;
      const Lanes<T> front = load(job.source + k, 1, count);
      const Lanes<T> back = conjugate(load(job.source + job.half - k, -1, count));
      const Lanes<T> even = front + back, odd = (front - back) * job.turns[(k - 1) / kLanes<T>];
      store(job.target + k, 1, count, scaled(even + odd, Pair<T>{job.scale, job.scale}));
      store(job.target + job.half - k, -1, count,
            scaled(even - odd, Pair<T>{job.scale, -job.scale}));
    }
  }
};

}  // namespace tensmith::runtime::fft
