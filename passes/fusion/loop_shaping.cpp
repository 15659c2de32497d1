#include "passes/fusion/loop_shaping.h"

#include <algorithm>

#include "ir/error.h"

namespace tensmith::fusion {
namespace {

constexpr size_t kMaxDimensions = 8;

Exprs indices_of(const Stage& stage) {
  Exprs indices;
  for_each_op(stage, [&](const Op& op) {
    indices.push_back(op.index);
    indices.insert(indices.end(), op.guard.begin(), op.guard.end());
  });
  return indices;
}

class Shaper {
 public:
  explicit Shaper(Stage& stage) : stage_(stage) {}

  // With `counter == high * period + low`, a division by the period needs no arithmetic.
  void split(Exprs& dimensions) {
    for (size_t axis = 0; axis < dimensions.size() && dimensions.size() < kMaxDimensions;) {
      const Expr counter = dimensions[axis];
      std::optional<int64_t> period;
      for (const Expr& index : indices_of(stage_)) {
        if (!period) period = find_period(index, counter);
      }
      if (!period) {
        ++axis;
        continue;
      }
      const Expr low = fresh(*period);
      dimensions[axis] = fresh(floor_div(extent_of(counter), *period));
      substitute_in(stage_, {{counter, dimensions[axis] * *period + low}});
      dimensions.insert(dimensions.begin() + static_cast<ptrdiff_t>(axis) + 1, low);
    }
  }

  void join(Exprs& dimensions) {
    for (size_t axis = dimensions.size(); axis-- > 1;) {
      const Expr outer = dimensions[axis - 1];
      const Expr inner = dimensions[axis];
      const Shape extents = extents_of(Exprs{outer, inner});
      const Substitution together = {{outer, 0}, {inner, outer * extents[1] + inner}};
      const auto unchanged = [&](const Expr& index) {
        return substitute(index, together) == index;
      };
      if (!std::ranges::all_of(indices_of(stage_), unchanged)) continue;
      dimensions[axis - 1] = fresh(product(extents));
      substitute_in(stage_, {{outer, 0}, {inner, dimensions[axis - 1]}});
      dimensions.erase(dimensions.begin() + static_cast<ptrdiff_t>(axis));
    }
  }

  void rename() {
    Substitution names;
    const auto rename_all = [&](Exprs& dimensions, const char* prefix) {
      const Shape extents = extents_of(dimensions);
      for (size_t axis = 0; axis < dimensions.size(); ++axis) {
        const Expr renamed = Expr::counter(concat(prefix, axis), extents[axis]);
        names.emplace(std::exchange(dimensions[axis], renamed), renamed);
      }
    };
    rename_all(stage_.parallel, "i");
    rename_all(stage_.serial, "r");
    substitute_in(stage_, names);
  }

 private:
  Expr fresh(const Expr& extent) { return Expr::counter(concat("t", next_++), extent); }

  static std::optional<int64_t> find_period(const Expr& index, const Expr& counter) {
    if (index.is_constant() || !depends_on(index, counter)) return std::nullopt;
    const bool divides = index.kind() == Expr::Kind::floor_div || index.kind() == Expr::Kind::mod;
    if (divides && index.operands()[1].is_constant()) {
      const int64_t divisor = index.operands()[1].constant();
      const std::optional<Expr> stride = stride_along(index.operands()[0], counter);
      if (stride && stride->is_constant() && stride->constant() > 0 &&
          divisor % stride->constant() == 0) {
        const int64_t period = divisor / stride->constant();
        const Expr extent = extent_of(counter);
        if (period > 1 && extent != period && mod(extent, period) == 0) return period;
      }
    }
    for (const Expr& operand : index.operands()) {
      if (const std::optional<int64_t> period = find_period(operand, counter)) return period;
    }
    return std::nullopt;
  }

  Stage& stage_;
  int next_ = 0;
};

}  // namespace

void shape_loops(Stage& stage) {
  const auto is_unit = [](const Expr& counter) { return counter.is_constant(); };
  const bool product = stage.kind == Stage::Kind::product;
  if (product) {
    const auto column = stage.parallel.end() - 1;
    stage.row_rank -= static_cast<int>(std::count_if(column - stage.row_rank, column, is_unit));
  }
  std::erase_if(stage.parallel, is_unit);
  std::erase_if(stage.serial, is_unit);
  Shaper shaper(stage);
  if (!product) {
    shaper.split(stage.parallel);
    shaper.split(stage.serial);
    shaper.join(stage.parallel);
  }
  shaper.join(stage.serial);
  shaper.rename();
}

}  // namespace tensmith::fusion
