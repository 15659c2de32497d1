#include "ir/type.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>

#include "ir/error.h"

namespace tensmith {
namespace {

enum class Family : uint8_t {
  boolean,
  unsigned_integer,
  signed_integer,
  floating,
  complex,
  narrow
};

struct DTypeRow {
  std::string_view name;
  int bits;
  Family family;
};

// In the order of DType.
constexpr auto dtype_rows = std::to_array<DTypeRow>({
    {"bool", 8, Family::boolean},
    {"u8", 8, Family::unsigned_integer},
    {"u16", 16, Family::unsigned_integer},
    {"u32", 32, Family::unsigned_integer},
    {"u64", 64, Family::unsigned_integer},
    {"i8", 8, Family::signed_integer},
    {"i16", 16, Family::signed_integer},
    {"i32", 32, Family::signed_integer},
    {"i64", 64, Family::signed_integer},
    {"f16", 16, Family::floating},
    {"bf16", 16, Family::floating},
    {"f32", 32, Family::floating},
    {"f64", 64, Family::floating},
    {"c64", 64, Family::complex},
    {"c128", 128, Family::complex},
    {"f8e4m3fn", 8, Family::narrow},
    {"f8e4m3fnuz", 8, Family::narrow},
    {"f8e5m2", 8, Family::narrow},
    {"f8e5m2fnuz", 8, Family::narrow},
    {"f8e8m0", 8, Family::narrow},
    {"f4e2m1", 8, Family::narrow},
    {"u4", 8, Family::narrow},
    {"i4", 8, Family::narrow},
    {"u2", 8, Family::narrow},
    {"i2", 8, Family::narrow},
});

const DTypeRow& row(DType dtype) { return dtype_rows.at(static_cast<size_t>(dtype)); }

}  // namespace

int bit_width(DType dtype) { return row(dtype).bits; }
bool is_float(DType dtype) { return row(dtype).family == Family::floating; }
bool is_complex(DType dtype) { return row(dtype).family == Family::complex; }
bool is_inexact(DType dtype) { return is_float(dtype) || is_complex(dtype); }
bool is_narrow(DType dtype) { return row(dtype).family == Family::narrow; }
bool is_integer(DType dtype) {
  return !is_inexact(dtype) && !is_narrow(dtype) && dtype != DType::boolean;
}
bool is_signed(DType dtype) {
  return is_inexact(dtype) || row(dtype).family == Family::signed_integer;
}

DType compute_type(DType dtype) {
  return is_float(dtype) && bit_width(dtype) < 32 ? DType::f32 : dtype;
}

DType real_type(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::c64 ? DType::f32 : DType::f64;
}

DType complex_type(DType dtype) {
  return real_type(dtype) == DType::f64 ? DType::c128 : DType::c64;
}

std::string to_string(DType dtype) { return std::string(row(dtype).name); }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(dtype_rows, name, &DTypeRow::name);
  if (found == dtype_rows.end()) return std::nullopt;
  return static_cast<DType>(found - dtype_rows.begin());
}

bool Type::is_static() const { return std::ranges::all_of(shape, &Expr::is_constant); }

Exprs row_major_strides(const Shape& shape) {
  Exprs strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

Ints to_ints(const Exprs& exprs) {
  Ints ints;
  ints.reserve(exprs.size());
  for (const Expr& expr : exprs) ints.push_back(expr.constant());
  return ints;
}

Exprs to_exprs(const Ints& ints) { return {ints.begin(), ints.end()}; }

std::string to_string(const Shape& shape) {
  auto print = [](std::string* text, const Expr& size) { *text += to_string(size); };
  return concat("[", absl::StrJoin(shape, ", ", print), "]");
}

std::string to_string(const Type& type) { return to_string(type.dtype) + to_string(type.shape); }

}  // namespace tensmith
