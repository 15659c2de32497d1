// ATEN_OP, which registers a function under one or more schemas. The function takes the schema's
// parameters in order, without the hints, and may take the graph before them.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ops/registry.h"
#include "ops/scalar.h"

namespace tensmith::ops {

// The bound arguments of one call.
class Call {
 public:
  Call(Graph& graph, const Schema& schema, Arguments arguments);

  // Hints do not count towards the position. registry.cpp lists the types that can be asked for.
  // A list may also be given as its one element, or as None if it is empty.
  template <class T>
  T get(size_t position) const;

 private:
  Graph* graph_;
  std::vector<const Parameter*> parameters_;
  Arguments arguments_;
};

template <>
inline Graph& Call::get<Graph&>(size_t /*position*/) const {
  return *graph_;
}

class Registration {
 public:
  template <class Function, class... Schemas>
  explicit Registration(Function function, Schemas... schemas) noexcept {
    box(+function, {schemas...});
  }

 private:
  template <class P>
  using Stored = std::conditional_t<std::is_same_v<P, Graph&>, P, std::remove_cvref_t<P>>;
  template <class... Ps>
  static constexpr size_t graph_count = (size_t{std::is_same_v<Ps, Graph&>} + ... + 0);

  template <class Result, class... Ps>
  static Values invoke(void (*function)(), Call& call) {
    return [&]<size_t... I>(std::index_sequence<I...>) {
      auto* typed = reinterpret_cast<Result (*)(Ps...)>(function);
      return Values{typed(call.get<Stored<Ps>>(I - graph_count<Ps...>)...)};
    }(std::index_sequence_for<Ps...>());
  }

  template <class Result, class... Ps>
  static void box(Result (*function)(Ps...), std::initializer_list<const char*> schemas) {
    record(reinterpret_cast<void (*)()>(function), invoke<Result, Ps...>,
           sizeof...(Ps) - graph_count<Ps...>, std::is_same_v<Result, Value>, schemas);
  }

  static void record(void (*function)(), decltype(Operator::invoke) invoke, size_t arity,
                     bool gives_one_tensor, std::initializer_list<const char*> schemas);
};

}  // namespace tensmith::ops

#define TENSMITH_PASTE(a, b) a##b
#define TENSMITH_REGISTRATION(number) TENSMITH_PASTE(registration_, number)
#define ATEN_OP(...) static const Registration TENSMITH_REGISTRATION(__COUNTER__)(__VA_ARGS__)

// How the schemas of the operators that make tensors end.
#define TENSOR_OPTIONS \
  "*, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"
#define MEMORY_FORMAT ", MemoryFormat? memory_format=None"
