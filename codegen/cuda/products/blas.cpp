#include "codegen/cuda/products/blas.h"

#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/loops/map_kernel.h"
#include "codegen/cuda/products/cost.h"
#include "ir/kernel_body.h"

namespace tensmith::cuda {
namespace {

constexpr int64_t kSizeLimit = int64_t{1} << 31;  // cuBLAS takes sizes as ints

class Offer {
 public:
  Offer(Emission& emission, const ProductForm& form) : emission_(emission), form_(form) {}

  void make(const Stage& stage) {
    const auto left = operand(form_.left.body, form_.left.place, form_.depth);
    const auto right = operand(form_.right.body, form_.depth, form_.right.place);
    if (!left || !right) return;
    const Shape shape = extents_of(form_.results());
    BlasCall call{.batch = shape[0],
                  .rows = shape[1],
                  .columns = shape[2],
                  .depth = extent_of(form_.depth),
                  .left = *left,
                  .right = *right,
                  .allows_tf32 = form_.on_tensor_cores && form_.tile_type == DType::f32};
    const std::optional<BlasCall::Matrix> result = direct_result();
    for (const Expr& size : {call.batch, call.rows, call.columns, call.depth}) require_int(size, 1);
    const DType dtype = result ? result->dtype : scratch_type();
    require_aligned(result ? result->leading : call.columns, dtype);
    call.condition =
        min(valid_, blas_pays(form_, emission_.target(), result ? 0 : bytes_of(dtype)));
    if (call.condition == 0) return;
    if (result) {
      call.result = *result;
      return emission_.offer_blas(call, [] {});
    }
    const int sums = emission_.add_scratch(dtype, product(shape) * call.condition);
    call.result = emission_.matrix_at(sums, 0);
    call.result.leading = call.columns;
    call.result.batch_stride = call.rows * call.columns;
    emission_.offer_blas(call, [&] { emit_map(emission_, epilogue_over(stage, sums, dtype)); });
  }

 private:
  void require_int(const Expr& value, const Expr& least) {
    valid_ = min(valid_, min(is_less(least - 1, value), is_less(value, kSizeLimit)));
  }

  // cuBLAS feeds its tensor cores slowly unless all three matrices have aligned lines. Our kernel
  // asks that of the operands alone.
  void require_aligned(const Expr& leading, DType dtype) {
    const int64_t pack = kPackBytes / bytes_of(form_.tile_type);
    if (!form_.on_tensor_cores || std::min(form_.left.run, form_.right.run) < pack) return;
    valid_ = min(valid_, is_equal(mod(leading * bytes_of(dtype), kPackBytes), 0));
  }

  std::optional<BlasCall::Matrix> matrix(const Op& access, const Expr& row, const Expr& column,
                                         bool may_be_column_major) {
    if (!access.guard.empty()) return std::nullopt;
    Exprs strides;
    Expr first = access.index;
    for (const Expr& counter : {form_.batch, row, column}) {
      const std::optional<Expr> stride = stride_along(access.index, counter);
      if (!stride || !provably_less_equal(0, *stride)) return std::nullopt;
      strides.push_back(*stride);
      first = first - *stride * counter;
    }
    const bool column_major = strides[2] != 1;
    if (column_major && (strides[1] != 1 || !may_be_column_major)) return std::nullopt;
    BlasCall::Matrix matrix = emission_.matrix_at(access.buffer, first);
    matrix.column_major = column_major;
    matrix.leading = strides[column_major ? 2 : 1];
    matrix.batch_stride = strides[0];
    require_int(matrix.leading, extent_of(column_major ? row : column));
    return matrix;
  }

  std::optional<BlasCall::Matrix> operand(const Body& body, const Expr& row, const Expr& column) {
    const bool is_plain = plain_load(body) != nullptr && body[0].dtype == form_.tile_type;
    return is_plain ? matrix(body[0], row, column, true) : std::nullopt;
  }

  // cuBLAS can round the sums to the operands' type, and no more.
  bool rounds(const Op& op) const {
    return computes(op, Prim::convert) && op.dtype == form_.tile_type;
  }

  std::optional<BlasCall::Matrix> direct_result() {
    const Body& body = form_.epilogue;
    const bool is_plain = body.size() == 2 || (body.size() == 3 && rounds(body[1]));
    if (body[0].kind != Op::Kind::accumulator || !is_plain) return std::nullopt;
    return matrix(body.back(), form_.left.place, form_.right.place, false);
  }

  // An epilogue that only takes the sums rounded to the operands' type can have them so.
  DType scratch_type() const {
    const Body& body = form_.epilogue;
    const auto is_sum = [&](int at) { return body[at].kind == Op::Kind::accumulator; };
    const bool needs_sums = std::ranges::any_of(body, [&](const Op& op) {
      return std::ranges::any_of(op.operands, is_sum) && !rounds(op);
    });
    return needs_sums ? form_.sum_type() : form_.tile_type;
  }

  Stage epilogue_over(const Stage& stage, int sums, DType dtype) const {
    Stage map{.parallel = form_.parallel, .epilogue = stage.epilogue};
    for (Op& op : map.epilogue) {
      if (op.kind != Op::Kind::accumulator) continue;
      op.kind = Op::Kind::load;
      op.dtype = dtype;
      op.buffer = sums;
      op.index = position_of(map.parallel);
    }
    return map;
  }

  Emission& emission_;
  const ProductForm& form_;
  Expr valid_ = 1;
};

}  // namespace

void offer_to_blas(Emission& emission, const Stage& stage, const ProductForm& form) {
  Offer(emission, form).make(stage);
}

}  // namespace tensmith::cuda
