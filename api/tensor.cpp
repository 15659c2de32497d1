#include "tensmith/tensor.h"

#include <absl/strings/str_format.h>

#include <cstring>
#include <ostream>

#include "api/dispatch.h"
#include "api/executable.h"
#include "ir/builder.h"
#include "ir/element.h"
#include "ir/error.h"
#include "ir/pairs.h"
#include "ops/promotion.h"
#include "ops/shapes.h"
#include "runtime/memory.h"
#include "tensmith/operators.h"

namespace tensmith {
namespace {

using api::Trace;
using detail::Access;
using detail::TensorState;

// Aligned as the kernels like it.
TensorData allocate(DType dtype, const Ints& sizes) {
  TensorData data{.dtype = dtype, .sizes = sizes};
  const int64_t bytes = data.byte_size();
  auto* block = static_cast<std::byte*>(runtime::allocate(bytes));
  if (block == nullptr) fail("not enough memory for a tensor of type ", to_string(data.type()));
  data.bytes = {block, [bytes](std::byte* start) { runtime::release(start, bytes); }};
  return data;
}

// Null if the tensor's value is known only when its function runs.
const TensorData* known_data(const Tensor& tensor) {
  const TensorState& state = Access::state(tensor);
  Trace* trace = Trace::current();
  if (state.scope != nullptr || (trace != nullptr && !trace->watch(tensor))) return nullptr;
  return &state.data;
}

const TensorData& readable_data(const Tensor& tensor) {
  if (const TensorData* data = known_data(tensor)) return *data;
  // For a tensor that has escaped, this fails with the better message.
  const Type type =
      Trace::current() ? Trace::current()->read(tensor).type() : Trace().read(tensor).type();
  fail("cannot read or branch on a traced tensor ", to_string(type),
       ", which has no value until the compiled function runs; branch with tensmith::cond, loop "
       "with tensmith::while_loop, or return the tensor and read the result");
}

int64_t static_size(const Expr& size) {
  if (size.is_constant()) return size.constant();
  fail("the size ", to_string(size),
       " is dynamic, so it has no value while the function is traced; use sym_size or sym_sizes");
}

// The operator also takes a scalar for its first tensor, which no schema says.
Tensor divide_scalar(const Scalar& dividend, const Tensor& divisor) {
  return api::call("aten.div.Tensor", {&dividend, &divisor});
}

Tensor& update(Tensor& tensor, const Tensor& result) {
  const DType from = result.dtype();
  const DType to = tensor.dtype();
  if ((is_inexact(from) && !is_inexact(to)) || (is_complex(from) && !is_complex(to)) ||
      (from != to && to == DType::boolean)) {
    fail("a result of type ", to_string(from), " cannot be stored in a tensor of type ",
         to_string(to));
  }
  return tensor.assign(result);
}

void print_element(std::string& text, const TensorData& data, int64_t position) {
  if (is_complex(data.dtype)) {
    const TensorData pairs = as_pairs(data);
    absl::StrAppendFormat(&text, "%g%+gi", std::get<double>(pairs.at(2 * position)),
                          std::get<double>(pairs.at(2 * position + 1)));
    return;
  }
  const Element element = data.at(position);
  if (is_float(data.dtype)) {
    absl::StrAppendFormat(&text, "%g", std::get<double>(element));
  } else if (data.dtype == DType::boolean) {
    text += std::get<int64_t>(element) != 0 ? "true" : "false";
  } else if (is_signed(data.dtype)) {
    text += std::to_string(std::get<int64_t>(element));
  } else {
    text += std::to_string(static_cast<uint64_t>(std::get<int64_t>(element)));
  }
}

// `outer` is the row-major position of the block among those of its rank.
void print_block(std::string& text, const TensorData& data, size_t axis, int64_t outer) {
  constexpr int64_t kMostElements = 1000;
  constexpr int64_t kEdgeItems = 3;
  if (axis == data.sizes.size()) {
    print_element(text, data, outer);
    return;
  }
  const int64_t size = data.sizes[axis];
  const bool is_cut = data.element_count() > kMostElements && size > 2 * kEdgeItems;
  const std::string comma =
      axis + 1 == data.sizes.size() ? ", " : ",\n" + std::string(axis + 1, ' ');
  text += '[';
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0) text += comma;
    if (is_cut && i == kEdgeItems) {
      text += "..." + comma;
      i = size - kEdgeItems;
    }
    print_block(text, data, axis + 1, (outer * size) + i);
  }
  text += ']';
}

}  // namespace

TensorState& Access::state(const Tensor& tensor) {
  if (!tensor.defined()) fail("a tensor is used before it was given a value");
  return *tensor.state_;
}

Tensor Access::concrete(TensorData data) {
  Tensor tensor;
  tensor.state_ = std::make_shared<TensorState>();
  tensor.state_->data = std::move(data);
  return tensor;
}

Tensor Access::traced(Value value, std::shared_ptr<const api::Scope> scope) {
  Tensor tensor;
  tensor.state_ = std::make_shared<TensorState>();
  tensor.state_->scope = std::move(scope);
  tensor.state_->value = value;
  tensor.state_->traced_type = value.type();
  return tensor;
}

Expr Access::expr(const SymInt& size) { return size.symbolic_ ? *size.symbolic_ : size.value_; }

SymInt Access::sym_int(const Expr& size) {
  if (size.is_constant()) return size.constant();
  SymInt result = 0;
  result.symbolic_ = std::make_shared<const Expr>(size);
  return result;
}

ops::Argument Access::argument(const Scalar& scalar) {
  if (scalar.kind_ == Scalar::Kind::integer) return {expr(scalar.integer_)};
  if (scalar.kind_ == Scalar::Kind::flag) return {scalar.real_ != 0};
  if (scalar.kind_ == Scalar::Kind::pair) return {std::complex(scalar.real_, scalar.imaginary_)};
  return {scalar.real_};
}

SymInt operator+(const SymInt& a, const SymInt& b) {
  return Access::sym_int(Access::expr(a) + Access::expr(b));
}

SymInt operator-(const SymInt& a, const SymInt& b) {
  return Access::sym_int(Access::expr(a) - Access::expr(b));
}

SymInt operator*(const SymInt& a, const SymInt& b) {
  return Access::sym_int(Access::expr(a) * Access::expr(b));
}

SymInt operator/(const SymInt& a, const SymInt& b) {
  if (Access::expr(b) == 0) fail("a size is divided by zero");
  return Access::sym_int(floor_div(Access::expr(a), Access::expr(b)));
}

SymInt operator%(const SymInt& a, const SymInt& b) {
  if (Access::expr(b) == 0) fail("a size is divided by zero");
  return Access::sym_int(mod(Access::expr(a), Access::expr(b)));
}

bool Tensor::is_traced() const { return defined() && state_->scope != nullptr; }

DType Tensor::dtype() const { return Access::state(*this).type().dtype; }

int64_t Tensor::dim() const { return Access::state(*this).type().rank(); }

int64_t Tensor::size(int64_t axis) const { return static_size(Access::expr(sym_size(axis))); }

std::vector<int64_t> Tensor::sizes() const {
  Ints sizes;
  for (const Expr& size : Access::state(*this).type().shape) sizes.push_back(static_size(size));
  return sizes;
}

int64_t Tensor::numel() const { return static_size(Access::state(*this).type().element_count()); }

SymInt Tensor::sym_size(int64_t axis) const {
  const Type type = Access::state(*this).type();
  if (axis < -type.rank() || axis >= type.rank()) fail(to_string(type), " has no axis ", axis);
  return Access::sym_int(type.shape[axis < 0 ? axis + type.rank() : axis]);
}

std::vector<SymInt> Tensor::sym_sizes() const {
  std::vector<SymInt> sizes;
  for (const Expr& size : Access::state(*this).type().shape) sizes.push_back(Access::sym_int(size));
  return sizes;
}

std::span<const std::byte> Tensor::bytes() const {
  const TensorData& data = readable_data(*this);
  return {data.bytes.get(), static_cast<size_t>(data.byte_size())};
}

void Tensor::require_one_element() const {
  const TensorData& data = readable_data(*this);
  if (data.element_count() != 1) {
    fail("expected a tensor of one element, but got ", to_string(data.type()));
  }
}

void Tensor::convert_into(DType dtype, void* elements) const {
  TensorData data = readable_data(*this);
  if (is_complex(data.dtype) && !is_complex(dtype)) {
    fail("cannot read ", to_string(data.type()), " as ", to_string(dtype), "; take its real part");
  }
  if (data.dtype != dtype) {
    const int64_t spacing = is_complex(dtype) && !is_complex(data.dtype) ? 2 : 1;
    data = as_pairs(data);
    std::vector<Element> converted(data.element_count() * spacing, 0.0);
    for (int64_t i = 0; i < data.element_count(); ++i) {
      converted[i * spacing] = convert_element(data.at(i), data.dtype, dtype);
    }
    data = TensorData::of(real_type(dtype), {std::ssize(converted)}, converted);
  }
  std::copy_n(data.bytes.get(), data.byte_size(), static_cast<std::byte*>(elements));
}

Tensor& Tensor::assign(const Tensor& value) & {
  TensorState& target = Access::state(*this);
  const TensorState& source = Access::state(value);
  if (Trace::current() == nullptr && !is_traced() && !value.is_traced() &&
      source.type() == target.type()) {
    std::memmove(target.writable_bytes(), source.data.bytes.get(), source.data.byte_size());
    ++target.version;
    return *this;
  }
  api::perform("assign", [&](Trace& trace) {
    const Type type = trace.read(*this).type();
    trace.assign(*this, ops::broadcast_to(ops::to(trace.read(value), type.dtype), type.shape));
    return Values();
  });
  return *this;
}

Tensor& Tensor::operator+=(const Tensor& other) & { return update(*this, *this + other); }
Tensor& Tensor::operator-=(const Tensor& other) & { return update(*this, *this - other); }
Tensor& Tensor::operator*=(const Tensor& other) & { return update(*this, *this * other); }
Tensor& Tensor::operator/=(const Tensor& other) & { return update(*this, *this / other); }
Tensor& Tensor::operator+=(const Scalar& other) & { return update(*this, *this + other); }
Tensor& Tensor::operator-=(const Scalar& other) & { return update(*this, *this - other); }
Tensor& Tensor::operator*=(const Scalar& other) & { return update(*this, *this * other); }
Tensor& Tensor::operator/=(const Scalar& other) & { return update(*this, *this / other); }

Tensor Tensor::operator[](const SymInt& index) const { return select(0, index); }

Tensor Tensor::operator[](const Tensor& indices) const { return index({indices}); }

Tensor from_bytes(std::span<const std::byte> bytes, const Ints& sizes, DType dtype) {
  const TensorData wanted{.dtype = dtype, .sizes = sizes};
  if (wanted.byte_size() != std::ssize(bytes)) {
    fail("a tensor ", to_string(wanted.type()), " takes ", wanted.element_count(), " elements in ",
         wanted.byte_size(), " bytes, but got ", bytes.size(), " bytes");
  }
  TensorData data = allocate(dtype, sizes);
  std::ranges::transform(bytes, const_cast<std::byte*>(data.bytes.get()), [&](std::byte byte) {
    return dtype == DType::boolean ? static_cast<std::byte>(byte != std::byte{0}) : byte;
  });
  // A concrete tensor would count as captured, and keep what is assigned to it for the next call.
  if (Trace* trace = Trace::current()) return trace->wrap(prims::literal(trace->graph(), data));
  return Access::concrete(std::move(data));
}

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  std::string text = to_string(Access::state(tensor).type());
  const TensorData* data = known_data(tensor);
  if (data == nullptr) return "traced " + text;
  if (data->element_count() == 0) return text + " []";
  text += data->sizes.size() > 1 ? '\n' : ' ';
  print_block(text, *data, 0, 0);
  return text;
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  return stream << to_string(tensor);
}

Tensor operator-(const Tensor& x) { return neg(x); }
Tensor operator~(const Tensor& x) { return bitwise_not(x); }

// `reflected` is the result for the scalar `a` and the tensor `b`.
#define OPERATOR(symbol, function, reflected)                                         \
  Tensor operator symbol(const Tensor& a, const Tensor& b) { return function(a, b); } \
  Tensor operator symbol(const Tensor& a, const Scalar& b) { return function(a, b); } \
  Tensor operator symbol(const Scalar& a, const Tensor& b) { return reflected; }
OPERATOR(+, add, add(b, a))
OPERATOR(-, sub, rsub(b, a))
OPERATOR(*, mul, mul(b, a))
OPERATOR(/, div, divide_scalar(a, b))
OPERATOR(%, remainder, remainder(a, b))
OPERATOR(&, bitwise_and, bitwise_and(b, a))
OPERATOR(|, bitwise_or, bitwise_or(b, a))
OPERATOR(^, bitwise_xor, bitwise_xor(b, a))
OPERATOR(==, eq, eq(b, a))
OPERATOR(!=, ne, ne(b, a))
OPERATOR(<, lt, gt(b, a))
OPERATOR(<=, le, ge(b, a))
OPERATOR(>, gt, lt(b, a))
OPERATOR(>=, ge, le(b, a))

}  // namespace tensmith
