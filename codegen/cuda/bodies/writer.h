// Writes the lines of one CUDA function, and the index expressions in them.
#pragma once

#include <string>

#include "ir/counters.h"
#include "ir/error.h"
#include "ir/kernel.h"

namespace tensmith::cuda {

// The simplifier relies on the bounds of symbols, so a symbol must be within them wherever an index
// that has it is computed. Test or clamp a thread's position before binding it.
class Writer {
 public:
  template <class... Parts>
  void line(const Parts&... parts) {
    text_ += concat(std::string(2 * depth_, ' '), parts..., "\n");
  }

  // `head { lines }`. Symbols that the lines bind are forgotten after it.
  void block(std::string_view head, absl::FunctionRef<void()> lines);

  // The same, for the threads in which all of the guard's terms are >= 0.
  void only_if(const Exprs& guard, absl::FunctionRef<void()> lines);

  // A name that is new to the function.
  std::string fresh(std::string_view stem) { return concat(stem, "_", next_name_++); }

  // Gives a symbol the value of a C++ expression.
  void bind(const Expr& symbol, std::string_view value);
  // A new counter with that value, or the constant 0 for an extent of 1.
  Expr let(std::string_view stem, const Expr& extent, std::string_view value);
  // Binds the counters to the point with that row-major position.
  void bind_point(std::span<const Expr> counters, const Expr& position);

  enum class Unroll : uint8_t { never, fully, freely };
  // Visits `first`, `first + step`, ... below `extent`.
  void loop(const Expr& extent, std::string_view first, const Expr& step, Unroll unroll,
            absl::FunctionRef<void(const Expr& counter)> visit);
  void loop(const Expr& extent, Unroll unroll, absl::FunctionRef<void(const Expr&)> visit) {
    loop(extent, "0", 1, unroll, visit);
  }

  // Of the type `index_type(expr)`, and safe as any operand.
  std::string index(const Expr& expr) const;
  // Whether all of these are >= 0.
  std::string condition(const Exprs& guard) const;

  const std::string& text() const { return text_; }

 private:
  std::string operation(const Expr& expr) const;

  std::string text_;
  size_t depth_ = 0;
  absl::flat_hash_map<Expr, std::string> names_;
  int next_name_ = 0;
};

// "i32" where the bounds allow it with room for a step, as a GPU has no wider registers, or "i64".
const char* index_type(const Expr& expr);

}  // namespace tensmith::cuda
