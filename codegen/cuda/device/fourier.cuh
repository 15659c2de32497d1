// Complex numbers and the discrete Fourier transform.

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;

  __device__ Complex conjugate() const { return {re, -im}; }
  __device__ Complex scaled(T factor) const { return {re * factor, im * factor}; }
  __device__ Complex operator*(Complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
  __device__ Complex times_plus(Complex z, Complex addend) const {
    return {fma(re, z.re, fma(-im, z.im, addend.re)), fma(re, z.im, fma(im, z.re, addend.im))};
  }
};

// exp(-2 pi i power / order). An angle of at most half a turn has the least rounding error.
template <class T, class Index>
__device__ Complex<T> root_of_unity(Index power, Index order) {
  const T half_turns = 2 * (2 * power > order ? T(order - power) : -T(power)) / T(order);
  Complex<T> root;
  if constexpr (sizeof(T) == 4) {
    sincospif(half_turns, &root.im, &root.re);
  } else {
    sincospi(half_turns, &root.im, &root.re);
  }
  return root;
}

// One pass of Stockham's algorithm, which joins transforms of `done` points into longer ones.
template <class T, class Index>
struct FourierPass {
  Index size;
  u64 radices;  // of this pass and the later ones, four bits each, from the lowest
  Index done = 1;

  __device__ Index radix() const { return minimum<Index>(radices & 15, size / done); }
  __device__ bool is_last() const { return done * radix() == size; }
  __device__ void advance() {
    done *= radix();
    radices >>= 4;
  }

  template <class Read>
  __device__ Complex<T> result(Index at, Read read) const {
    const Index joined = done * radix(), stride = size / radix();
    const Complex<T> root = root_of_unity<T>(at % joined, joined);
    const Index first = at / joined * done + at % done;
    Index from = first + size - stride;
    Complex<T> sum = read(from);
#pragma unroll 1
    while (from != first) sum = sum.times_plus(root, read(from -= stride));
    return sum;
  }
};

// A block transforms `together` rows. `Rows` has `read(row, at)` and `write(row, at, value)`.
template <class T, class Rows>
__device__ void transform_in_block(const Rows& data, i64 rows, u32 size, u64 radices,
                                   u32 together) {
  const i64 first_row = i64(blockIdx.x) * together;
  const u32 count = minimum<i64>(together, rows - first_row) * size;
  Complex<T>* values = reinterpret_cast<Complex<T>*>(shared);
#pragma unroll 1
  for (u32 i = threadIdx.x; i < count; i += blockDim.x) {
    values[i] = data.read(first_row + i / size, i % size);
  }
  u32 from = 0;
#pragma unroll 1
  for (FourierPass<T, u32> pass{size, radices}; pass.done < size; pass.advance()) {
    __syncthreads();
#pragma unroll 1
    for (u32 i = threadIdx.x; i < count; i += blockDim.x) {
      const Complex<T>* row = values + from + i / size * size;
      values[count - from + i] = pass.result(i % size, [&](u32 at) { return row[at]; });
    }
    from = count - from;
  }
#pragma unroll 1
  for (u32 i = threadIdx.x; i < count; i += blockDim.x) {
    data.write(first_row + i / size, i % size, values[from + i]);
  }
}

// A thread makes one point of the pass `turn`. `spare` has room for the rows twice.
template <class T, class Index, class Rows>
__device__ void transform_in_turns(const Rows& data, i64 rows, Index size, u64 radices, int turn,
                                   Complex<T>* spare) {
  const u64 point = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (point >= rows * size) return;
  const i64 row = point / size;
  const Index place = point % size;
  FourierPass<T, Index> pass{size, radices};
#pragma unroll 1
  for (int earlier = 0; earlier < turn; ++earlier) pass.advance();
  const Complex<T>* from = spare + ((turn + 1) % 2 * rows + row) * size;
  const Complex<T> value = pass.result(
      place, [&](Index at) { return turn == 0 ? data.read(row, at) : Complex<T>(from[at]); });
  if (pass.is_last()) return data.write(row, place, value);
  spare[turn % 2 * rows * size + point] = value;
}

// The operand and the result of the routine, as rows for a forward, complex transform.
template <class T, bool kIsReal, bool kIsInverse>
struct FourierRows {
  using Real = T;
  const T* from;
  T* to;
  i64 length, inner;
  int normalization;  // the power of sqrt(length) to divide by

  __device__ i64 place(i64 row, i64 at) const {
    return (row / inner * length + at) * inner + row % inner;
  }
  __device__ bool is_own_mirror(i64 at) const { return at == 0 || 2 * at == length; }

  __device__ Complex<T> read(i64 row, i64 at) const {
    const Complex<T>* pairs = reinterpret_cast<const Complex<T>*>(from);
    if (!kIsReal) return kIsInverse ? pairs[place(row, at)].conjugate() : pairs[place(row, at)];
    if (!kIsInverse) return {from[row * length + at], 0};
    const Complex<T> z = pairs[row * (length / 2 + 1) + minimum(at, length - at)];
    return {z.re, is_own_mirror(at) ? 0 : 2 * at < length ? -z.im : z.im};
  }

  __device__ void write(i64 row, i64 at, Complex<T> z) const {
    Complex<T>* pairs = reinterpret_cast<Complex<T>*>(to);
    if (normalization > 0) z = z.scaled(1 / (normalization == 1 ? sqrt(T(length)) : T(length)));
    if (!kIsReal) {
      pairs[place(row, at)] = kIsInverse ? z.conjugate() : z;
    } else if (kIsInverse) {
      to[row * length + at] = z.re;
    } else if (2 * at <= length) {
      pairs[row * (length / 2 + 1) + at] = {z.re, is_own_mirror(at) ? 0 : z.im};
    }
  }
};

// Bluestein's algorithm makes any length a convolution with a chirp, of the length `size`. The
// first transform gives the spectra of the rows and, after them, of the chirp. The second gives the
// result.
template <class Rows, bool kIsFirst>
struct ChirpedRows {
  using T = typename Rows::Real;
  Rows data;
  i64 rows, size;
  Complex<T>* spectra;

  __device__ Complex<T> chirp(u64 at) const {
    return root_of_unity<T, u64>(at * at % u64(2 * data.length), 2 * data.length);
  }

  __device__ Complex<T> read(i64 row, i64 at) const {
    if (!kIsFirst) return (spectra[row * size + at] * spectra[rows * size + at]).conjugate();
    if (row == rows) at = minimum(at, size - at);
    if (at >= data.length) return {0, 0};
    const Complex<T> factor = chirp(at);
    return row == rows ? factor.conjugate() : data.read(row, at) * factor;
  }

  __device__ void write(i64 row, i64 at, Complex<T> z) const {
    if (kIsFirst) {
      spectra[row * size + at] = z;
    } else if (at < data.length) {
      data.write(row, at, z.conjugate().scaled(1 / T(size)) * chirp(at));
    }
  }
};
