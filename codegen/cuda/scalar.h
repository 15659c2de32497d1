// The CUDA C++ of scalar work: index expressions, and the bodies of a kernel.
#pragma once

#include <string>

#include "ir/error.h"
#include "ir/kernel.h"

namespace tensmith::cuda {

// Indented lines of one function, and the names of the symbols in it.
class Writer {
 public:
  template <class... Parts>
  void line(const Parts&... parts) {
    text_ += concat(std::string(2 * depth_, ' '), parts..., "\n");
  }

  // `head { lines }`
  void block(std::string_view head, absl::FunctionRef<void()> lines);

  // Gives a symbol a name that is new to the function.
  std::string declare(const Expr& symbol, std::string_view stem);
  std::string index(const Expr& expr) const;  // of type i64, and safe as any operand

  // Writes the operations, and gives the name of the last one's value. The variable `accumulator`
  // and the buffers b0, b1, ... must be in scope.
  std::string body(const Body& ops);

  const std::string& text() const { return text_; }

 private:
  std::string condition(const Exprs& guard) const;
  std::string value(const Op& op, const Body& ops, const std::vector<std::string>& operands) const;

  std::string text_;
  size_t depth_ = 0;
  absl::flat_hash_map<Expr, std::string> names_;
  int next_symbol_ = 0;
  int next_value_ = 0;
};

std::string storage_type(DType dtype);
std::string value_type(DType dtype);
std::string literal(DType dtype, const Element& value);

// An elementwise primitive, other than `convert`, on operands of the given type.
std::string elementwise(Prim prim, DType dtype, const std::vector<std::string>& operands);

}  // namespace tensmith::cuda
