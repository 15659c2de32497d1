// What the watchers of the interpreter share: reading elements, and making and moving shadows.
#pragma once

#include <cstring>
#include <span>

#include "ir/interpreter_watcher.h"

namespace tensmith::verification {

using interpreter::Shadowed;
using interpreter::Step;
using interpreter::Tensors;

// The elements of a real tensor as doubles. One without bytes has only zeros.
class Numbers {
 public:
  explicit Numbers(const TensorData& tensor) : tensor_(tensor), bytes_(tensor.bytes.get()) {}

  double operator[](int64_t position) const {
    if (bytes_ == nullptr) return 0;
    if (tensor_.dtype == DType::f32) return read<float>(position);
    if (tensor_.dtype == DType::f64) return read<double>(position);
    if (tensor_.dtype == DType::boolean) return read<uint8_t>(position);
    return std::visit([](auto number) { return static_cast<double>(number); },
                      tensor_.at(position));
  }

 private:
  template <class Number>
  Number read(int64_t position) const {
    Number number;
    std::memcpy(&number, bytes_ + (position * sizeof number), sizeof number);
    return number;
  }

  const TensorData& tensor_;
  const std::byte* bytes_;
};

// The elements of an f64 tensor that the caller has just made.
inline std::span<double> doubles_of(TensorData& tensor) {
  return {reinterpret_cast<double*>(const_cast<std::byte*>(tensor.bytes.get())),
          static_cast<size_t>(tensor.element_count())};
}

// An f64 tensor whose elements the function gives by their positions.
template <class Function>
TensorData tabulate(const Ints& sizes, Function function) {
  TensorData table = TensorData::zeros(DType::f64, sizes);
  int64_t position = 0;
  for (double& element : doubles_of(table)) element = function(position++);
  return table;
}

inline TensorData shadow_or_zeros(const Shadowed& x) {
  return x.has_shadow() ? x.shadow : TensorData::zeros(DType::f64, x.value.sizes);
}

// Whether each element of the result is a copy of one of the operands'.
bool only_moves(const Node& node);

// How many of the first operands hold numbers. The others are indices.
size_t count_data_operands(const Node& node);

// Runs the step's movement, reduction or product on f64 tensors in place of its data operands.
// Whatever combines elements adds them here.
TensorData run_additive(const Step& step, const Ints& result_sizes, Tensors data);

// The shadow of the result of a node that only moves.
TensorData move_shadows(const Step& step, const Ints& result_sizes);

}  // namespace tensmith::verification
