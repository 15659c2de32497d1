// Stable sorting of rows of unsigned keys, for the routine `sort` and for scatters.
#pragma once

#include <functional>

#include "codegen/cuda/emission.h"

namespace tensmith::cuda {

struct Sorting {
  Expr rows, length;
  DType key = DType::u32;  // or u64; it must be able to hold the length
  Expr keep;               // how many of each row's least keys are wanted
  Expr applies = 1;        // 0 where nothing should be launched
  // Gives the key at a position of a row. It may be asked twice.
  std::function<std::string(Writer&, const Expr& row, const Expr& position)> key_at;
  // Takes `item`, which has a `key` and a `position`, and has a `rank` below `keep` in its `row`.
  std::function<void(Writer&)> take;
};

void emit_sort(Emission& emission, const Sorting& sorting);

}  // namespace tensmith::cuda
