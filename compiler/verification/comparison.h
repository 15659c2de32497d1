// Compares the results of compiled code with the interpreter's, allowing for rounding.
#pragma once

#include <optional>

#include "compiler/verification/case.h"

namespace tensmith::verification {

struct Mismatch {
  size_t output = 0;
  TensorData got, wanted;
  int64_t count = 0;     // of the elements that differ; 0 if the sizes do
  int64_t position = 0;  // of the one that differs the most
  double allowed = 0;    // there
};

struct Comparison {
  std::optional<Mismatch> mismatch;  // in the first output that has one
  // NaNs of compiled code alone, where rounding or an infinite operand allows anything.
  std::optional<Mismatch> own_nans;
  bool has_shared_nans = false;
  // Whether rounding can move so much of an output so far that agreeing says little.
  bool is_vague = false;
  // Whether an element is far off, and only what rounding can do there excuses it.
  bool has_excuses = false;

  bool is_conclusive() const { return !is_vague && !has_excuses; }
};

struct Expected {
  // The interpreter's, with the variances of rounding.h as their shadows.
  std::vector<interpreter::Shadowed> outputs;
  bool has_sure_sizes = true;
};

Expected expect(const Case& subject, const Compile& compile);
Comparison compare(const Tensors& results, const Expected& expected);

// The first node of the body with vague results that has another computation before it. To a strict
// search, one element is enough.
const Node* find_vague_node(const Case& subject, const Compile& compile, bool is_strict);

}  // namespace tensmith::verification
