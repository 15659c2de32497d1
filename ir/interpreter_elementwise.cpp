// The interpreter's numbers, its sources, and its elementwise primitives.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "ir/element.h"
#include "ir/error.h"
#include "ir/interpreter_cases.h"

namespace tensmith::interpreter {
namespace {

// The alternative of Element that holds such a number.
template <class Number>
using Held = std::conditional_t<std::is_floating_point_v<Number>, double, int64_t>;

// The type whose elements are such numbers, bit for bit.
template <class Number>
constexpr DType kOwnType = std::is_floating_point_v<Number> ? DType::f64 : DType::i64;

float single_at(const std::byte* bytes, size_t position) {
  float single = 0;
  std::memcpy(&single, bytes + (position * sizeof single), sizeof single);
  return single;
}

bool less(DType /*dtype*/, double a, double b) { return a < b; }

bool less(DType dtype, Bits a, Bits b) {
  return is_signed(dtype) ? static_cast<int64_t>(a) < static_cast<int64_t>(b) : a < b;
}

double compute(Prim prim, DType /*dtype*/, double a, double b) {
  return interpreter::compute(prim, a, b);
}

// Works on magnitudes, so that the least integer divided by -1 wraps.
Bits truncating_div(DType dtype, Bits a, Bits b) {
  if (b == 0) return 0;
  bool a_negative = less(dtype, a, Bits{0});
  bool b_negative = less(dtype, b, Bits{0});
  Bits quotient = (a_negative ? -a : a) / (b_negative ? -b : b);
  return a_negative == b_negative ? quotient : -quotient;
}

Bits shifted(Prim prim, DType dtype, Bits a, Bits amount) {
  const bool negative = prim == Prim::shift_right && less(dtype, a, Bits{0});
  if (amount >= static_cast<Bits>(bit_width(dtype))) return negative ? ~Bits{0} : 0;
  if (prim == Prim::shift_left) return a << amount;
  return negative ? ~(~a >> amount) : a >> amount;
}

Bits compute(Prim prim, DType dtype, Bits a, Bits b) {
  // clang-format off
  switch (prim) {
    case Prim::neg: return -a;
    case Prim::abs: return less(dtype, a, Bits{0}) ? -a : a;
    case Prim::bitwise_not: return dtype == DType::boolean ? a ^ 1 : ~a;
    case Prim::add: return a + b;
    case Prim::sub: return a - b;
    case Prim::mul: return a * b;
    case Prim::div: return truncating_div(dtype, a, b);
    case Prim::fmod: return b == 0 ? 0 : a - (truncating_div(dtype, a, b) * b);
    case Prim::bitwise_and: return a & b;
    case Prim::bitwise_or: return a | b;
    case Prim::bitwise_xor: return a ^ b;
    case Prim::shift_left:
    case Prim::shift_right: return shifted(prim, dtype, a, b);
    default: bug("the interpreter has no integer ", name_of(prim));
  }
  // clang-format on
}

// Float32 is the common type, and is read and written in place for speed.
template <class Function>
TensorData map_singles(const Call& call, Function function) {
  TensorData result = TensorData::zeros(call.dtype, call.sizes);
  auto* results = reinterpret_cast<float*>(writable_bytes(result));
  const std::byte* first = call.operands.front().bytes.get();
  const std::byte* last = call.operands.back().bytes.get();
  const int64_t count = result.element_count();
  for (int64_t i = 0; i < count; ++i) {
    results[i] = static_cast<float>(function(single_at(first, i), single_at(last, i)));
  }
  return result;
}

template <class Number>
TensorData run_arithmetic(const Call& call) {
  Prim prim = call.node.prim;
  DType dtype = call.operands[0].dtype;
  auto each = [&](auto function) {
    constexpr bool kGivesFloats = std::is_same_v<decltype(function(Number(), Number())), double>;
    if constexpr (kGivesFloats) {
      if (dtype == DType::f32) return map_singles(call, function);
    }
    std::vector<Number> first = numbers_of<Number>(call.operands.front());
    std::vector<Number> last = numbers_of<Number>(call.operands.back());
    std::vector<std::conditional_t<kGivesFloats, double, Bits>> results(first.size());
    std::ranges::transform(first, last, results.begin(), function);
    return tensor_of(call.dtype, call.sizes, results);
  };
  switch (prim) {
    case Prim::eq:
      return each([](Number a, Number b) { return a == b; });
    case Prim::ne:
      return each([](Number a, Number b) { return a != b; });
    case Prim::lt:
      return each([&](Number a, Number b) { return less(dtype, a, b); });
    case Prim::le:
      return each([&](Number a, Number b) { return a == b || less(dtype, a, b); });
    case Prim::maximum:
    case Prim::minimum:
      return each([&](Number a, Number b) { return extreme(prim == Prim::maximum, dtype, a, b); });
    default:
      return each([&](Number a, Number b) { return compute(prim, dtype, a, b); });
  }
}

TensorData run_convert(const Call& call) {
  const TensorData& x = call.operands[0];
  std::vector<Element> elements(x.element_count());
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    elements[i] = convert_element(x.at(i), x.dtype, call.dtype);
  }
  return TensorData::of(call.dtype, call.sizes, elements);
}

TensorData run_where(const Call& call) {
  TensorData result = TensorData::zeros(call.dtype, call.sizes);
  size_t width = bit_width(call.dtype) / 8;
  size_t offset = 0;
  for (Bits condition : numbers_of<Bits>(call.operands[0])) {
    const TensorData& chosen = call.operands[condition != 0 ? 1 : 2];
    std::memcpy(writable_bytes(result) + offset, chosen.bytes.get() + offset, width);
    offset += width;
  }
  return result;
}

}  // namespace

template <class Number>
std::vector<Number> numbers_of(const TensorData& tensor) {
  std::vector<Number> numbers(tensor.element_count());
  const std::byte* bytes = tensor.bytes.get();
  if (tensor.dtype == DType::f32) {
    for (size_t i = 0; i < numbers.size(); ++i)
      numbers[i] = static_cast<Number>(single_at(bytes, i));
  } else if (tensor.dtype == kOwnType<Number>) {
    std::copy_n(bytes, tensor.byte_size(), reinterpret_cast<std::byte*>(numbers.data()));
  } else {
    for (int64_t i = 0; i < std::ssize(numbers); ++i) {
      numbers[i] = std::get<Held<Number>>(tensor.at(i));
    }
  }
  return numbers;
}

template <class Number>
TensorData tensor_of(DType dtype, const Ints& sizes, const std::vector<Number>& numbers) {
  if (dtype == DType::f32) {
    TensorData result = TensorData::zeros(dtype, sizes);
    std::ranges::transform(numbers, reinterpret_cast<float*>(writable_bytes(result)),
                           [](Number number) { return static_cast<float>(number); });
    return result;
  }
  if (dtype == kOwnType<Number>) {
    TensorData result = TensorData::zeros(dtype, sizes);
    std::ranges::copy(numbers, reinterpret_cast<Number*>(writable_bytes(result)));
    return result;
  }
  std::vector<Element> elements(numbers.size());
  std::ranges::transform(numbers, elements.begin(), [&](Number number) {
    return convert_element(static_cast<Held<Number>>(number), dtype);
  });
  return TensorData::of(dtype, sizes, elements);
}

template std::vector<double> numbers_of(const TensorData&);
template std::vector<Bits> numbers_of(const TensorData&);
template TensorData tensor_of(DType, const Ints&, const std::vector<double>&);
template TensorData tensor_of(DType, const Ints&, const std::vector<Bits>&);

std::byte* writable_bytes(TensorData& tensor) { return const_cast<std::byte*>(tensor.bytes.get()); }

double compute(Prim prim, double a, double b) {
  // clang-format off
  switch (prim) {
    case Prim::neg: return -a;
    case Prim::abs: return std::abs(a);
    case Prim::floor: return std::floor(a);
    case Prim::ceil: return std::ceil(a);
    case Prim::round: return std::nearbyint(a);
    case Prim::trunc: return std::trunc(a);
    case Prim::sqrt: return std::sqrt(a);
    case Prim::exp: return std::exp(a);
    case Prim::expm1: return std::expm1(a);
    case Prim::log: return std::log(a);
    case Prim::log1p: return std::log1p(a);
    case Prim::sin: return std::sin(a);
    case Prim::cos: return std::cos(a);
    case Prim::tanh: return std::tanh(a);
    case Prim::erf: return std::erf(a);
    case Prim::add: return a + b;
    case Prim::sub: return a - b;
    case Prim::mul: return a * b;
    case Prim::div: return a / b;
    case Prim::fmod: return std::fmod(a, b);
    case Prim::pow: return std::pow(a, b);
    default: bug("the interpreter has no floating-point ", name_of(prim));
  }
  // clang-format on
}

double extreme(bool largest, DType /*dtype*/, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return std::numeric_limits<double>::quiet_NaN();
  bool a_is_less = a == b ? std::signbit(a) : a < b;
  return a_is_less == largest ? b : a;
}

Bits extreme(bool largest, DType dtype, Bits a, Bits b) {
  return less(dtype, a, b) == largest ? b : a;
}

TensorData run_source(const Call& call) {
  const Attributes& attributes = call.node.attributes;
  switch (call.node.prim) {
    case Prim::constant:
      return TensorData::of(call.dtype, {}, std::vector{attributes.element("value")});
    case Prim::literal:
    case Prim::parameter:  // which keeps its own type of data when its node's is lowered
      return {call.dtype, call.sizes, attributes.data("data").bytes};
    case Prim::sizes: {
      Ints values = evaluate_all(attributes.exprs("values"), call.value_of);
      return tensor_of(call.dtype, call.sizes, std::vector<Bits>(values.begin(), values.end()));
    }
    case Prim::random_state:  // as in a new instance
      return TensorData::zeros(call.dtype, call.sizes);
    case Prim::iota: {
      TensorData result = TensorData::zeros(call.dtype, call.sizes);
      auto* first = reinterpret_cast<int64_t*>(writable_bytes(result));
      std::iota(first, first + call.sizes[0], int64_t{0});
      return result;
    }
    default:
      bug("the interpreter has no case for ", name_of(call.node.prim));
  }
}

TensorData run_elementwise(const Call& call) {
  if (call.node.prim == Prim::convert) return run_convert(call);
  if (call.node.prim == Prim::bitcast) return {call.dtype, call.sizes, call.operands[0].bytes};
  if (call.node.prim == Prim::where) return run_where(call);
  return is_float(call.operands[0].dtype) ? run_arithmetic<double>(call)
                                          : run_arithmetic<Bits>(call);
}

}  // namespace tensmith::interpreter
