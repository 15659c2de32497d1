// The types of the operators' arguments. They convert from what Python would accept, and from
// nothing else: in `var(x, 1)`, the 1 is an axis and cannot be taken for a flag.
#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tensmith {

class Expr;

namespace detail {
struct Access;

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;
}  // namespace detail

// An integer that may be known only at run time, as the size of a dynamic dimension is.
class SymInt {
 public:
  template <detail::Integer T>
  SymInt(T value) : value_(static_cast<int64_t>(value)) {}

  // As in Python, division rounds down and the remainder has the divisor's sign.
  friend SymInt operator+(const SymInt& a, const SymInt& b);
  friend SymInt operator-(const SymInt& a, const SymInt& b);
  friend SymInt operator*(const SymInt& a, const SymInt& b);
  friend SymInt operator/(const SymInt& a, const SymInt& b);
  friend SymInt operator%(const SymInt& a, const SymInt& b);

 private:
  friend struct detail::Access;
  int64_t value_;
  std::shared_ptr<const Expr> symbolic_;
};

// A boolean, an integer, a float or a complex number. Beside a tensor of the same kind it takes the
// tensor's type.
class Scalar {
 public:
  template <detail::Integer T>
  Scalar(T value) : integer_(value) {}
  template <std::floating_point T>
  Scalar(T value) : kind_(Kind::real), real_(static_cast<double>(value)) {}
  template <std::same_as<bool> T>
  Scalar(T value) : kind_(Kind::flag), real_(value ? 1 : 0) {}
  template <std::floating_point T>
  Scalar(std::complex<T> value)
      : kind_(Kind::pair), real_(value.real()), imaginary_(value.imag()) {}
  Scalar(const SymInt& value) : integer_(value) {}

 private:
  friend struct detail::Access;
  enum class Kind : uint8_t { integer, real, flag, pair };
  Kind kind_ = Kind::integer;
  SymInt integer_ = 0;
  double real_ = 0;
  double imaginary_ = 0;
};

// A number, or `{}` or `std::nullopt` for None.
struct OptionalScalar {
  OptionalScalar() = default;
  OptionalScalar(std::nullopt_t /*none*/) {}
  template <std::convertible_to<Scalar> T>
    requires(!std::same_as<T, bool>)
  OptionalScalar(const T& number) : value(number) {}

  std::optional<Scalar> value;
};

// `true` or `false`.
struct Flag {
  template <std::same_as<bool> T>
  Flag(T flag) : value(flag) {}

  bool value;
};

// A string, which is not copied.
struct Text {
  template <std::convertible_to<std::string_view> T>
  Text(const T& text) : value(text) {}

  std::string_view value;
};

// Integers in braces or in a vector.
struct IntList {
  IntList() = default;
  IntList(std::initializer_list<SymInt> list) : values(list) {}
  template <std::convertible_to<SymInt> T>
  IntList(const std::vector<T>& list) : values(list.begin(), list.end()) {}

  std::vector<SymInt> values;
};

// A list, or one integer for all of its places.
struct IntOrList : IntList {
  using IntList::IntList;
  template <std::convertible_to<SymInt> T>
  IntOrList(const T& value) : IntList{value} {}
};

// A list, one integer, or `{}` or `std::nullopt` for None.
struct OptionalIntList : IntOrList {
  using IntOrList::IntOrList;
  OptionalIntList() : is_none(true) {}
  OptionalIntList(std::nullopt_t /*none*/) : is_none(true) {}

  bool is_none = false;
};

}  // namespace tensmith
