// A kernel as data: iteration spaces, and bodies of scalar operations that reach memory through
// index expressions. It says nothing of tiles, vectors or threads; each emitter chooses those.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/primitive.h"
#include "ir/routine.h"
#include "ir/type.h"

namespace tensmith {

// One scalar operation. Operands are positions of earlier operations in the same body.
struct Op {
  enum class Kind : uint8_t {
    constant,     // `value`
    index,        // `index`, as an i64
    compute,      // the elementwise `prim` of the operands; `convert` converts to `dtype`
    load,         // element `index` of `buffer`; zero, with no access, where `guard` fails
    store,        // operand 0, to element `index` of `buffer`, where `guard` holds
    choose,       // operand 0 where `guard` holds, else operand 1
    accumulator,  // in an epilogue: the result of the reduction or product
    // Gives the counter `index` the value of operand 0, an i64. A value outside the counter's
    // extent becomes 0 and, where `guard` holds, is reported as fault number `fault`. Loads that
    // depend on the counter are guarded against a limit of 0. The operation itself has no value.
    lookup,
  };

  Kind kind = Kind::constant;
  DType dtype = DType::f32;  // a storage type; values are held in its compute type
  Prim prim = Prim::constant;
  std::vector<int> operands;
  Element value;
  int buffer = 0;
  Expr index;
  Exprs guard;  // holds where all of these are >= 0
  Expr limit;
  int fault = 0;
  bool contracts = false;  // an addition that may take operand 0, a product, unrounded

  bool operator==(const Op&) const = default;
};

// A body with a value gives that of its last operation.
using Body = std::vector<Op>;

// One loop nest. Dimensions are counters (`Expr::counter`), outermost first; either list may be
// empty.
struct Stage {
  enum class Kind : uint8_t {
    map,      // runs `epilogue` at each point of `parallel`
    reduce,   // first folds `term` over `serial` with `combiner`, in any order
    ordered,  // runs `epilogue` at each point of `serial`, in order; with a `term`, as a running
              // fold
    // First sums `term` times `factor` over `serial`, in any order. `parallel` is batch dimensions,
    // `row_rank` row dimensions, and one column dimension. `term` is a single load that does not
    // depend on the column; `factor` does not depend on the rows. All three are of one float
    // compute type, or else the sum is an i32 of narrower integers.
    product,
  };

  Kind kind = Kind::map;
  Exprs parallel;
  Exprs serial;
  Prim combiner = Prim::add;  // add, mul, maximum or minimum
  Body term;
  Body factor;
  Body epilogue;  // ends in a store; a map may have several, to distinct elements
  int row_rank = 0;
  int64_t panel = 0;  // if not 0, `factor` loads only from zero-padded panels of this many columns

  bool operator==(const Stage&) const = default;
};

struct KernelBuffer {
  DType dtype = DType::f32;
  // Present for a local buffer, with its element count: each point of `Kernel::outer` has its own.
  std::optional<Expr> local_size;

  bool operator==(const KernelBuffer&) const = default;
};

// The stages run one after another at each point of `outer`, and a stage may read what an earlier
// one wrote at that point. A product that is not alone has just its column dimension.
// Distinct buffers do not overlap, unless both are only read. A map may load from the buffer that
// it stores to, at the same index.
struct Kernel {
  std::vector<KernelBuffer> buffers;  // those that a launch passes, then the local ones
  Exprs symbols;                      // the size symbols that a launch passes
  Exprs outer;
  std::vector<Stage> stages;
  // In place of stages. It reads the first `routine_operands` buffers, and writes the others.
  std::optional<RoutineCall> routine;
  int routine_operands = 0;

  bool operator==(const Kernel&) const = default;
};

// Visits each operation of a stage, be it const or not.
template <class StageType, class Visitor>
void for_each_op(StageType& stage, Visitor&& visit) {
  for (auto* body : {&stage.term, &stage.factor, &stage.epilogue}) {
    for (auto& op : *body) visit(op);
  }
}

inline bool is_access(const Op& op) {
  return op.kind == Op::Kind::load || op.kind == Op::Kind::store;
}

// Replaces counters in every index and guard.
void substitute_in(Stage& stage, const Substitution& replacements);

Expr extent_of(const Expr& counter);  // 1 for a constant
Shape extents_of(std::span<const Expr> counters);

// Between an index and its row-major position in a shape.
Expr flatten(std::span<const Expr> index, std::span<const Expr> shape);
Exprs unflatten(const Expr& position, std::span<const Expr> shape);

// What a fold with `combiner` starts from.
Element identity_of(Prim combiner, DType dtype);

std::string to_string(const Kernel& kernel);

}  // namespace tensmith
