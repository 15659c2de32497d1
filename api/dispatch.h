// How the generated ATen functions reach the operators of ops/.
#pragma once

#include <variant>

#include "tensmith/tensor.h"

namespace tensmith::api {

// Refers to one argument, at the cost of two stores: there is a function for every operator.
using Given =
    std::variant<const Tensor*, const std::optional<Tensor>*, const Tensors*,
                 const std::vector<std::optional<Tensor>>*, const Scalar*, const OptionalScalar*,
                 const SymInt*, const std::optional<SymInt>*, const int64_t*,
                 const std::optional<int64_t>*, const double*, const std::optional<double>*,
                 const std::vector<double>*, const Flag*, const std::optional<Flag>*, const Text*,
                 const std::optional<Text>*, const DType*, const std::optional<DType>*,
                 const IntList*, const IntOrList*, const OptionalIntList*>;

// `target` is such as "aten.add.Tensor". There is an argument for each parameter that is no hint.
Tensors call_for_list(const char* target, std::initializer_list<Given> arguments);
Tensor call(const char* target, std::initializer_list<Given> arguments);

template <size_t count>
auto call_for_tuple(const char* target, std::initializer_list<Given> arguments) {
  const Tensors results = call_for_list(target, arguments);
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return std::tuple(results.at(I)...);
  }(std::make_index_sequence<count>());
}

}  // namespace tensmith::api
