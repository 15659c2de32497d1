// `jit`, which compiles a function of tensors in this process.
#pragma once

#include <limits>

#include "tensmith/tree.h"

namespace tensmith {

// An axis whose size may change from call to call without a new compilation.
struct DynamicDim {
  int argument = 0;  // its position; the axis is that of every tensor in it
  int64_t axis = 0;
  std::string name{};  // axes of one name have one size
  int64_t min = 0;
  int64_t max = std::numeric_limits<int64_t>::max();
};

struct JitOptions {
  std::vector<DynamicDim> dynamic{};
  std::string target = "native";  // as the command line spells it
  std::string dump{};             // if not empty, a folder that receives each stage's IR and time
};

namespace detail {

struct JitResult {
  Tensors tensors;
  std::shared_ptr<const void> tree;  // what the function returned when it was traced
};

// All of a jitted function that does not depend on C++ types.
class JitCache {
 public:
  using Traceable = Callback<JitResult(const Tensors&)>;

  explicit JitCache(const JitOptions& options);
  JitResult call(const Flat& arguments, Traceable function) const;
  void save(const std::string& library, const Flat& arguments, Traceable function) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

void require_unchanged(const Tensors& arguments, const Tensors& afterwards);

// Its address stands for the type.
template <class T>
inline char type_tag;

}  // namespace detail

// Copies share the function and its compiled forms. Any number of threads may call it.
template <class F>
class Jitted {
 public:
  Jitted(F function, const JitOptions& options)
      : function_(std::make_shared<F>(std::move(function))), cache_(options) {}

  template <class... Arguments>
  auto operator()(const Arguments&... arguments) const {
    using Result = detail::ResultOf<F, Arguments...>;
    const detail::JitResult result = cache_.call(signature(arguments...), traceable(arguments...));
    if constexpr (!std::is_void_v<Result>) {
      return detail::with_tensors(*static_cast<const Result*>(result.tree.get()), result.tensors);
    }
  }

  // Writes a library for arguments like these, and its C header. It does not run the function.
  template <class... Arguments>
  void save(const std::string& library, const Arguments&... arguments) const {
    cache_.save(library, signature(arguments...), traceable(arguments...));
  }

 private:
  template <class... Arguments>
  static detail::Flat signature(const Arguments&... arguments) {
    detail::Flat flat = detail::flatten(arguments...);
    const void* types = &detail::type_tag<detail::Copies<Arguments...>>;
    flat.structure.append(reinterpret_cast<const char*>(&types), sizeof types);
    return flat;
  }

  template <class... Arguments>
  auto traceable(const Arguments&... arguments) const {
    return [this, &arguments...](const Tensors& inputs) {
      using Result = detail::ResultOf<F, Arguments...>;
      auto copies = detail::with_tensors(detail::Copies<Arguments...>(arguments...), inputs);
      detail::JitResult result;
      if constexpr (std::is_void_v<Result>) {
        std::apply(*function_, copies);
      } else {
        auto tree = std::make_shared<Result>(std::apply(*function_, copies));
        result = {tensmith::leaves(*tree), tree};
      }
      detail::require_unchanged(inputs, tensmith::leaves(copies));
      return result;
    };
  }

  std::shared_ptr<F> function_;
  detail::JitCache cache_;
};

// The function takes trees, and returns one or nothing. It is traced and compiled once for each
// signature: the tensors' types and sizes, the containers' shapes, and the constants' values.
template <class F>
Jitted<F> jit(F function, const JitOptions& options = {}) {
  return {std::move(function), options};
}

}  // namespace tensmith
