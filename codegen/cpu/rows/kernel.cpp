#include "codegen/cpu/rows/kernel.h"

#include <algorithm>

#include "codegen/cpu/blocks.h"
#include "codegen/cpu/loops/kernel.h"
#include "codegen/cpu/products/kernel.h"
#include "codegen/cpu/rows/masked_columns.h"
#include "ir/kernel_body.h"

namespace tensmith::cpu {
namespace {

// Each block copies the products' factors anew, which these many rows pay for.
constexpr int64_t kBlockRows = 72;
constexpr int64_t kRowGranule = 12;  // most tile heights divide it
// Rows of a block start on cache lines, and an odd number apart, which spreads them over the sets.
constexpr int64_t kLineElements = 16;

bool is_product(const Stage& stage) { return stage.kind == Stage::Kind::product; }

// Whether the last outer dimension can be the rows of every product.
bool takes_row_blocks(const Kernel& kernel) {
  if (kernel.outer.empty() || std::ranges::none_of(kernel.stages, is_product)) return false;
  return std::ranges::none_of(kernel.stages, [&](const Stage& stage) {
    return uses_any(stage.factor, {kernel.outer.back()});
  });
}

// The stages between two products run together, row by row. Gives the end of each such run, and of
// each product.
std::vector<size_t> run_ends(const Kernel& kernel) {
  std::vector<size_t> ends;
  for (size_t end = 1; end <= kernel.stages.size(); ++end) {
    if (end == kernel.stages.size() || is_product(kernel.stages[end - 1]) ||
        is_product(kernel.stages[end])) {
      ends.push_back(end);
    }
  }
  return ends;
}

// Makes the last outer dimension the first row of a block, to which `row` is added. A local buffer
// that passes from one run to another then holds a whole block.
void block_rows(Kernel& kernel, const Expr& row, int64_t rows) {
  std::vector<int> runs_using(kernel.buffers.size());
  size_t next = 0;
  for (const size_t end : run_ends(kernel)) {
    absl::flat_hash_set<int> used;
    for (; next < end; ++next) {
      for_each_op(kernel.stages[next], [&](const Op& op) {
        if (is_access(op) && used.insert(op.buffer).second) ++runs_using[op.buffer];
      });
    }
  }
  Exprs strides(kernel.buffers.size());
  for (size_t buffer = 0; buffer < strides.size(); ++buffer) {
    std::optional<Expr>& size = kernel.buffers[buffer].local_size;
    if (!size || runs_using[buffer] < 2) continue;
    strides[buffer] = round_up(*size, 2 * kLineElements) + kLineElements;
    size = strides[buffer] * rows;
  }
  for (Stage& stage : kernel.stages) {
    substitute_in(stage, {{kernel.outer.back(), kernel.outer.back() + row}});
    for_each_op(stage, [&](Op& op) {
      if (is_access(op)) op.index = op.index + row * strides[op.buffer];
    });
    if (is_product(stage)) {
      stage.parallel.insert(stage.parallel.begin(), row);
      stage.row_rank = 1;
    }
  }
}

std::vector<StageCode> code_of(Frame& frame, const Kernel& kernel) {
  std::vector<StageCode> code;
  code.reserve(kernel.stages.size());
  for (const Stage& stage : kernel.stages) {
    code.push_back(is_product(stage) ? product_stage(frame, stage) : loop_stage(frame, stage));
  }
  return code;
}

KernelInterface emit_by_rows(Frame& frame, const Kernel& kernel) {
  const std::vector<StageCode> stages = code_of(frame, kernel);
  const Shape rows = extents_of(kernel.outer);
  Expr row_cycles;
  for (const StageCode& stage : stages) row_cycles = row_cycles + stage.cycles;
  return frame.run_tasks(rows, product(rows) * row_cycles, [&](const Exprs& row) {
    for (const StageCode& stage : stages) stage.emit(Point().with(kernel.outer, row));
  });
}

}  // namespace

KernelInterface emit_row_kernel(mlir::ModuleOp module, Kernel kernel, const Target& target,
                                const std::string& symbol) {
  if (!takes_row_blocks(kernel)) {
    Frame frame(module, kernel, target, symbol);
    return emit_by_rows(frame, kernel);
  }
  Shape shape = extents_of(kernel.outer);
  const Expr rows = shape.back();
  const Blocks blocks({rows}, kBlockRows, {kRowGranule});
  const int64_t size = blocks.sizes()[0];
  shape.back() = blocks.grid()[0];
  const bool even = rows.is_constant() && (shape.back() == 1 || mod(rows, size) == 0);
  const Expr count = even ? min(rows, size) : Expr::symbol("#rows", {.low = 0, .high = size});
  const Expr row = Expr::counter("#row", count);
  const std::optional<MaskedColumns> masked = MaskedColumns::cut_from(kernel, target);
  block_rows(kernel, row, size);

  Frame frame(module, kernel, target, symbol);
  const std::vector<StageCode> stages = code_of(frame, kernel);
  Expr cycles;
  for (size_t at = 0; at < stages.size(); ++at) {
    cycles = cycles + stages[at].cycles * (is_product(kernel.stages[at]) ? 1 : count);
  }
  if (!even) cycles = substitute(cycles, {{count, min(rows, size)}});
  if (masked) cycles = substitute(cycles, masked->without_masking());
  return frame.run_tasks(shape, product(shape) * cycles, [&](Exprs task) {
    const Range range = blocks.ranges_at({&task.back(), 1})[0];
    if (!even) frame.indices.bind(count, frame.indices.value_of(range.count));
    task.back() = range.begin;
    const Point block = Point().with(kernel.outer, task);
    if (masked) masked->bind_count(frame, block, kernel.outer.back(), count);
    size_t begin = 0;
    for (const size_t end : run_ends(kernel)) {
      if (is_product(kernel.stages[begin])) {
        stages[begin].emit(block);
      } else {
        frame.indices.loop(count, [&](const Expr& at) {
          for (size_t stage = begin; stage < end; ++stage) stages[stage].emit(block.with(row, at));
        });
      }
      begin = end;
    }
  });
}

}  // namespace tensmith::cpu
