// The named, compile-time arguments of a node.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ir/tensor_data.h"

namespace tensmith {

using Attribute = std::variant<Expr, Exprs, double, std::string, DType, TensorData>;

// A getter reports a missing attribute, or one of another kind, as an Error that names it.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  void set(std::string_view name, Attribute value);
  const Attribute* find(std::string_view name) const;
  const std::vector<Entry>& entries() const { return entries_; }  // sorted by name

  const Expr& expr(std::string_view name) const;
  const Exprs& exprs(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  Ints ints(std::string_view name) const;
  Element element(std::string_view name) const;  // a double, or a constant Expr
  const std::string& text(std::string_view name) const;
  DType dtype(std::string_view name) const;
  const TensorData& data(std::string_view name) const;

  bool operator==(const Attributes& other) const;  // doubles compare by their bits

 private:
  std::vector<Entry> entries_;
};

// The expressions that an attribute holds: one, a list, or none.
std::span<const Expr> exprs_in(const Attribute& attribute);

}  // namespace tensmith
