// Scalar types and operations, as the primitives define them. Types carry their dtypes' names.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

// The 16-bit floats are for storage. They convert to and from f32, rounding to nearest even.
struct f16 {
  u16 bits;
  f16() = default;
  __device__ explicit f16(f32 x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  __device__ explicit operator f32() const {
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};
struct bf16 {
  u16 bits;
  bf16() = default;
  // The conversion of a pair runs on a faster unit than that of one value.
  __device__ explicit bf16(f32 x) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(x));
    bits = pair >> 16;
  }
  __device__ explicit operator f32() const { return __uint_as_float(u32(bits) << 16); }
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <class To, class From>
__device__ To bit_cast(From x) {
  To result;
  memcpy(&result, &x, sizeof x);
  return result;
}

// Indices
__device__ inline i64 floor_div(i64 a, i64 b) {
  if (b == 0) return 0;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
__device__ inline i64 floor_mod(i64 a, i64 b) { return b == 0 ? 0 : a - floor_div(a, b) * b; }

// For operands that are not negative.
template <class T>
__device__ T natural_div(T a, T b) {
  return b == 0 ? 0 : a / b;
}
template <class T>
__device__ T natural_mod(T a, T b) {
  return b == 0 ? 0 : a % b;
}

__device__ inline i64 lookup(i64 index, i64 limit, bool counts, u64 number, i64* fault) {
  if (index >= 0 && index < limit) return index;
  if (counts && atomicCAS(reinterpret_cast<u64*>(fault), 0ULL, number + 1) == 0) {
    fault[1] = index;
    fault[2] = limit;
  }
  return 0;
}

// Integers wrap around, and division never traps.
template <class T>
__device__ T wrapping_abs(T a) {
  return T(-1) < T(0) && i64(a) < 0 ? T(-u64(a)) : a;
}
template <class T>
__device__ T safe_div(T a, T b) {
  if (b == 0) return 0;
  return T(-1) < T(0) && b == T(-1) ? T(-u64(a)) : T(a / b);
}
template <class T>
__device__ T safe_rem(T a, T b) {
  return b == 0 ? T(0) : T(u64(a) - u64(safe_div(a, b)) * u64(b));
}
template <class T>
__device__ T shift_left(T a, T b) {
  return u64(b) < 8 * sizeof(T) ? T(u64(a) << b) : T(0);
}
template <class T>
__device__ T shift_right(T a, T b) {
  if (u64(b) < 8 * sizeof(T)) return T(a >> b);
  return T(-1) < T(0) && i64(a) < 0 ? T(-1) : T(0);
}

__device__ inline i64 saturate_to_i64(f32 x) { return x != x ? 0 : __float2ll_rz(x); }
__device__ inline i64 saturate_to_i64(f64 x) { return x != x ? 0 : __double2ll_rz(x); }

// NaN if either operand is.
template <class T>
__device__ T maximum(T a, T b) {
  return a < b ? b : a;
}
template <class T>
__device__ T minimum(T a, T b) {
  return b < a ? b : a;
}
__device__ inline f32 maximum(f32 a, f32 b) {
  f32 result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
__device__ inline f32 minimum(f32 a, f32 b) {
  f32 result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
__device__ inline f64 maximum(f64 a, f64 b) { return a != a || b != b ? a + b : fmax(a, b); }
__device__ inline f64 minimum(f64 a, f64 b) { return a != a || b != b ? a + b : fmin(a, b); }

// Neighbouring elements that move as one access.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T at[kCount];
};
template <int kBytes>
struct Bits;
template <>
struct Bits<2> {
  using Type = u16;
};
template <>
struct Bits<4> {
  using Type = u32;
};
template <>
struct Bits<8> {
  using Type = uint2;
};
template <>
struct Bits<16> {
  using Type = uint4;
};

template <int kCount, class T>
__device__ Pack<T, kCount> load_pack(const T* from) {
  using Type = typename Bits<sizeof(T) * kCount>::Type;
  const Type whole = *reinterpret_cast<const Type*>(from);
  if constexpr (is_same<T, bf16>) {
    // Shifts of whole words merge with those that widen the elements.
    const auto words = bit_cast<Pack<u32, kCount / 2>>(whole);
    Pack<T, kCount> pack;
#pragma unroll
    for (int i = 0; i < kCount; ++i) pack.at[i].bits = words.at[i / 2] >> (i % 2 * 16);
    return pack;
  } else {
    return bit_cast<Pack<T, kCount>>(whole);
  }
}
template <int kCount, class T>
__device__ void store_pack(T* to, Pack<T, kCount> pack) {
  using Type = typename Bits<sizeof(T) * kCount>::Type;
  *reinterpret_cast<Type*>(to) = bit_cast<Type>(pack);
}

// The dynamic shared memory of a block.
extern __shared__ __align__(128) char shared[];
