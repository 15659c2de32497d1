// Emits a body of scalar operations, at one point or at several at once. Accesses of several points
// become packs of up to 16 bytes where they are provably adjacent and aligned.
#pragma once

#include <functional>
#include <optional>

#include "codegen/cuda/bodies/writer.h"

namespace tensmith::cuda {

using Texts = std::vector<std::string>;

// The points at which a thread runs a body, which must not depend on each other.
struct Points {
  // For each point, what replaces the counters that are not bound.
  std::vector<Substitution> at = {{}};
  Texts accumulators;  // by point, for an epilogue
  // If it gives a variable of the value type, that stands for the element which the access names.
  // The operation is the body's own, with `at` not yet applied.
  std::function<std::optional<std::string>(const Op& access, size_t point)> variable_of;

  // `counter` is `first`, `first + 1`, ..., and `others` holds at each.
  static Points run(const Expr& counter, const Expr& first, int64_t count,
                    const Substitution& others = {});
};

// Gives the name of the last operation's value at each point. The buffers b0, b1, ... must be in
// scope, and aligned to 16 bytes.
Texts emit_body(Writer& out, const Body& body, const Points& points = {});

// The same for all operations, by position.
std::vector<Texts> emit_operations(Writer& out, const Body& body, const Points& points);

// The epilogue that only stores its accumulator.
Body storing_to(int buffer, DType dtype, const Expr& index);

// The name that holds an operation's value in its storage type.
std::string stored_name(const Op& op, const std::string& name);

// Whether an access at these indices, in order, can be one pack.
bool is_pack(std::span<const Expr> indices);

// Whether two guards provably agree. They may differ by less than `step` if neither straddles a
// multiple of it, like 4*i - 8 and 4*i - 5.
bool guards_agree(const Exprs& a, const Exprs& b, int64_t step);

}  // namespace tensmith::cuda
