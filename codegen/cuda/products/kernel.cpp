#include "codegen/cuda/products/kernel.h"

#include "codegen/cuda/loops/reduce_kernel.h"
#include "codegen/cuda/products/blas.h"
#include "codegen/cuda/products/tiles.h"
#include "ir/kernel_body.h"

namespace tensmith::cuda {
namespace {

// With no more rows or columns, each element of the other operand serves too few sums for a tile to
// gain anything. So little depth, or so few results in a matrix, would leave a tile mostly empty.
constexpr int64_t kFewPlaces = 2;
constexpr int64_t kFewTerms = 4;
constexpr int64_t kFewResults = 32;
// An operand that is computed cannot be pipelined, so a reduction streams it better for longer.
constexpr int64_t kFewPlacesIfComputed = 4;

bool fills_no_tile(const ProductForm& form) {
  const Expr rows = extent_of(form.left.place);
  const Expr columns = extent_of(form.right.place);
  const auto few_beside = [](const ProductOperand& other) {
    return other.is_copied ? kFewPlaces : kFewPlacesIfComputed;
  };
  return provably_less_equal(rows, few_beside(form.right)) ||
         provably_less_equal(columns, few_beside(form.left)) ||
         provably_less_equal(extent_of(form.depth), kFewTerms) ||
         provably_less_equal(rows * columns, kFewResults);
}

// Gives the position of the body's value, as that type.
int append_as(Body& whole, const Body& body, DType dtype) {
  append_body(whole, body);
  const int last = static_cast<int>(whole.size()) - 1;
  if (whole.back().dtype == dtype) return last;
  whole.push_back(
      {.kind = Op::Kind::compute, .dtype = dtype, .prim = Prim::convert, .operands = {last}});
  return last + 1;
}

Stage as_reduction(const Stage& stage, DType dtype) {
  Stage sum{.kind = Stage::Kind::reduce,
            .parallel = stage.parallel,
            .serial = stage.serial,
            .epilogue = stage.epilogue};
  const int term = append_as(sum.term, stage.term, dtype);
  const int factor = append_as(sum.term, stage.factor, dtype);
  sum.term.push_back(
      {.kind = Op::Kind::compute, .dtype = dtype, .prim = Prim::mul, .operands = {term, factor}});
  return sum;
}

Stage sum_of_splits(const Stage& stage, const ProductForm& form, const Expr& splits, int buffer) {
  const Expr split = Expr::counter("split", splits);
  const Expr result = position_of(form.parallel);
  return {.kind = Stage::Kind::reduce,
          .parallel = form.parallel,
          .serial = {split},
          .term = {{.kind = Op::Kind::load,
                    .dtype = form.sum_type(),
                    .buffer = buffer,
                    .index = split * count_of(form.parallel) + result}},
          .epilogue = stage.epilogue};
}

}  // namespace

void emit_product(Emission& emission, const Stage& stage) {
  const ProductForm form = product_form(stage, emission.target());
  if (fills_no_tile(form)) return emit_reduction(emission, as_reduction(stage, form.sum_type()));
  const std::vector<ProductTiling> tilings = choose_tilings(form, emission.target());
  Expr splits = 1;
  for (const ProductTiling& tiling : tilings) {
    splits = max(splits, tiling.condition * tiling.splits);
  }
  const Expr is_split = is_less(1, splits);
  const int sums =
      emission.add_scratch(form.sum_type(), is_split * splits * count_of(form.parallel));
  for (const ProductTiling& tiling : tilings) emit_tiles(emission, form, tiling, sums);
  if (is_split != 0) {
    emission.only_if(is_split,
                     [&] { emit_reduction(emission, sum_of_splits(stage, form, splits, sums)); });
  }
  offer_to_blas(emission, stage, form);
}

}  // namespace tensmith::cuda
