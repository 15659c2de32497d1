// A product stage as a batch of matrix products, with one counter for each of the four dimensions.
// A convolution's pixels and taps live on in the indices, as quotients and remainders.
#pragma once

#include "ir/counters.h"
#include "ir/target.h"

namespace tensmith::cuda {

struct ProductOperand {
  Body body;
  Expr place;               // counts its rows or columns
  bool along_depth = true;  // the direction in which neighbours in memory lie
  int64_t run = 1;          // so many of those move as one, and divide that dimension
  bool is_copied = false;   // goes to shared memory as it is, without passing the registers
};

// The result's neighbours in memory lie along the right operand's places, the columns. For that,
// the stage's term and factor may have changed sides.
struct ProductForm {
  Expr batch, depth;
  ProductOperand left, right;
  Body epilogue;
  Exprs parallel;  // the stage's own counters of the batch, the rows and the columns, in that order

  DType tile_type = DType::f32;  // of both operands in shared memory
  bool on_tensor_cores = false;

  DType sum_type() const { return compute_type(tile_type); }
  Exprs results() const { return {batch, left.place, right.place}; }
  bool has_loads_for_each_row() const;  // in the epilogue
  bool has_fixed_sizes() const { return (count_of(results()) * extent_of(depth)).is_constant(); }
};

ProductForm product_form(const Stage& stage, const Target& target);

// How many neighbours along the counter, up to `most`, every such access can take as one pack.
int64_t longest_run(const Op& access, const Expr& counter, int64_t most);

// The value of an expression for ordinary sizes, with every counter at 0.
int64_t sample_value(const Expr& expr);

}  // namespace tensmith::cuda
