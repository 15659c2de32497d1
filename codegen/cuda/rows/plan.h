// Chooses the team of threads that takes one row of a row kernel through all stages, and how much
// of the row it keeps in registers.
#pragma once

#include "codegen/cuda/form.h"
#include "codegen/cuda/rows/values.h"

namespace tensmith::cuda {

struct RowPlan {
  Form form;
  Kernel kernel;  // its operations use the variables
  std::vector<RowVariable> variables;
  Expr members;  // of a team; a power of two
  int threads = 0;
  // Whether neighbouring threads belong to neighbouring rows, since memory runs that way.
  bool is_interleaved = false;

  // By the number of points that a body deals out.
  absl::flat_hash_map<Expr, int64_t> lanes;
  absl::flat_hash_map<Expr, int64_t> held_packs;  // of a member; absent if it needs a loop
};

// One for each form.
std::vector<RowPlan> plan_rows(const Form& form, Kernel kernel);

// How many rows a block takes at least.
int64_t interleaved_rows(const Kernel& kernel);

}  // namespace tensmith::cuda
