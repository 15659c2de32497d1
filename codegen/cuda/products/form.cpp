#include "codegen/cuda/products/form.h"

#include <algorithm>

#include "codegen/cuda/bodies/body.h"
#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/kernel_plan.h"
#include "ir/kernel_body.h"

namespace tensmith::cuda {
namespace {

constexpr int64_t kSampleSymbol = 32;
constexpr int64_t kLeastAsyncBytes = 4;  // that cp.async can move

// Replaces the counters by one that visits their points in order.
Expr join(Stage& stage, const Exprs& counters, const std::string& name) {
  const Expr position = Expr::counter(name, count_of(counters));
  substitute_in(stage, point_at(counters, position));
  return position;
}

// How far an access moves as the counter goes from 0 to 1; a counter that it ignores is farthest.
int64_t distance_along(const Op& access, const Expr& counter) {
  if (!depends_on(access.index, counter)) return std::numeric_limits<int64_t>::max();
  return std::abs(sample_value(substitute(access.index, {{counter, 1}})) -
                  sample_value(access.index));
}

// The load that moves the most bytes, which is one that varies in both directions.
const Op* main_load(const Body& body, const Expr& place, const Expr& depth) {
  const auto found = std::ranges::max_element(body, {}, [&](const Op& op) {
    if (op.kind != Op::Kind::load) return std::pair(0, false);
    return std::pair(1 + depends_on(op.index, place) + depends_on(op.index, depth),
                     distance_along(op, place) == 1 || distance_along(op, depth) == 1);
  });
  return found->kind == Op::Kind::load ? &*found : nullptr;
}

ProductOperand operand_of(const Body& body, const Expr& place, const ProductForm& form) {
  ProductOperand operand{.body = body, .place = place};
  const Op* load = main_load(body, place, form.depth);
  if (load == nullptr) return operand;
  const int64_t bytes = bytes_of(form.tile_type);
  const auto merit = [&](const Expr& counter) {
    return std::pair(longest_run(*load, counter, kPackBytes / bytes),
                     -distance_along(*load, counter));
  };
  operand.along_depth = merit(form.depth) >= merit(place);
  operand.run = merit(operand.along_depth ? form.depth : place).first;
  operand.is_copied =
      body.size() == 1 && load->dtype == form.tile_type && operand.run * bytes >= kLeastAsyncBytes;
  return operand;
}

}  // namespace

bool ProductForm::has_loads_for_each_row() const {
  return std::ranges::any_of(epilogue, [&](const Op& op) {
    return op.kind == Op::Kind::load && depends_on(op.index, left.place);
  });
}

ProductForm product_form(const Stage& stage, const Target& target) {
  // A batch dimension that one operand ignores is better taken as more rows or columns.
  Exprs batch;
  Exprs rows;
  Exprs columns;
  for (const Expr& counter : stage.parallel) {
    const bool in_factor = uses_any(stage.factor, {counter});
    (!in_factor ? rows : uses_any(stage.term, {counter}) ? batch : columns).push_back(counter);
  }
  Stage flat = stage;
  ProductForm form{.batch = join(flat, batch, "batch"), .depth = join(flat, stage.serial, "depth")};
  const Expr row = join(flat, rows, "row");
  const Expr column = join(flat, columns, "column");

  const DType dtype = stage.term.back().dtype;
  form.tile_type = stage.factor.back().dtype == dtype ? dtype : compute_type(dtype);
  form.on_tensor_cores = form.tile_type == DType::f16 || form.tile_type == DType::bf16 ||
                         (form.tile_type == DType::f32 && target.allows_tf32);
  if (!form.on_tensor_cores) form.tile_type = compute_type(dtype);
  form.left = operand_of(flat.term, row, form);
  form.right = operand_of(flat.factor, column, form);
  form.epilogue = flat.epilogue;
  if (distance_along(form.epilogue.back(), row) < distance_along(form.epilogue.back(), column)) {
    std::swap(form.left, form.right);
    std::swap(rows, columns);
  }
  form.parallel = joined(joined(batch, rows), columns);
  return form;
}

int64_t longest_run(const Op& access, const Expr& counter, int64_t most) {
  for (int64_t run = most; run > 1; run /= 2) {
    if (mod(extent_of(counter), run) != 0) continue;
    const Expr first = Expr::counter("run", floor_div(extent_of(counter), run)) * run;
    Exprs indices;
    std::vector<Exprs> guards;
    for (const Substitution& point : Points::run(counter, first, run).at) {
      indices.push_back(substitute(access.index, point));
      guards.push_back(guard_at(access, point));
    }
    const auto agrees = [&](const Exprs& guard) { return guards_agree(guards[0], guard, run); };
    if (is_pack(indices) && std::ranges::all_of(guards, agrees)) return run;
  }
  return 1;
}

int64_t sample_value(const Expr& expr) {
  return evaluate(expr, [](const Expr& symbol) {
    return symbol.extent() ? 0
                           : std::clamp(kSampleSymbol, symbol.bounds().low, symbol.bounds().high);
  });
}

}  // namespace tensmith::cuda
