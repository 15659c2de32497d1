// Nested containers of tensors, which `jit`, the transforms and the optimizers take and return.
//
// A tree is a Tensor; a number, enumerator or string, which is a constant; a standard container,
// tuple, pair, array or optional of trees; or a struct that lists all its members:
//
//   struct Linear {
//     Tensor weight, bias;
//     auto fields() { return std::tie(weight, bias); }
//   };
#pragma once

#include <utility>

#include "tensmith/tensor.h"

namespace tensmith {
namespace detail {

// A reference to a callable.
template <class Signature>
class Callback;

template <class Result, class... Parameters>
class Callback<Result(Parameters...)> {
 public:
  template <class F>
  Callback(const F& function)
      : function_(&function), call_([](const void* erased, Parameters... arguments) -> Result {
          return (*static_cast<const F*>(erased))(arguments...);
        }) {}

  Result operator()(Parameters... arguments) const { return call_(function_, arguments...); }

 private:
  const void* function_;
  Result (*call_)(const void*, Parameters...);
};

using Body = Callback<Tensors(const Tensors&)>;

// Where a tree's defined tensors are, and all else about it as bytes.
struct Places {
  std::vector<Tensor*> tensors;
  std::string structure;

  template <class T>
  void note(T value) {
    structure.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
};

template <class T>
constexpr bool kIsOptional = false;
template <class T>
constexpr bool kIsOptional<std::optional<T>> = true;

template <class T>
void locate(T& tree, Places& places);

template <class T, size_t... I>
void locate_elements(T& tuple, Places& places, std::index_sequence<I...> /*positions*/) {
  static_assert(!(std::is_reference_v<std::tuple_element_t<I, T>> || ...),
                "a tree holds its tensors by value: use std::make_tuple, not std::tie");
  using std::get;
  (detail::locate(get<I>(tuple), places), ...);
}

template <class T, class... Fields>
void locate_fields(const std::tuple<Fields&...>& fields, Places& places) {
  // A member that is left out would keep the value that it had when a function was traced.
  constexpr size_t room = (((sizeof(Fields) + alignof(T) - 1) / alignof(T)) + ... +
                           (std::is_polymorphic_v<T> || std::is_empty_v<T> ? 1 : 0));
  static_assert(room * alignof(T) >= sizeof(T), "fields() must list every member of the struct");
  std::apply(
      [&](Fields&... field) {
        (detail::locate(const_cast<std::remove_const_t<Fields>&>(field), places), ...);
      },
      fields);
}

template <class T>
void locate(T& tree, Places& places) {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::same_as<Plain, Tensor>) {
    static_assert(!std::is_const_v<T>, "a tree cannot hold a const Tensor");
    places.note(tree.defined());
    if (tree.defined()) places.tensors.push_back(&tree);
  } else if constexpr (requires { tree.fields(); }) {
    detail::locate_fields<T>(tree.fields(), places);
  } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    places.note(tree);
  } else if constexpr (std::convertible_to<T, std::string_view>) {
    const std::string_view text = tree;
    places.note(text.size());
    places.structure += text;
  } else if constexpr (kIsOptional<Plain>) {
    places.note(tree.has_value());
    if (tree) detail::locate(*tree, places);
  } else if constexpr (requires { typename T::allocator_type; }) {
    places.note(tree.size());
    for (auto& element : tree) detail::locate(element, places);
  } else if constexpr (requires { std::tuple_size<Plain>::value; }) {
    detail::locate_elements(tree, places, std::make_index_sequence<std::tuple_size_v<Plain>>());
  } else {
    static_assert(std::is_empty_v<T>,
                  "this type is not a tree; give it `auto fields() { return std::tie(...); }`");
  }
}

struct Flat {
  Tensors tensors;
  std::string structure;
  std::vector<size_t> ends;  // for each tree, the number of tensors up to its end
};

void append(Flat& flat, const Places& places);
void fill(const Places& places, const Tensors& tensors);
// `role` names the second, as in "the cotangent".
void require_same_structure(const Flat& expected, const Flat& given, const char* role);

template <class T>
Places places_of(const T& tree) {
  Places places;
  if constexpr (std::is_array_v<T>) {
    const auto* text = tree;
    detail::locate(text, places);
  } else {
    detail::locate(const_cast<T&>(tree), places);  // `fields` need not have a const overload
  }
  return places;
}

template <class... Trees>
Flat flatten(const Trees&... trees) {
  Flat flat;
  (append(flat, detail::places_of(trees)), ...);
  return flat;
}

// The tree with other tensors in place of its own.
template <class T>
T with_tensors(T tree, const Tensors& tensors) {
  fill(detail::places_of(tree), tensors);
  return tree;
}

template <class... Arguments>
using Copies = std::tuple<std::decay_t<const Arguments>...>;

template <class F, class... Arguments>
using ResultOf = std::decay_t<std::invoke_result_t<F&, std::decay_t<const Arguments>&...>>;

// Remembers what a traced function returned, to give it again with other tensors.
template <class T>
class Returned {
 public:
  Tensors keep(T tree) { return detail::flatten(tree_.emplace(std::move(tree))).tensors; }
  const T& tree() const { return *tree_; }
  T with(const Tensors& tensors) const { return detail::with_tensors(*tree_, tensors); }

 private:
  std::optional<T> tree_;
};

}  // namespace detail

// Handles to the tensors of a tree, in order.
template <class Tree>
Tensors leaves(const Tree& tree) {
  return detail::flatten(tree).tensors;
}

// A tree like the first, of `function` applied to the matching tensors of all.
template <class F, class Tree, std::same_as<Tree>... Others>
Tree tree_map(F function, const Tree& tree, const Others&... others) {
  detail::Flat flat = detail::flatten(tree);
  [&](const auto&... rest) {
    (detail::require_same_structure(flat, rest, "an argument of tree_map"), ...);
    for (size_t i = 0; i < flat.tensors.size(); ++i) {
      flat.tensors[i] = function(std::as_const(flat.tensors[i]), rest.tensors[i]...);
    }
  }(detail::flatten(others)...);
  return detail::with_tensors(tree, flat.tensors);
}

}  // namespace tensmith
